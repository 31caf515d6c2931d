"""Concatenation: the one move with several sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch_mlir import ir

from dialect_passes._moves.slices import AxisSlice
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.build import attributes_of, create, tensor_type
from pipeline_ir.dtypes import is_float
from pipeline_ir.quantization import Quantization
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.values import is_plain_tensor


@dataclass(frozen=True)
class Cat:
    op: ir.Operation
    dim: int

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        if (
            op is None
            or op.name != "tensor.concat"
            or not all(map(is_plain_tensor, [op.result, *op.operands]))
        ):
            return None
        return cls(op, op.attributes["dim"].value)

    @cached_property
    def parts(self) -> list[tuple[ir.Value, AxisSlice]]:
        """Each input that may have elements, and where it lies in the result."""
        parts = []
        start: Dim = 0
        for operand in self.op.operands:
            if (size := sizes_of(operand)[self.dim]) != 0:
                parts.append((operand, AxisSlice(start, size)))
                start += size
        return parts

    def split(self, q: Quantization) -> list[Quantization] | Declined:
        """The parameters of each part, given those of the result."""
        if is_float(q.storage) and q.axes:
            return Declined(f"{q.storage} codes move only with one scale for the tensor")
        split = []
        for value, span in self.parts:
            part: Quantization | None = q
            if self.dim in q.axes:
                if span.positions is None:
                    return Declined(
                        f"the cat's inputs have no static places on axis {self.dim}, where the scales vary"
                    )
                part = q.take(self.dim, self.op.result.type.shape[self.dim], span.positions)
            if part is None or not self.keeps_blocks(part, value):
                return Declined(f"the cat's inputs do not match the blocks of axis {self.dim}")
            split.append(part)
        return split

    def keeps_blocks(self, q: Quantization, part: ir.Value) -> bool:
        """Whether the part has the result's blocks on the other axes, where one type may have a `?`."""
        own, whole = part.type.shape, self.op.result.type.shape
        return all(
            q.block(axis, own[axis]) == q.block(axis, whole[axis]) for axis in q.axes if axis != self.dim
        )

    def join(self, parts: Sequence[ir.Value]) -> ir.Value:
        """The same cat of tensors with another element type."""
        result = tensor_type(self.op.result.type.shape, parts[0].type.element_type)
        return create(self.op.name, result, parts, attributes_of(self.op))
