"""`arange`: tensors that count along an axis."""

import numpy as np

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import along
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.sizes import is_ranged


def positions(size: int, axis: int, rank: int, dtype: np.typing.DTypeLike = np.int64) -> Tensor:
    """0, 1, 2, ... along one axis, shaped to broadcast."""
    if is_ranged([size]):
        return along(counting(0, size, 1, dtype), axis, rank)
    return along(constant(np.arange(size), dtype), axis, rank)


def counting(start: int, count: int, step: int, dtype: np.typing.DTypeLike) -> Tensor:
    """Computed on the device, in 32 bits."""
    return tabulate([count], dtype, lambda at: (at * step + start).to(np.int64).to(dtype))


def one_hot(indices: Tensor, classes: int, axis: int) -> Tensor:
    """`indices` has a size of 1 along the axis. The result has `classes` there, and is true at each index."""
    return compare("eq", indices, positions(classes, axis, indices.rank, indices.dtype))
