"""The op that fills the padding of a range of sizes, read as a move."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import Move
from pipeline_ir import build
from pipeline_ir.editing import clone_ops
from pipeline_ir.elements import number_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, producer


@dataclass(frozen=True)
class Mask(Move):
    """`select(a condition on the position, element, value)`"""

    structured: Structured
    value: float

    @property
    def filler(self) -> float:
        return self.value

    @property
    def is_free_in_a_contraction(self) -> bool:
        return self.value == 0

    def followed(self) -> Mapping[int, int]:
        return self.structured.followed(0)

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        assert filler is not None
        select = self.structured.yielded.owner.operation

        def body(element: ir.Value, _: ir.Value) -> ir.Value:
            copies: dict[ir.Value, ir.Value] = {}
            clone_ops([op for op in self.structured.body_ops if op != select], copies)
            return build.apply(
                "arith.select", copies.get(select.operands[0], select.operands[0]), element, filler
            )

        output = build.empty_like(value, value.type.element_type)
        return build.generic([value], [output], self.structured.maps, body)[0]


def read_mask(op: ir.Operation | None) -> Mask | None:
    loops = Structured.of(op)
    if loops is None or loops.read_operands != [0] or loops.first_output != 1 or not loops.is_parallel:
        return None
    element, select = loops.body.arguments[0], producer(loops.yielded, "arith.select")
    if (
        select is None
        or select.operands[1] != element
        or not has_one_user(element)
        or not loops.is_aligned(0)
    ):
        return None
    filler = number_of(select.operands[2])
    return None if filler is None else Mask(loops.op, loops.operands[0], "mask", loops, filler)
