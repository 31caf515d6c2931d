"""Sparse constants, as dense ones.

The format is a tree with a level for each axis, in any order. A blocked axis has a second level, for the
position within a block. A level is dense, or lists each node's children as CSR does a row's columns.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import DimensionType

from pipeline_ir.dtypes import Array


def densify(values: Array, shape: Sequence[int], sparsity: Any) -> Array | None:
    """None if the tables do not fit the shape or the values."""
    order, blocked = _numbers(sparsity.traversalOrder).tolist(), _numbers(sparsity.blockMap).tolist()
    levels = sparsity.dimMetadata or []
    if sorted(order) != list(range(len(shape) + len(blocked))) or len(levels) != len(order):
        return None
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for number, axis in enumerate(blocked, len(shape)):
        block = levels[order.index(number)].denseSize
        if not 0 <= axis < len(shape) or block < 1 or sizes[axis] % block:
            return None
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    # Where each node of the level starts in the dense tensor.
    starts = np.zeros(1, np.int64)
    most_nodes = values.size + sum(_listed_in(level.arraySegments).size for level in levels)
    for axis, level in zip(order, levels, strict=True):
        if level.format == DimensionType.DENSE:
            if starts.size * sizes[axis] > most_nodes:
                return None
            starts = np.add.outer(starts, np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        counts, children = np.diff(_listed_in(level.arraySegments)), _listed_in(level.arrayIndices)
        are_counts = counts.size == starts.size and (counts >= 0).all() and counts.sum() == children.size
        if not are_counts or ((children < 0) | (children >= sizes[axis])).any():
            return None
        starts = starts.repeat(counts) + children * strides[axis]
    if starts.size > values.size:
        return None
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[starts] = values[: starts.size]
    return dense.reshape(shape)


def _listed_in(table: Any) -> Array:
    return _numbers(table and table.values)


def _numbers(vector: Array | None) -> Array:
    return np.asarray(() if vector is None else vector, np.int64)
