"""The parameters of a quant type, as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline_errors import CompileError
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.dtypes import Array, bit_width, dtype_of, holder_of, is_float
from pipeline_ir.sizes.dynamic import DYNAMIC

# The types that rewrites reason about.
STORAGE_TYPES = ("i2", "i4", "i8", "i16", "i32", "f4E2M1FN", "f8E4M3FN", "f8E5M2")
EXPRESSED_TYPES = ("bf16", "f16", "f32", "f64")
# A type prints its scales in full wherever it is used, and at some 20 microseconds each.
_MOST_SCALES_IN_A_BLOCKED_TYPE = 1024


@dataclass(frozen=True, eq=False)
class Quantization:
    """A value is (code − zero) × scale.

    `scales` and `zeros` are a grid laid over the tensor. It has the tensor's rank, and each of its cells
    covers one block. A grid of rank zero covers a whole tensor.
    """

    storage: str
    signed: bool
    expressed: str
    low: int
    high: int
    scales: Array
    zeros: Array

    @classmethod
    def make(
        cls,
        storage: str,
        scales: npt.ArrayLike,
        zeros: npt.ArrayLike = 0,
        *,
        signed: bool = True,
        expressed: str = "f32",
        limits: tuple[int, int] | None = None,
    ) -> Self:
        if not isinstance(storage, str) or not storage.startswith(("i", "f")):
            raise CompileError(f'a storage type is a name such as "i8", beside `signed`, and not {storage!r}')
        if np.asarray(zeros).dtype.kind == "f" and np.any(np.rint(zeros) != zeros):
            raise CompileError("a zero point must be a whole number")
        low, high = limits or storage_limits(storage, signed)
        grid = np.broadcast_arrays(np.asarray(scales, np.float64), np.asarray(zeros).astype(np.int64))
        return cls(storage, signed, expressed, low, high, *grid).compact()

    @classmethod
    def of(cls, quantized: ir.Type) -> Self:
        """Reads a quant type, or a tensor of one."""
        element = getattr(quantized, "element_type", quantized)
        if isinstance(element, quant.UniformQuantizedType):
            scales, zeros = np.array(element.scale), np.array(element.zero_point)
        elif isinstance(element, quant.UniformQuantizedPerAxisType):
            grid = [-1 if dim == element.quantized_dimension else 1 for dim in range(quantized.rank)]
            scales, zeros = np.reshape(element.scales, grid), np.reshape(element.zero_points, grid)
        elif isinstance(element, quant.UniformQuantizedSubChannelType):
            scales, zeros = read_attribute(element.scales), read_attribute(element.zero_points)
            if not element.is_signed:
                zeros = zeros.astype(np.int64) % (1 << element.storage_type.width)
        else:
            raise CompileError("only !quant.uniform types say how to quantize")
        return cls.make(
            storage_name(element),
            scales,
            zeros,
            signed=element.is_signed,
            expressed=str(element.expressed_type),
            limits=(element.storage_type_min, element.storage_type_max),
        )

    def tensor_type(self, shape: Sequence[int]) -> ir.Type:
        """A tensor of the simplest quant type that holds these parameters."""
        self._check(shape)
        head = (int(self.signed), ir.Type.parse(self.storage), ir.Type.parse(self.expressed))
        limits = (self.low, self.high)
        axes = self.axes
        blocks = [self.block(axis, shape[axis]) for axis in axes]
        if not axes:
            element = quant.UniformQuantizedType.get(*head, self.scales.item(), self.zeros.item(), *limits)
        elif blocks == [1]:
            lists = (self.scales.ravel().tolist(), self.zeros.ravel().tolist())
            element = quant.UniformQuantizedPerAxisType.get(*head, *lists, axes[0], *limits)
        else:
            scales = make_attribute(self.scales.astype(dtype_of(self.expressed)))
            zeros = make_attribute(self.zeros.astype(dtype_of(holder_of(self.storage))), self.storage)
            element = quant.UniformQuantizedSubChannelType.get(*head, scales, zeros, axes, blocks, *limits)
        return ir.RankedTensorType.get(list(shape), element)

    def _check(self, shape: Sequence[int]) -> None:
        """MLIR would abort, or build a type that says something else."""
        if not self._is_in_range:
            raise CompileError(f"a quant type needs positive {self.expressed} scales, and codes for limits")
        cells = self.scales.shape
        is_uneven = any(size != DYNAMIC and size % count for size, count in zip(shape, cells, strict=False))
        if is_uneven or len(cells) not in (0, len(shape)):
            raise CompileError(f"a grid of {list(cells)} scales does not fit a tensor of shape {list(shape)}")

    @property
    def _is_in_range(self) -> bool:
        info = ml_dtypes.finfo(dtype_of(self.expressed))
        low, high = storage_limits(self.storage, self.signed)
        in_range = (self.scales >= float(info.smallest_subnormal)) & (self.scales <= float(info.max))
        return bool(low <= self.low < self.high <= high and self.scales.size and in_range.all())

    @property
    def axes(self) -> list[int]:
        """The dimensions along which the parameters vary."""
        return [dim for dim, cells in enumerate(self.scales.shape) if cells > 1]

    @property
    def fits_a_type(self) -> bool:
        """Whether a quant type can hold these parameters. MLIR aborts on one that cannot."""
        if not self._is_in_range:
            return False
        if len(self.axes) < 2:
            return True
        # A sub-channel type keeps its scales in the expressed type, and its zero points in the storage type.
        low, high = storage_limits(self.storage, self.signed)
        rounded = self.scales.astype(dtype_of(self.expressed)).astype(np.float64)
        exact = (rounded == self.scales) & (self.zeros >= low) & (self.zeros <= high)
        return bool(exact.all()) and not is_float(self.storage)

    def suits_a_type(self, shape: Sequence[int]) -> bool:
        """Whether to write it as a quant type. Otherwise its tables are better as operands of arithmetic."""
        is_blocked = [self.scales.shape[axis] == shape[axis] for axis in self.axes] not in ([], [True])
        return not (is_blocked and self.scales.size > _MOST_SCALES_IN_A_BLOCKED_TYPE) and self.fits_a_type

    def block(self, axis: int, size: int) -> int:
        """How many elements share a cell along one of `axes`. A `?` has as many as there are cells."""
        return 1 if size == DYNAMIC else size // int(self.scales.shape[axis])

    def cast_bytes(self, elements: int) -> float:
        """What a quantize or a dequantize reads and writes."""
        return elements * (bit_width(self.storage) + bit_width(self.expressed)) / 8

    def regrid(self, change: Callable[[Array], Array]) -> Self:
        """The same change to the scales and to the zero points."""
        return replace(self, scales=change(self.scales), zeros=change(self.zeros)).compact()

    def take(self, axis: int, size: int, positions: range) -> Self | None:
        """The parameters of some positions on an axis of that size. None if they cut blocks unevenly."""
        if axis not in self.axes:
            return self
        cells = np.array(positions) // self.block(axis, size)
        kept, counts = np.unique(cells, return_counts=True)
        if (counts != counts[0]).any():
            return None
        return self.regrid(lambda grid: grid.take(kept if positions.step > 0 else kept[::-1], axis))

    def compact(self) -> Self:
        """The same parameters with one cell along each dimension where they do not vary."""
        scales, zeros = self.scales, self.zeros
        for axis in self.axes:
            first = (slice(None),) * axis + (slice(1),)
            if (scales == scales[first]).all() and (zeros == zeros[first]).all():
                scales, zeros = scales[first], zeros[first]
        if scales.size == 1:
            scales, zeros = scales.reshape(()), zeros.reshape(())
        return replace(self, scales=scales, zeros=zeros)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and (self.storage, self.signed, self.expressed) == (other.storage, other.signed, other.expressed)
            and (self.low, self.high) == (other.low, other.high)
            and np.array_equal(self.scales, other.scales)
            and np.array_equal(self.zeros, other.zeros)
        )


def storage_limits(storage: str, signed: bool) -> tuple[int, int]:
    if is_float(storage):
        largest = int(ml_dtypes.finfo(dtype_of(storage)).max)
        return -largest, largest
    count = 1 << bit_width(storage)
    return (-count // 2, count // 2 - 1) if signed else (0, count - 1)


def storage_name(element: ir.Type) -> str:
    """The signless type in which a quant type keeps its codes."""
    return str(element.storage_type).lstrip("su")


def has_dynamic_blocks(quantized: ir.Type) -> bool:
    """Whether a `?` is cut into blocks, which a grid of scales alone does not describe."""
    element = getattr(quantized, "element_type", None)
    if not isinstance(element, quant.UniformQuantizedSubChannelType):
        return False
    blocks = zip(element.quantized_dimensions, element.block_sizes, strict=True)
    return any(quantized.shape[dim] == DYNAMIC and size > 1 for dim, size in blocks)


def is_quantized(type_: ir.Type) -> bool:
    return isinstance(getattr(type_, "element_type", type_), quant.QuantizedType)
