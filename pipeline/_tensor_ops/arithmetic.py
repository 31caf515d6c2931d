"""Whole-tensor arithmetic, with numpy's broadcasting."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np
import numpy.typing as npt

from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import bits_of, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.dtypes import DType


def binary(name: str) -> Callable[[Tensor, Tensor | float | None], Tensor]:
    """One of `Scalar.binary`'s ops on tensors. A second operand that is absent changes nothing."""

    def apply(left: Tensor, right: Tensor | float | None) -> Tensor:
        if right is None:
            return left
        return elementwise(lambda a, b: a.binary(name, b), left, _like(left, right))

    return apply


add, subtract, multiply, divide = binary("add"), binary("sub"), binary("mul"), binary("div")
maximum, minimum = binary("max"), binary("min")
logical_and, logical_or = binary("and"), binary("or")


def compare(name: str, left: Tensor, right: Tensor | float) -> Tensor:
    return elementwise(lambda a, b: a.compare(name, b), left, _like(left, right), dtype=np.bool_)


def where(condition: Tensor, chosen: Tensor, otherwise: Tensor | float) -> Tensor:
    return elementwise(lambda a, c, b: a.where(c, b), chosen, condition, _like(chosen, otherwise))


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else multiply(x, factor)


def cast(x: Tensor, dtype: npt.DTypeLike) -> Tensor:
    if x.dtype == dtype:
        return x
    # A constant of higher rank may be weights, which stay as narrow as they are.
    if x.array is not None and x.rank <= 1:
        return constant(x.array.astype(dtype))
    return elementwise(lambda element: element.to(dtype), x, dtype=dtype)


def widened_type(dtype: DType) -> DType:
    """f32 for a narrower float: the type in which sums and chains of ops are computed."""
    return np.dtype(np.float32) if is_floating(dtype) and bits_of(dtype) < 32 else dtype


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """To a float of 8 bits or fewer. What is out of range becomes the nearest finite number."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return elementwise(lambda a: a.to(np.float32).clamp(-largest, largest).to(dtype), x, dtype=dtype)


def widened(x: Tensor) -> Tensor:
    return cast(x, widened_type(x.dtype))


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if is_floating(dtype):
        return -math.inf, math.inf
    if dtype == np.bool_:
        return 0, 1
    return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)


def _like(x: Tensor, other: Tensor | float) -> Tensor:
    if not isinstance(other, Tensor):
        return constant(other, x.dtype)
    if other.dtype != x.dtype:
        raise ModelError(f"its operands have the types {x.dtype.name} and {other.dtype.name}")
    return other
