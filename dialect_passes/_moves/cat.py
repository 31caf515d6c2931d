"""Concatenation: the one move with several sources."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

from torch_mlir import ir

from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.dtypes import is_float
from pipeline_ir.quantization import Quantization
from pipeline_ir.values import is_static


@dataclass(frozen=True)
class Cat:
    op: ir.Operation
    dim: int

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        if op is None or op.name != "tensor.concat" or not all(map(is_static, [op.result, *op.operands])):
            return None
        return cls(op, op.attributes["dim"].value)

    @property
    def parts(self) -> list[tuple[ir.Value, range]]:
        """Each input that has elements, and where it lies in the result."""
        inputs = list(self.op.operands)
        edges = accumulate((each.type.shape[self.dim] for each in inputs), initial=0)
        return [
            (each, range(*span)) for each, span in zip(inputs, pairwise(edges), strict=True) if range(*span)
        ]

    def split(self, q: Quantization) -> list[Quantization] | Declined:
        """The parameters of each part, given those of the result."""
        if is_float(q.storage) and q.axes:
            return Declined(f"{q.storage} codes move only with one scale for the tensor")
        size = self.op.result.type.shape[self.dim]
        sliced = [q.take(self.dim, size, positions) for _, positions in self.parts]
        if any(each is None for each in sliced):
            return Declined(f"the cat's inputs do not match the blocks of axis {self.dim}")
        return [each for each in sliced if each is not None]
