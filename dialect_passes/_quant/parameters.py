"""The parameters of a quant type, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import quant

from dialect_passes._ir.constants import make_attribute, read_attribute
from dialect_passes._ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_errors import CompileError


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
        head = (int(self.signed), ir.Type.parse(self.storage), ir.Type.parse(self.expressed))
        limits = (self.low, self.high)
        axes = self.axes
        blocks = [shape[axis] // self.scales.shape[axis] for axis in axes]
        if not axes:
            element = quant.UniformQuantizedType.get(*head, self.scales.item(), self.zeros.item(), *limits)
        elif blocks == [1]:
            lists = (self.scales.ravel().tolist(), self.zeros.ravel().tolist())
            element = quant.UniformQuantizedPerAxisType.get(*head, *lists, axes[0], *limits)
        else:
            scales = make_attribute(self.scales.astype(dtype_of(self.expressed)))
            zeros = make_attribute(self.zeros.astype(dtype_of(self.storage)))
            element = quant.UniformQuantizedSubChannelType.get(*head, scales, zeros, axes, blocks, *limits)
        return ir.RankedTensorType.get(list(shape), element)

    @property
    def axes(self) -> list[int]:
        """The dimensions along which the parameters vary."""
        return [dim for dim, cells in enumerate(self.scales.shape) if cells > 1]

    @property
    def fits_a_type(self) -> bool:
        """Whether a quant type can hold these parameters. MLIR aborts on one that cannot."""
        info = ml_dtypes.finfo(dtype_of(self.expressed))
        in_range = (self.scales >= float(info.smallest_subnormal)) & (self.scales <= float(info.max))
        blocked_floats = is_float(self.storage) and len(self.axes) > 1
        return bool(self.low < self.high and self.scales.size and in_range.all() and not blocked_floats)

    def with_grid(self, scales: Array, zeros: Array) -> Self:
        return replace(self, scales=scales, zeros=zeros).compact()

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


def is_quantized(type_: ir.Type) -> bool:
    return isinstance(getattr(type_, "element_type", type_), quant.QuantizedType)
