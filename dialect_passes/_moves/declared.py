"""Ops of other dialects that have been declared to only move elements. The declaration is an attribute."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.move import Move
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build
from pipeline_ir.attributes import EFFECTS, MOVES, PADDED
from pipeline_ir.quantization import Quantization
from pipeline_ir.traversal import asks_size
from pipeline_ir.values import is_plain_tensor


@dataclass(frozen=True)
class Declared(Move):
    def followed(self) -> Mapping[int, int]:
        return dict(MOVES.of(self.op))

    def backward(self, q: Quantization) -> Quantization | Declined:
        if any(asks_size(use.owner.operation) for use in self.op.result.uses):
            return Declined(f"the {self.kind} would have to stay for the sake of its sizes")
        return super().backward(q)

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        result = build.tensor_type(self.op.result.type.shape, value.type.element_type)
        operands = [value, *self.op.operands[1:]]
        return build.create(self.op.name, result, operands, build.attributes_of(self.op))


def read_declared(op: ir.Operation) -> Declared | None:
    if not MOVES.is_on(op) or obstacle(op):
        return None
    check_axes(op)
    return Declared(op, op.operands[0], op.name)


def obstacle(op: ir.Operation) -> str | None:
    """Why an op could not be rebuilt on codes."""
    if EFFECTS.is_on(op) or PADDED.is_on(op) or len(op.regions):
        return "it has effects, regions or padding"
    ends = [*op.operands[:1], *op.results]
    if len(op.results) != 1 or len(ends) != 2 or not all(map(is_plain_tensor, ends)):
        return "it does not make one ranked tensor of another"
    first, *others = (getattr(operand.type, "element_type", operand.type) for operand in op.operands)
    if first != op.result.type.element_type:
        return "it changes the element type"
    if first in others and isinstance(first, ir.FloatType):
        return "its result may also hold elements of another operand"
    return None


def check_axes(op: ir.Operation) -> None:
    axes, source, result = MOVES.of(op), op.operands[0].type, op.result.type
    if any(len(set(side)) < len(axes) for side in zip(*axes, strict=True)):
        raise MOVES.refusal("it names an axis twice", op)
    for axis, to in axes:
        if axis >= source.rank or to >= result.rank:
            raise MOVES.refusal(f"{op.name} of a {source} has no axis {axis} that goes to {to}", op)
        if len({source.shape[axis], result.shape[to]} - {build.DYNAMIC}) > 1:
            raise MOVES.refusal(f"axis {axis} of {source} is not as long as axis {to} of {result}", op)
