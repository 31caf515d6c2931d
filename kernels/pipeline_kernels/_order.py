"""An entry point as one list of its dispatches, and of what the host does between them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.attributes import MEASURES, MERGED, PLACEMENT
from pipeline_ir.control import CONTROL_OPS, step_limit
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, Symbol, maximum, most
from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.specializations import selectors_among
from pipeline_kernels._passes.common.calls import Callees
from pipeline_kernels._passes.common.merged import Contents
from pipeline_kernels._program import ProgramControl, Region


class MergedLaunch(NamedTuple):
    """The dispatch of a loop or a branch that has one shader."""

    contents: Contents
    # For a loop, the most steps of all its launches together.
    steps: Dim = 1


# A control, whose position is not set, or a call and a size that is 1 where it runs and else 0.
Event = ProgramControl | MergedLaunch | tuple[ir.Operation, Dim]


def in_order(bodies: Sequence[ir.Operation], callee_of: Callees) -> Iterator[Event]:
    """`bodies` are an entry point and its specializations, of which each call runs one."""
    entry, *others = bodies
    symbols = symbols_in(entry)
    # The count of a loop or a branch is a measured size that no kernel reads, so it needs no slot.
    serials = itertools.count(len(symbols))

    def events(function: ir.Operation, selector: Dim = 1) -> Iterator[Event]:
        for op in top_level_ops(function):
            if control := Control.of(op):
                yield from of_control(control)
            elif op.name == "func.call":
                yield op, selector
                if (slot := MEASURES.get(op)) is not None:
                    yield ProgramControl("measure", 0, symbols[slot].size, _word(op.result))

    def of_control(control: Control) -> Iterator[Event]:
        (limit, error), count, word = step_limit(control.op), control.count, control.word
        merged, sides = MERGED.get(control.op), [events(callee_of(call)) for call in control.calls]
        if merged and not control.is_loop:
            yield MergedLaunch(Contents(control, callee_of))
            return
        is_while = control.op.name == "scf.while"
        if word is not None and not is_while:
            name, bound = ("count", limit) if control.is_loop else ("condition", 1)
            count = Symbol(next(serials), name, 0, bound, is_measured=True).size
            yield ProgramControl("measure", 0, count, _word(word))
        count = limit if count is None else maximum(count, 0)
        if merged:
            sides = [iter([MergedLaunch(Contents(control, callee_of), count)])]
            count = -(-count // merged.steps)
        if word is not None and is_while:
            yield from _within(ProgramControl("while", 0, count, _word(word), error), sides[0])
        elif merged and most(count) <= 1:
            yield from sides[0]
        else:
            for side, times in zip(sides, (count, 1 - count), strict=False):
                yield from _within(ProgramControl("repeat", 0, times), side)

    for body, selector in zip(bodies, selectors_among(entry, others), strict=True):
        has_controls = any(op.name in CONTROL_OPS or MEASURES.is_on(op) for op in top_level_ops(body))
        if has_controls and others:
            yield from _within(ProgramControl("repeat", 0, selector), events(body))
        else:
            yield from events(body, selector)


def _within(start: ProgramControl, events: Iterable[Event]) -> list[Event]:
    return [start, *events, ProgramControl("end", 0)]


def _word(tensor: ir.Value) -> Region:
    return Region.of(PLACEMENT.of(tensor))._replace(size=4)
