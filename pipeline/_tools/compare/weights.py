"""Enough of a layer's weights to know them again in another model."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch_mlir import ir

from pipeline._tools.compare.graph import Use
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import producer
from pipeline_ir.values import size_of, type_of

_SAMPLED_ROWS, _SAMPLED_DEPTH = 64, 256
# Some formats fill up a row's last block.
_LARGEST_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Weights:
    """As a matrix, with a row for each output channel. A convolution's taps come before its channels."""

    rows: int
    depth: int
    sample: Array
    # How they are stored, as in "int4" or "f16".
    element: str
    bits: int

    @classmethod
    def of(cls, use: Use) -> Self | None:
        """For IR without quant ops. None if they cannot be computed."""
        array = Evaluator().get(use.weights)
        if array is None or not array.size:
            return None
        rows, depth = _axes(use)
        matrix = array.transpose(*rows, *depth).reshape(math.prod(array.shape[axis] for axis in rows), -1)
        sample = matrix[:: -(-len(matrix) // _SAMPLED_ROWS), :_SAMPLED_DEPTH].astype(np.float64)
        return cls(*matrix.shape, np.nan_to_num(sample, posinf=0, neginf=0), *_storage(use.weights))

    @property
    def bytes(self) -> int:
        return self.rows * self.depth * self.bits // 8

    def fit(self, other: "Weights") -> bool:
        return self.rows == other.rows and 0 <= other.depth - self.depth < _LARGEST_BLOCK

    def likeness(self, other: "Weights") -> float:
        """Near 1 if each row is the other's times a scale plus an offset, and near 0 if they are unrelated.

        So codes are like their floats, with or without a batch norm folded in.
        """
        depth = self.sample.shape[1]
        ours, theirs = (x - x.mean(1, keepdims=True) for x in (self.sample, other.sample[:, :depth]))
        squares = np.square(ours).sum(1) * np.square(theirs).sum(1)
        if depth < 3 or not squares.any():
            return 0.0
        explained = np.square((ours * theirs).sum(1))[squares > 0] / squares[squares > 0]
        by_chance = 1 / (depth - 1)
        return float((explained.mean() - by_chance) / (1 - by_chance))


def _axes(use: Use) -> tuple[list[int], list[int]]:
    """Those that count the rows, and those along a row."""
    if use.data is None:
        return [0], [1]
    loops, channels = use.loops_of(use.weights), use.loops_of(use.data)
    summed = [axis for axis, loop in enumerate(loops) if loop in use.op.reduced]
    rows = [axis for axis in range(len(loops)) if axis not in summed]
    return rows, sorted(summed, key=lambda axis: loops[axis] in channels)


def _storage(weights: ir.Value) -> tuple[str, int]:
    """Of the largest constant behind them. Bytes that hold only 4 bits are packed by the back end."""
    found = [weights]
    for value in found:
        found += (read for read in read_values(value.owner.operation) if read not in found)
    stored = max(
        (value for value in found if producer(value, "arith.constant")), key=size_of, default=weights
    )
    element, codes = type_of(stored), read_constant(stored)
    if is_float(element):
        return "float" if element == "f32" else element, bit_width(element)
    is_narrow = element == "i8" and codes is not None and 0 < int(codes.max()) - int(codes.min()) < 16
    bits = 4 if is_narrow else bit_width(element)
    return f"int{bits}", bits
