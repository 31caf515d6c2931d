"""Gathers: `tensor.gather`, or a generic that yields what it extracts from a tensor."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Move
from pipeline_ir import build
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, is_used, producer
from pipeline_ir.values import is_plain_tensor


@dataclass(frozen=True)
class Gather(Move):
    @property
    def traffic(self) -> int:
        return 2 * self.size

    def followed(self) -> Mapping[int, int]:
        source, result = sizes_of(self.source), sizes_of(self.op.result)
        structured = Structured.of(self.op)
        if structured is None:
            gathered = list(self.op.attributes["gather_dims"])
            batch = self.op.operands[1].type.rank - 1
            kept = [dim for dim in range(len(source)) if dim not in gathered]
            reduced = len(result) < batch + len(source)
            return {dim: batch + (index if reduced else dim) for index, dim in enumerate(kept)}
        followed: dict[int, int] = {}
        for dim, index in enumerate(structured.yielded.owner.operands[1:]):
            loop = producer(index, "linalg.index")
            to = (
                None
                if loop is None
                else structured.result_dim(ir.AffineDimExpr.get(loop.attributes["dim"].value))
            )
            if to is not None and source[dim] == result[to] and to not in followed.values():
                followed[dim] = to
        return followed

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        element = value.type.element_type
        output = build.empty_like(self.op.result, element) if self.op.regions else None
        copy = self.op.clone().operation
        structured = Structured.of(copy)
        if structured is None or output is None:
            copy.operands[0] = value
        else:
            copy.operands[len(copy.operands) - 1] = output
            structured.yielded.owner.operands[0] = value
            structured.yielded.set_type(element)
            structured.body.arguments[-1].set_type(element)
        copy.result.set_type(build.tensor_type(copy.result.type.shape, element))
        return copy.result


def read_gather(op: ir.Operation) -> Gather | None:
    if op.name == "tensor.gather":
        return Gather(op, op.operands[0], "gather") if is_plain_tensor(op.operands[1]) else None
    structured = Structured.of(op) if op.name == "linalg.generic" else None
    extract = producer(structured.yielded, "tensor.extract") if structured else None
    if structured is None or extract is None or extract.block != structured.body:
        return None
    source = producer(extract.operands[0])
    if source is not None and source.block == structured.body:
        return None
    if (
        not structured.is_parallel
        or not has_one_user(extract.result)
        or is_used(structured.body.arguments[-1])
    ):
        return None
    return Gather(op, extract.operands[0], "gather")
