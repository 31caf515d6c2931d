"""Any linalg op, named or generic, read as loops, maps and a body."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import linalg

from dialect_passes._ir.dtypes import Array
from dialect_passes._ir.traversal import body_of


@dataclass(frozen=True)
class Structured:
    """A linalg op with one static tensor for a result. Its last operand is that result's initial value."""

    op: ir.Operation
    body: ir.Block

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        if op is None or not op.name.startswith("linalg.") or len(op.results) != 1 or not op.regions:
            return None
        return cls(op, body_of(op)) if is_static(op.result) else None

    @property
    def yielded(self) -> ir.Value:
        return self.body.operations[-1].operands[0]

    @cached_property
    def maps(self) -> list[ir.AffineMap]:
        return [each.value for each in linalg.get_indexing_maps(self.op)]

    @property
    def is_parallel(self) -> bool:
        """Whether there is one loop for each dimension of the result, and no other."""
        return self.maps[-1].is_permutation

    @property
    def is_pure(self) -> bool:
        return all(
            op.name.startswith(("arith.", "math.", "linalg.", "tensor.")) for op in self.body.operations
        )

    def input_of(self, scalar: ir.Value) -> int | None:
        """The input whose element a value of the body is."""
        if isinstance(scalar, ir.BlockArgument) and scalar.owner == self.body:
            return scalar.arg_number if scalar.arg_number < len(self.op.operands) - 1 else None
        return None

    def result_dim(self, loop: ir.AffineExpr) -> int | None:
        results = list(self.maps[-1].results)
        return results.index(loop) if isinstance(loop, ir.AffineDimExpr) and loop in results else None

    def followed(self, operand: int) -> dict[int, int]:
        """For each of the operand's dimensions longer than one, the result's that has the same index."""
        shape = getattr(self.op.operands[operand].type, "shape", [])
        dims = {dim: self.result_dim(loop) for dim, loop in enumerate(self.maps[operand].results)}
        return {dim: to for dim, to in dims.items() if to is not None and shape[dim] != 1}

    def is_aligned(self, operand: int) -> bool:
        """Whether each element of the result is computed at the same position of the operand."""
        shape = self.op.result.type.shape
        if getattr(self.op.operands[operand].type, "shape", None) != shape:
            return False
        if self.maps[operand] == self.maps[-1]:
            return True
        return self.followed(operand) == {dim: dim for dim, size in enumerate(shape) if size != 1}

    def loop_counts(self) -> list[int]:
        counts = {
            loop.position: size
            for indexing, operand in zip(self.maps, self.op.operands, strict=True)
            for loop, size in zip(indexing.results, getattr(operand.type, "shape", []), strict=True)
            if isinstance(loop, ir.AffineDimExpr)
        }
        return [counts[loop] for loop in range(len(counts))]

    def reduction_loops(self) -> list[int]:
        loops = range(self.maps[-1].n_dims)
        return [loop for loop in loops if self.result_dim(ir.AffineDimExpr.get(loop)) is None]


def is_static(value: ir.Value) -> bool:
    type_ = value.type
    return isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and type_.encoding is None


def evaluate_index(expression: ir.AffineExpr, loops: Sequence[Array]) -> Array:
    """An indexing map's expression at the given values of the loops."""
    if isinstance(expression, ir.AffineDimExpr):
        return loops[expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return np.array(expression.value)
    left, right = evaluate_index(expression.lhs, loops), evaluate_index(expression.rhs, loops)
    if isinstance(expression, ir.AffineAddExpr):
        return left + right
    if isinstance(expression, ir.AffineMulExpr):
        return left * right
    if isinstance(expression, ir.AffineModExpr):
        return left % right
    return left // right if isinstance(expression, ir.AffineFloorDivExpr) else -(-left // right)
