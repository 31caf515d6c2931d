"""The products and lookups of an entry point, found in one way whether their weights are floats or codes."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from operator import or_

from torch_mlir import ir

from pipeline_ir.structured import Structured, read_values
from pipeline_ir.traversal import body_of, captured_values
from pipeline_ir.values import shape_of


class _Role(IntEnum):
    CONSTANT = 0
    # It follows from the least and the largest of some data, as a dynamic scale does.
    RANGE = 1
    DATA = 2


@dataclass(frozen=True)
class Use:
    """A product by constants, or a lookup in them, which has no `data`."""

    op: Structured
    weights: ir.Value
    data: ir.Value | None
    # A bit for each earlier use that it depends on.
    ancestors: int

    def loops_of(self, operand: ir.Value) -> list[int | None]:
        return self.op.loop_numbers[self.op.operands.index(operand)]


class Graph:
    """It does not look into loops and branches."""

    def __init__(self, function: ir.Operation) -> None:
        self.ops = [op.operation for op in body_of(function).operations]
        self.uses: list[Use] = []
        # As positions in `ops`.
        self.readers: defaultdict[ir.Value, list[int]] = defaultdict(list)
        self._roles: defaultdict[ir.Value, _Role] = defaultdict(lambda: _Role.DATA)
        upstream: defaultdict[ir.Value, int] = defaultdict(int)
        for position, op in enumerate(self.ops):
            reads = read_values(op)
            role = max((self._roles[value] for value in reads), default=_Role.CONSTANT)
            ancestors = reduce(or_, (upstream[value] for value in reads), 0)
            if role is not _Role.CONSTANT and (structured := Structured.of(op)):
                if use := self._use(structured, ancestors):
                    role, ancestors = _Role.DATA, ancestors | 1 << len(self.uses)
                    self.uses.append(use)
                elif _finds_extreme(structured):
                    role = _Role.RANGE
            for value in reads:
                self.readers[value].append(position)
            self._roles.update(dict.fromkeys(op.results, role))
            upstream.update(dict.fromkeys(op.results, ancestors))

    def data_of(self, op: ir.Operation) -> list[ir.Value]:
        """What an op reads, less constants and dynamic scales."""
        return [value for value in read_values(op) if self._roles[value] is _Role.DATA]

    def _use(self, op: Structured, ancestors: int) -> Use | None:
        if len(op.factors) == 2:
            weights, data = sorted((op.operands[n] for n in op.factors), key=self._roles.__getitem__)
            return Use(op, weights, data, ancestors) if self._roles[weights] is _Role.CONSTANT else None
        row = shape_of(op.op.result)[-1:]
        for table in captured_values(op.op):
            if row and shape_of(table)[1:] == row and self._roles[table] is _Role.CONSTANT:
                return Use(op, table, None, ancestors)
        return None


def _finds_extreme(op: Structured) -> bool:
    """A max pool does not: its window slides."""
    combiner = op.combiner(0) if op.reduced and None not in op.loop_numbers[0] else None
    return combiner is not None and combiner[0].name.startswith(("arith.max", "arith.min"))
