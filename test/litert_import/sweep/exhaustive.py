"""Cases in which an elementwise op meets every code, or every pair of 8-bit codes."""

import numpy as np

from litert_import.sweep.draw import Draw

_PAIRS = (256, 1), (1, 256)


class EveryCode(Draw):
    def __init__(self, op, seed, graph=None):
        super().__init__(op, seed, graph)
        self.has_ranges = False

    def shape(self, *_):
        return (256, 256)

    def broadcasting(self, *_):
        return _PAIRS

    def array(self, kind, shape, low=None, **_):
        if not kind.startswith("q"):
            return super().array(kind, shape)
        limits = np.iinfo(kind[1:])
        codes = self.random.permutation(np.arange(limits.min if low is None else low, limits.max + 1))
        return np.resize(codes, shape).astype(kind[1:])

    def tensor(self, kind, shape, quant=None, **values):
        return self.input(self.array(kind, shape, **values), quant or self.quant(kind))
