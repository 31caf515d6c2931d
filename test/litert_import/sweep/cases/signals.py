"""Complex numbers. Only their parts can leave a model."""

import numpy as np

from litert_import.graphs import Quant, ints, options
from litert_import.sweep.draw import generator


def _spectrum(d):
    shape, lengths = (*d.shape(0, 2, 3), d.size(1, 6), d.size(1, 20)), (d.pick(1, 2, 4), d.pick(2, 8, 16))
    # Converters give every tensor a table of scales, which is empty here.
    result = d.graph.tensor(np.complex64, quant=Quant(()))
    z = d.graph.RFFT2D(d.tensor("float32", shape), ints(*lengths), outputs=[result])
    return z, (*shape[:-2], lengths[0], lengths[1] // 2 + 1)


def _parts(d, z):
    return [d.graph.op(name, z, dtype=np.float32) for name in ("REAL", "IMAG")]


@generator("COMPLEX_ABS", "IMAG", "REAL")
def part(d):
    return d.apply(_spectrum(d)[0], dtype=np.float32)


@generator("RFFT2D")
def moved_spectrum(d):
    g, (z, shape) = d.graph, _spectrum(d)
    steps = (
        lambda: g.RESHAPE(z, ints(-1, shape[-1])),
        lambda: g.SQUEEZE(g.EXPAND_DIMS(z, np.int32(0)), options("Squeeze", squeezeDims=[0])),
        lambda: g.TRANSPOSE(z, ints(*range(len(shape)))[::-1]),
        lambda: g.MUL(z, d.array("float32", (shape[-1], 2)).view(np.complex64)[:, 0], options("Mul")),
        lambda: g.MUL(z, g.CAST(d.tensor("float32", shape[-1:]), dtype=np.complex64), options("Mul")),
    )
    return [*_parts(d, d.pick(*steps)()), g.CAST(z, dtype=np.float32)]
