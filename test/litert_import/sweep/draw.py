"""What a generator of cases is written with. Each module of `cases` registers its own:

@generator("MAXIMUM", "MINIMUM")
def extremes(d):
    kind, shapes = d.pick("float32", "int32", "qint8"), d.broadcasting()
    return d.apply(*(d.tensor(kind, shape) for shape in shapes))
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from litert_import.graphs import Graph, Quant

GENERATORS = []


@dataclass(frozen=True)
class Generator:
    op: str
    # Adds the op to `draw.graph`, and returns the outputs to compare.
    build: Callable
    # For floats, as a share of each value or of a typical one. None compares only shapes and types.
    tolerance: float | None
    # The oracle is the kernel that LiteRT runs by default, where its reference kernel is faulty.
    is_optimized: bool


def generator(*ops, tolerance=1e-5, is_optimized=False):
    def register(build):
        GENERATORS.extend(Generator(op, build, tolerance, is_optimized) for op in ops)
        return build

    return register


class Free(int):
    """A size that some cases compile as a range."""


class Draw:
    """A `kind` is numpy's name for a type, with a "q" before it if the tensor is quantized."""

    def __init__(self, op, seed, graph=None):
        self.op, self.graph = op, graph or Graph()
        self.random = np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.has_ranges = seed % 4 == 3
        # For `pipeline.compile`.
        self.shapes = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def size(self, least=1, most=6):
        size = self.between(least, most)
        return Free(size) if size > 1 and self.chance() else size

    def shape(self, least_rank=0, most_rank=4, most=5):
        return tuple(self.size(1, most) for _ in range(self.between(least_rank, most_rank)))

    def axis(self, rank):
        """It may count from the back."""
        return self.between(-rank, rank - 1)

    def broadcasting(self, count=2, most_rank=4):
        """Shapes that broadcast together."""
        whole = self.shape(0, most_rank)

        def part():
            return tuple(size if self.chance(0.6) else 1 for size in whole[self.between(0, len(whole)) :])

        return [whole if self.chance() else part() for _ in range(count)]

    def array(self, kind, shape, low=None, high=None, edges=()):
        """Integers fill their type, with its ends. About a fifth of the elements are among the `edges`."""
        dtype = np.dtype(kind.removeprefix("q"))
        if dtype == np.bool_:
            values = self.random.random(shape) < 0.5
        elif "float" in dtype.name:
            values = self.random.normal(0, 2, shape) if low is None else self.random.uniform(low, high, shape)
        else:
            limits = ml_dtypes.iinfo(dtype)
            low, high = int(limits.min) if low is None else low, int(limits.max) if high is None else high
            values = self.random.integers(low, high, shape, np.int64 if low < 0 else np.uint64, endpoint=True)
            edges = (*edges, low, high)
        values = np.asarray(values).astype(dtype)
        if edges:
            picked = np.array(edges).astype(dtype)[self.random.integers(len(edges), size=shape)]
            values = np.where(self.random.random(shape) < 0.2, picked, values).astype(dtype)
        return values

    def quant(self, kind):
        """One scale, under which the codes span about 1 to 30. None if the kind is not quantized."""
        if not kind.startswith("q"):
            return None
        limits = ml_dtypes.iinfo(np.dtype(kind[1:]))
        low, high = int(limits.min), int(limits.max)
        zero = self.pick(low, (low + high + 1) // 2, self.between(low, high)) if limits.bits == 8 else 0
        return Quant(float(np.float32(math.exp(self.random.uniform(0, 3.4)) / (high - low))), zero)

    def input(self, array, quant=None, shape=None):
        """`shape` is the array's, with its `Free` sizes."""
        value = self.graph.input(array, quant)
        if self.has_ranges and any(isinstance(size, Free) for size in shape or ()):
            ranges = [(2, size + 2) if isinstance(size, Free) else size for size in shape]
            self.shapes[list(self.graph.feeds)[-1]] = tuple(ranges)
        return value

    def tensor(self, kind, shape, quant=None, **values):
        """An input, or now and then a constant. `values` are for `array`."""
        array, quant = self.array(kind, shape, **values), quant or self.quant(kind)
        is_constant = self.chance(0.15) and not self.has_ranges
        return self.graph.constant(array, quant) if is_constant else self.input(array, quant, shape)

    def setting(self, values, dtype=np.int32):
        """An operand that gives sizes or positions: a constant, or now and then an input."""
        array = np.array(values, dtype)
        return self.input(array) if self.chance(0.25) and array.size else self.graph.constant(array)

    def apply(self, *operands, **settings):
        """`Graph.op`, for the op that is being drawn."""
        return self.graph.op(self.op, *operands, **settings)
