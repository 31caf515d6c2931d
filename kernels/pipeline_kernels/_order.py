"""An entry point as one list of its dispatches, and of what the host does between them."""

import itertools
from collections.abc import Iterator, Sequence

from torch_mlir import ir

from pipeline_ir.attributes import MEASURES, PLACEMENT
from pipeline_ir.control import CONTROL_OPS, step_limit
from pipeline_ir.ranges import symbols_in
from pipeline_ir.sizes import Dim, Symbol
from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.specializations import selectors_among
from pipeline_kernels._passes.common.calls import Callees
from pipeline_kernels._program import ProgramControl, Region

# A control, whose position is not set, or a call and a size that is 1 where it runs and else 0.
Event = ProgramControl | tuple[ir.Operation, Dim]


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
                    yield ProgramControl(
                        "measure", 0, symbols[slot].size, _word(op.result), symbols[slot].name
                    )

    def of_control(control: Control) -> Iterator[Event]:
        (most, error), count, word = step_limit(control.op), control.count, control.word
        if word is not None and control.op.name == "scf.while":
            yield from within(
                ProgramControl("while", 0, most, _word(word), error), callee_of(control.calls[0])
            )
            return
        if word is not None:
            name, bound = ("count", most) if control.is_loop else ("condition", 1)
            count = Symbol(next(serials), name, 0, bound, is_measured=True).size
            yield ProgramControl("measure", 0, count, _word(word))
        assert count is not None
        for call, times in zip(control.calls, (count, 1 - count), strict=False):
            yield from within(ProgramControl("repeat", 0, times), callee_of(call))

    def within(start: ProgramControl, function: ir.Operation) -> Iterator[Event]:
        yield from (start, *events(function), ProgramControl("end", 0))

    for body, selector in zip(bodies, selectors_among(entry, others), strict=True):
        has_controls = any(op.name in CONTROL_OPS or MEASURES.is_on(op) for op in top_level_ops(body))
        if has_controls and others:
            yield from within(ProgramControl("repeat", 0, selector), body)
        else:
            yield from events(body, selector)


def _word(tensor: ir.Value) -> Region:
    return Region.of(PLACEMENT.of(tensor))._replace(size=4)
