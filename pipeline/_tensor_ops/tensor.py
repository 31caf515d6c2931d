"""A tensor of the graph: an SSA value, or a constant that enters the IR only if something uses it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.masks import padded_index
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, sizes, tensors
from pipeline_ir.constants import make_constant, read_uniform
from pipeline_ir.dtypes import Array, DType, dtype_of
from pipeline_ir.ranges import are_below, is_in_control, outside_bodies, outside_regions, size_value
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Axis, Extent, RangeError, Size, extents_of, is_ranged, padded_shape
from pipeline_ir.traversal import producer

# Any of these ints may be a `Size`, which acts as one or else raises.
Shape = tuple[int, ...]

_MOST_ELEMENTS = 1 << 31


class Tensor:
    """A value or a constant, with numpy's type for it, which knows the signs that MLIR's integers lack.

    `shape` has the true sizes. Where some have ranges, the value is `padded` to their upper bounds, and
    `extents` says which of its elements are valid. Only `elementwise` ops take the `?` of an MLIR file.
    """

    # The model's own name for a constant. It becomes the constant's location.
    name = ""

    def __init__(
        self, source: ir.Value | Array, dtype: npt.DTypeLike, axes: Sequence[Axis] | None = None
    ) -> None:
        """`axes` is needed only where there are ranges. `source` has their padded shape."""
        self.dtype: DType = np.dtype(dtype)
        # Its numbers and sizes, if they are known at compile time. The array may be only a broadcast.
        self.known: Array | None = source if isinstance(source, np.ndarray) else None
        self._value = None if isinstance(source, np.ndarray) else source
        stored = source.shape if isinstance(source, np.ndarray) else source.type.shape
        self.shape: Shape = tuple(stored)
        if axes is not None:
            self.extents = extents_of(axes)
            self.shape = tuple(extent.valid for extent in self.extents)
        self.is_ranged = axes is not None and is_ranged(self.shape)
        if 0 in self.shape:
            self.known = np.empty(stored, dtype)

    @staticmethod
    def of(value: ir.Value) -> Tensor:
        """For a value of a static shape, whose integers are signed."""
        return Tensor(value, dtype_of(value.type.element_type))

    @lazy
    def extents(self) -> tuple[Extent, ...]:
        return extents_of(self.shape)

    @property
    def array(self) -> Array | None:
        """Its numbers, if it is a constant."""
        return None if self.known is None or self.is_ranged or self.known.dtype == object else self.known

    @property
    def is_splat(self) -> bool:
        return (
            self.known is not None and self.known.size > 0 and (self.size == 1 or not any(self.known.strides))
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> ir.Value:
        """For code that knows nothing of padding, and so must refuse a range."""
        if self.is_ranged:
            ranged = next(size for size in self.shape if isinstance(size, Size))
            raise RangeError(f"it cannot take a range of sizes, and {sizes.describe(ranged)}")
        return self.padded

    @property
    def padded(self) -> ir.Value:
        if self._value is not None:
            return self._value
        assert self.known is not None
        if self.known.dtype == object and is_in_control():
            # Its sizes may be measured in this very loop, and its next user may be outside.
            with outside_bodies():
                return self._build(self.known)
        with outside_regions(), ir.Location.name(self.name) if self.name else ir.Location.current:
            self._value = self._build(self.known)
        return self._value

    @property
    def padded_shape(self) -> Shape:
        return padded_shape(self.extents) if self.is_ranged else self.shape

    def alike(self, value: ir.Value, dtype: npt.DTypeLike | None = None) -> Tensor:
        """Another value, with the same extents."""
        return Tensor(value, self.dtype if dtype is None else dtype, self.extents)

    def named(self, name: str) -> Self:
        self.name = name
        return self

    def folded(self, array: Array) -> Tensor:
        """What a move makes of a constant, under the same name."""
        return constant(array, self.dtype).named(self.name)

    def viewed(self, dtype: npt.DTypeLike) -> Tensor:
        """The same integers, with or without a sign. A constant stays one."""
        if self.dtype == dtype:
            return self
        return Tensor(self.padded if self.array is None else self.array.view(dtype), dtype, self.extents)

    def element(self, position: int = 0) -> ir.Value:
        """Of a known tensor: the element at a row-major position, as a scalar."""
        assert self.known is not None
        number = self.known.flat[position]
        if isinstance(number, Size):
            return Scalar(size_value(number, np.int64)).to(self.dtype).value
        return build.scalar(np.asarray(number).item(), self.dtype)

    def axis(self, axis: int) -> int:
        """An axis that may count from the back, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ModelError(f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def at(self, *indices: Scalar) -> Scalar:
        """An element, inside a body. An index past the true size is an error after the run."""
        # MLIR folds an extract from a splat away, and its check with it.
        is_splat = self.size == 1 or _is_splat(self.padded)
        for index, size in zip(indices, self.shape, strict=True):
            if (is_splat or is_ranged([size])) and not producer(index.value, "linalg.index"):
                cf.assert_(are_below([(index.value, size)]), f"an index is out of range for a size of {size}")
        return self.unchecked_at(*indices)

    def unchecked_at(self, *indices: Scalar) -> Scalar:
        """`at`, except that along a range, an index past the true size gives some other element."""
        pairs = zip(indices, self.extents, strict=True)
        places = [at.value if extent.is_whole else padded_index(at.value, extent) for at, extent in pairs]
        return Scalar(build.extract(self.padded, places), is_unsigned(self.dtype))

    def _build(self, known: Array) -> ir.Value:
        if self.is_splat and self.array is None:
            return build.fill(self.padded_shape, self.element())
        if known.dtype != object:
            return make_constant(known)
        parts = [build.fill([1], self.element(n)) for n in range(known.size)]
        return tensors.reshape(tensors.concat(parts, 0), known.shape)


def _is_splat(value: ir.Value) -> bool:
    while view := producer(value, *tensors.RESHAPES, "tensor.extract_slice", "linalg.transpose"):
        value = view.operands[0]
    source = producer(value, "arith.constant", "linalg.fill")
    return source is not None and (source.name == "linalg.fill" or read_uniform(value) is not None)


def constant(values: Any, dtype: npt.DTypeLike | None = None) -> Tensor:
    """Sizes may be among the values."""
    given = np.asarray(values)
    if given.dtype == object and is_ranged(given.flat):
        return Tensor(given, np.int64 if dtype is None else dtype)
    array = np.asarray(values, np.int64 if dtype is None and given.dtype == object else dtype)
    return Tensor(array, array.dtype)


def full(shape: Sequence[int], value: Any, dtype: npt.DTypeLike) -> Tensor:
    known = constant(value, dtype).known
    assert known is not None
    return Tensor(np.broadcast_to(known, padded_shape(shape)), dtype, shape if is_ranged(shape) else None)


def check_size(shape: Sequence[int]) -> None:
    """Before a constant of this shape might be allocated."""
    if math.prod(padded_shape(shape)) > _MOST_ELEMENTS:
        raise CompileError(
            f"a tensor of shape {tuple(shape)} is past the limit of {_MOST_ELEMENTS:,} elements"
        )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """A range never broadcasts, even in a call that makes it 1. Nor does a `?`."""

    def common(axis: Sequence[int]) -> int:
        return functools.reduce(
            agree, [size for size in axis if size not in (1, build.DYNAMIC)] or [min(axis)]
        )

    try:
        if not is_ranged(*shapes) and not any(build.DYNAMIC in shape for shape in shapes):
            return np.broadcast_shapes(*shapes)
        return tuple(map(common, zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]
    except (ValueError, ModelError):
        raise ModelError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None
