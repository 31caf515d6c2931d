"""A tensor of the graph: an SSA value, or a constant that enters the IR only if something uses it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._frontends.emit.scalar import Scalar, is_unsigned
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, DType

Shape = tuple[int, ...]

_MOST_ELEMENTS = 1 << 31


class Tensor:
    def __init__(self, source: ir.Value | Array, dtype: npt.DTypeLike) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.array: Array | None = source if isinstance(source, np.ndarray) else None
        self.shape: Shape = source.shape if isinstance(source, np.ndarray) else tuple(source.type.shape)
        self._value = None if isinstance(source, np.ndarray) else source
        if 0 in self.shape:
            self.array = np.empty(self.shape, dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> ir.Value:
        if self._value is None:
            assert self.array is not None
            with _outside_bodies():
                self._value = make_constant(self.array)
        return self._value

    def axis(self, axis: int) -> int:
        """An axis that may count from the back, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ModelError(f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def at(self, *indices: Scalar) -> Scalar:
        return Scalar(build.extract(self.value, [index.value for index in indices]), is_unsigned(self.dtype))


def constant(values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array, array.dtype)


def full(shape: Sequence[int], value: npt.ArrayLike, dtype: npt.DTypeLike) -> Tensor:
    return constant(np.broadcast_to(np.asarray(value, dtype), shape))


def check_size(shape: Sequence[int]) -> None:
    """Before a constant of this shape might be allocated."""
    if math.prod(shape) > _MOST_ELEMENTS:
        raise CompileError(
            f"a tensor of shape {tuple(shape)} is past the limit of {_MOST_ELEMENTS:,} elements"
        )


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def _outside_bodies() -> ir.InsertionPoint:
    """The current insertion point, or the one before the op whose body is being built."""
    point = ir.InsertionPoint.current
    while (owner := point.block.owner.operation).name != "func.func":
        point = ir.InsertionPoint(owner)
    return point
