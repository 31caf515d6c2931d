"""Loops and branches in normal form, in which each region only calls a function that is marked as one.

    scf.for %i = 0 to %count step 1 iter_args(%a = %first) { scf.yield call @main.loop_0(%a, %other) }
    scf.if %flag { scf.yield call @main.then_1(%other) } else { scf.yield call @main.else_2(%other) }
    scf.while (%word = %going, %a = %first) { scf.condition(%word) } do { scf.yield call @main.loop_3(...) }

Only tensors go in and out, and no constant does. What a loop carries is its function's state, which is
updated in place. A count or a flag is a formula of the sizes, or a *word*: a `tensor<i32>` for the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import MEASURES
from pipeline_ir.control import CONTROL_OPS, blocks_of
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Dim
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_tensor, shape_of
from pipeline_kernels._analysis.masks import as_size
from pipeline_kernels._analysis.terms import Term


@dataclass(frozen=True)
class Control:
    op: ir.Operation

    @staticmethod
    def of(op: ir.Operation | None) -> Control | None:
        return Control(op) if op is not None and op.name in CONTROL_OPS else None

    @property
    def is_loop(self) -> bool:
        return self.op.name != "scf.if"

    @lazy
    def calls(self) -> list[ir.Operation]:
        """That of a loop's step, or one for each side of a branch."""
        ops = (view.operation for block in blocks_of(self.op) for view in block.operations)
        return [op for op in ops if op.name == "func.call"]

    @property
    def carried_operands(self) -> range:
        """The positions of the first values of what a loop carries."""
        return range(len(self.op.operands) - len(self.op.results) * self.is_loop, len(self.op.operands))

    @property
    def initial(self) -> list[ir.Value]:
        return [self.op.operands[n] for n in self.carried_operands]

    def inputs(self, call: ir.Operation) -> list[ir.Value]:
        """What each argument of a region's function is, or starts as."""
        return [*self.initial, *list(call.operands)[len(self.carried_operands) :]]

    @property
    def word(self) -> ir.Value | None:
        if self.op.name == "scf.while":
            return self.op.operands[0]
        read = producer(self._count, "tensor.extract")
        return read.operands[0] if read and not shape_of(read.operands[0]) else None

    @property
    def count(self) -> Dim | None:
        """The steps of an `scf.for`, or 1 where an `scf.if` holds and else 0. None if a word says."""
        return None if self.word is not None else as_size(Term(self._count))

    @property
    def tensors(self) -> list[ir.Value]:
        """All that it takes from the function that it is in."""
        inputs = (value for call in self.calls for value in self.inputs(call))
        return [
            value for value in dict.fromkeys([self.word, *inputs]) if value is not None and is_tensor(value)
        ]

    @property
    def _count(self) -> ir.Value:
        value = self.op.operands[1 if self.is_loop else 0]
        conversion = producer(value, "arith.index_cast", "arith.trunci")
        return conversion.operands[0] if conversion else value


def controls_among(ops: Sequence[ir.Operation]) -> list[Control]:
    return [Control(op) for op in ops if op.name in CONTROL_OPS]


def stretches(ops: Sequence[ir.Operation]) -> dict[ir.Operation, int]:
    """Numbers the runs of ops between loops, branches and measuring ops, each of which is a run by itself.

    No op may move to an earlier run, where a size that it reads may not be measured yet.
    """
    numbers, number = {}, 0
    for op in ops:
        stands_alone = op.name in CONTROL_OPS or MEASURES.is_on(op)
        numbers[op] = number + stands_alone
        number += 2 * stands_alone
    return numbers
