"""Convolutions, matrix products, embeddings and recurrent layers, in every scheme."""

import ml_dtypes
import numpy as np

from litert_import import graphs, layers, recurrent_layers
from litert_import.graphs import Quant, options
from litert_import.layers import SCHEMES, VALID
from litert_import.sweep.draw import generator


def seeded(d):
    """The layers draw their arrays from `graphs`."""
    graphs.reseed(d.between(0, 1 << 30))
    return d.graph


def operand(d, scheme, *shape):
    return d.input(*layers.sample(scheme, *shape), shape)


def geometry(d, rank=2, *, dilates=True):
    """The sizes of an image, a kernel that fits them, and the other options of the window."""
    kernel, strides, dilations = ([d.between(1, most) for _ in range(rank)] for most in (4, 3, 1 + dilates))
    window = {"strides": strides, "padding": d.between(0, 1), "activation": d.pick(0, 0, 1, 2, 3)}
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
    sizes = [d.size(span if window["padding"] == VALID else 1, span + 4) for span in spans]
    return sizes, kernel, window | ({"dilations": dilations} if dilates else {})


def counts(sizes, kernel, window):
    """The sizes of a convolution's result, which its transpose takes."""
    steps = zip(sizes, kernel, window["strides"], window.get("dilations", [1] * len(sizes)), strict=True)
    return [
        -(-(size - (taps - 1) * gap * (window["padding"] == VALID)) // stride)
        for size, taps, stride, gap in steps
    ]


def depth(d):
    return d.pick(d.between(1, 9), 8 * d.between(1, 4))


@generator("CONV_2D")
def convolution(d):
    g, name, (sizes, kernel, window) = seeded(d), d.pick(*layers.DENSE), geometry(d)
    groups, channels = d.pick(1, 1, 2, 3) if name != "hybrid_per_tensor" else 1, depth(d)
    x = operand(d, SCHEMES[name], d.size(1, 3), *sizes, groups * channels)
    return layers.conv_2d(g, SCHEMES[name], x, (groups * d.between(2, 6), *kernel, channels), **window)


@generator("DEPTHWISE_CONV_2D")
def depthwise(d):
    g, scheme, (sizes, kernel, window) = seeded(d), SCHEMES[d.pick(*layers.DEPTHWISE)], geometry(d)
    x = operand(d, scheme, d.size(1, 3), *sizes, channels := depth(d))
    return layers.depthwise_conv_2d(g, scheme, x, (*kernel, channels * d.pick(1, 1, 2, 5)), **window)


@generator("TRANSPOSE_CONV")
def transposed(d):
    g, scheme = seeded(d), SCHEMES[d.pick(*layers.TRANSPOSED)]
    (sizes, kernel, window), batch, outputs = geometry(d, dilates=False), d.between(1, 2), d.between(1, 6)
    x = operand(d, scheme, batch, *counts(sizes, kernel, window), channels := depth(d))
    shape = (batch, *sizes, outputs)
    return layers.transpose_conv(
        g, scheme, x, (outputs, *kernel, channels), shape, has_bias=d.chance(), **window
    )


@generator("CONV_3D")
def volume(d):
    g, (sizes, kernel, window), channels = seeded(d), geometry(d, 3), d.between(1, 4)
    x = operand(d, layers.FLOAT, d.size(1, 2), *sizes, channels)
    return layers.conv_3d(g, x, (*kernel, channels, d.between(1, 4)), **window)


@generator("CONV_3D_TRANSPOSE")
def transposed_volume(d):
    g, (sizes, kernel, window), channels, outputs = (
        seeded(d),
        geometry(d, 3),
        d.between(1, 4),
        d.between(1, 4),
    )
    x = operand(d, layers.FLOAT, 2, *counts(sizes, kernel, window), channels)
    return layers.conv_3d_transpose(g, x, (*kernel, outputs, channels), (2, *sizes, outputs), **window)


@generator("FULLY_CONNECTED")
def fully_connected(d):
    g, scheme, keeps, row = seeded(d), d.pick(*SCHEMES.values()), d.chance(), d.pick(depth(d), 1500)
    x = operand(d, scheme, *d.shape(1, 3), row * (1 if keeps else d.between(1, 2)))
    return layers.fully_connected(
        g, scheme, x, (d.between(1, 20), row), d.chance(0.8), d.between(0, 3), keepNumDims=keeps
    )


@generator("BATCH_MATMUL")
def batch_matmul(d):
    g, name, flips = seeded(d), d.pick(*layers.BATCHED), {"adjX": d.chance(), "adjY": d.chance()}
    scheme, is_hybrid, row = SCHEMES[name], "hybrid" in name, depth(d)
    # With a second batch axis, LiteRT's hybrid kernel gives rows the scales of others.
    left, right = (d.shape(0, 1), ()) if is_hybrid else d.broadcasting(2, 3)
    x = operand(d, scheme, *left, *(d.size(), row)[:: -1 if flips["adjX"] else 1])
    right = (*right, *(row, d.size(2, 9))[:: -1 if flips["adjY"] else 1])
    is_constant = is_hybrid or (d.chance(0.3) and not d.has_ranges)
    return layers.batch_matmul(
        g, scheme, x, tuple(map(int, right)) if is_constant else operand(d, scheme, *right), **flips
    )


@generator("BATCH_MATMUL")
def batch_matmul_of_integers(d):
    shapes = (d.size(), d.size(), row := depth(d)), (row, d.size())
    return d.apply(*(d.tensor("qint8", shape) for shape in shapes), options("BatchMatMul"), dtype=np.int32)


@generator("EMBEDDING_LOOKUP", tolerance=0)
def embedding(d):
    g, rows, dtype = (
        seeded(d),
        d.between(1, 9),
        d.pick(np.float32, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.int2),
    )
    ids, scales = d.tensor("int32", (d.size(),), low=0, high=rows - 1), np.abs(graphs.floats(rows, 2))
    if dtype == np.float32:
        return d.apply(ids, graphs.floats(rows, *d.shape(1, 2)), dtype=dtype)
    if np.dtype(dtype).name in ("int4", "int2") and d.chance():
        return d.apply(
            ids, g.constant(graphs.codes(dtype, rows, 64), Quant(scales, block=32)), dtype=np.float32
        )
    table = g.constant(graphs.codes(dtype, rows, *d.shape(0, 1), 4), Quant(d.pick(0.3, scales[:, 0])))
    return d.apply(ids, table, dtype=np.float32)


@generator(*recurrent_layers.LAYERS)
def recurrent(d):
    layer = d.pick(*recurrent_layers.LAYERS[d.op])
    return layer(seeded(d), d.pick(np.float32, np.int8), asymmetricQuantizeInputs=d.chance())


@generator("UNIDIRECTIONAL_SEQUENCE_LSTM")
def integer_lstm(d):
    return recurrent_layers.integer_lstm(
        seeded(d), d.between(-15, -9), cell_clip=d.pick(0, 2), is_coupled=d.chance()
    )
