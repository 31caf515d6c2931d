"""What all moves have in common, and how a cast crosses one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch_mlir import ir

from dialect_passes._quant.numbers import exact_code, quantize_number
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.build import DYNAMIC, scalar
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.elements import place_axes
from pipeline_ir.quantization import Quantization

# The size that the cost model assumes for a `?`: more than the static sizes beside it.
_TYPICAL_SIZE = 1 << 16


@dataclass(frozen=True)
class Move(ABC):
    """An op whose result holds only elements of `source`, and perhaps a constant filler."""

    op: ir.Operation
    source: ir.Value
    kind: str

    # A view costs a kernel nothing but index arithmetic.
    is_view: ClassVar[bool] = False

    @property
    def ops(self) -> list[ir.Operation]:
        """The ops that make up the move, the last first."""
        return [self.op]

    @property
    def source_size(self) -> int:
        return estimated_size(self.source.type.shape)

    @property
    def size(self) -> int:
        return estimated_size(self.op.result.type.shape)

    @property
    def traffic(self) -> int:
        """How many elements it reads and writes."""
        return 0 if self.is_view else self.source_size + self.size

    @property
    def is_free_in_a_contraction(self) -> bool:
        """Whether the kernel of a matmul or a convolution reads codes through it, at no cost."""
        return self.is_view

    def bytes_on_floats(self, q: Quantization, cast: int) -> float:
        """The bytes moved if it runs on floats, plus those of a quant cast of `cast` elements."""
        return self.traffic * bit_width(q.expressed) / 8 + q.cast_bytes(cast)

    def bytes_on_codes(self, q: Quantization, cast: int) -> float:
        return self.traffic * bit_width(q.storage) / 8 + q.cast_bytes(cast)

    @property
    def filler(self) -> float | None:
        return None

    @abstractmethod
    def followed(self) -> Mapping[int, int]:
        """Maps each dimension of the source that keeps its indices to its dimension in the result."""

    @abstractmethod
    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        """The same move of a tensor with another element type."""

    def forward(self, q: Quantization) -> Quantization | Declined:
        """The parameters of the result, given those of the source."""
        return self._carry(q, self.followed(), self.source.type.shape, self.op.result.type.shape)

    def backward(self, q: Quantization) -> Quantization | Declined:
        """The parameters of the source, given those of the result."""
        dims = {to: dim for dim, to in self.followed().items()}
        return self._carry(q, dims, self.op.result.type.shape, self.source.type.shape)

    def _carry(
        self, q: Quantization, dims: Mapping[int, int], old: list[int], new: list[int]
    ) -> Quantization | Declined:
        for axis in q.axes:
            if axis in dims and q.block(axis, old[axis]) != q.block(axis, new[dims[axis]]):
                return Declined(f"the {self.kind} hides the size of axis {axis}, which is cut into blocks")
        return remap(q, dims, len(new), self.kind)

    def filler_code(self, filler: float, q: Quantization) -> int | None:
        """The code to fill with, such that a dequantize after the move gives the same result as before."""
        return exact_code(filler, q)

    def sink(self, q: Quantization) -> "Crossing | Declined":
        """How a dequantize of the source becomes one of the result."""
        moved = self._storable(q) or self.forward(q)
        if isinstance(moved, Declined):
            return moved
        if self.filler is None:
            return Crossing(self, moved, None)
        code = self.filler_code(self.filler, moved)
        if code is None:
            return Declined(f"no single code stands for {self.filler:g}, which fills the {self.kind}")
        return Crossing(self, moved, code)

    def hoist(self, q: Quantization, *, rounding: Rounding) -> "Crossing | Declined":
        """How a quantize of the result becomes one of the source."""
        moved = self._storable(q) or self.backward(q)
        if isinstance(moved, Declined):
            return moved
        if self.filler is None:
            return Crossing(self, moved, None)
        code = quantize_number(self.filler, q, rounding=rounding)
        if code is None:
            return Declined(
                f"{self.filler:g}, which fills the {self.kind}, does not quantize to a single code"
            )
        return Crossing(self, moved, code)

    def _storable(self, q: Quantization) -> Declined | None:
        """Float codes cannot leave their quant type, whose axes a replay would not remap."""
        if is_float(q.storage) and q.axes:
            return Declined(f"{q.storage} codes move only with one scale for the tensor")
        return None


@dataclass(frozen=True)
class Crossing:
    """A cast on the other side of a move: its parameters there, and the code that the move fills with."""

    move: Move
    parameters: Quantization
    code: int | None

    def replay(self, codes: ir.Value) -> ir.Value:
        with self.move.op.location:
            filler = None if self.code is None else scalar(self.code, self.parameters.storage)
            return self.move.replay(codes, filler, signed=self.parameters.signed)


def estimated_size(shape: Sequence[int]) -> int:
    return math.prod(_TYPICAL_SIZE if size == DYNAMIC else size for size in shape)


def remap(q: Quantization, dims: Mapping[int, int], rank: int, kind: str) -> Quantization | Declined:
    """The parameters with each axis moved to where `dims` says."""
    for axis in q.axes:
        if axis not in dims:
            return Declined(f"the {kind} mixes axis {axis}, along which the scales vary")
    return q.regrid(lambda grid: place_axes(grid, dims, rank)) if q.axes else q
