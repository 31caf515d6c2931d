"""Sums, means, extremes and their positions, over whole axes."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.arithmetic import divide, limits
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.lines import combiner
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import is_ranged


def reduce(x: Tensor, axes: Sequence[int], combine: str, identity: float) -> Tensor:
    """Reduces with one of `Scalar.binary`'s ops, and drops the axes."""
    initial = full([size for axis, size in enumerate(x.shape) if axis not in axes], identity, x.dtype)
    return generic(combiner(combine), [(x, range(x.rank))], x.shape, x.dtype, axes, initial)


def identity_of(name: str, dtype: DType) -> float:
    """What a reduction starts from."""
    least, greatest = limits(dtype)
    return {"add": 0, "or": 0, "mul": 1, "and": 1, "max": least, "min": greatest}[name]


def reduction(name: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Reduces with "add", "mul", "max", "min", "and" or "or", and keeps the axes, with size 1."""
    axes = [x.axis(axis) for axis in axes]
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    result = reduce(x, axes, name, identity_of(name, x.dtype))
    return reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return divide(reduction("add", x, axes), math.prod(x.shape[axis] for axis in axes))


def position_of(extreme: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """`argmax` or `argmin`, for "max" or "min", as i32. A NaN wins. A tie gives the first or `last`."""

    def candidate(position: Scalar, element: Scalar, best: Scalar) -> Scalar:
        found = element.compare("eq", best) | element.compare("ne", element)
        return position.where(found, 0 if last else x.shape[axis] - 1)

    if is_ranged([x.shape[axis]]):
        require_at_most(1, x.shape[axis], f"an empty axis has no arg{extreme}")
    steps = positions(x.shape[axis], axis, x.rank, np.int32)
    candidates = elementwise(candidate, steps, x, reduction(extreme, x, [axis]))
    return reduction("max" if last else "min", candidates, [axis])
