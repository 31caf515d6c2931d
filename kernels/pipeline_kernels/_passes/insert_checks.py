"""Checks that a call's data must pass: the model's own assertions, and that no integer divisor is zero."""

from itertools import groupby

from torch_mlir import ir
from torch_mlir.dialects import arith, cf

from pipeline_ir import build, sizes
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.constants import read_constant
from pipeline_ir.editing import before
from pipeline_ir.predicates import compare
from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.control import stretches
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.masks import as_size
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops, hold_assertions

_DIVISIONS = (
    *(arith.DivSIOp, arith.RemSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp),
    *(arith.DivUIOp, arith.RemUIOp, arith.CeilDivUIOp),
)


@entry_pass(
    needs="Constants folded, so that most divisors are known",
    leaves="A `cf.assert` guards each doubtful divisor. Those outside any loop share one generic",
)
def insert_checks(entry: ir.Operation, options: KernelOptions) -> None:
    """Assert that no integer divisor is zero, and gather the model's own assertions in one op."""
    _check_divisors(entry)
    _merge_assertions(entry)


def _check_divisors(function: ir.Operation) -> None:
    """A device gives an arbitrary quotient for a divisor of zero."""
    for op in (view.operation for kind in _DIVISIONS for view in ir.get_ops_of_type(function, kind)):
        divisor, top = op.operands[1], op
        # Most divide an index by a literal.
        if read_constant(divisor):
            continue
        while top.parent != function:
            top = top.parent
        loops = variables("divisor", generic.loop_sizes) if (generic := Generic.of(top)) else ()
        if _may_be_zero(Term(divisor, loops)):
            with before(op):
                is_nonzero = compare("ne", divisor, build.scalar(0, divisor.type))
                assertion = cf.AssertOp(is_nonzero, "an integer is divided by zero").operation
                if top == op:
                    hold_assertions([assertion])
                    assertion.erase()


def _may_be_zero(divisor: Term) -> bool:
    if divisor.op and divisor.name == "arith.constant":
        array = read_constant(divisor.op.result)
        return array is None or not array.all()
    if (size := as_size(divisor)) is not None:
        least, most = sizes.span(size)
        return least <= 0 <= most
    sources = divisor.match("arith.select")[1:] or divisor.match("arith.extsi", "arith.extui")
    return not sources or any(map(_may_be_zero, sources))


def _merge_assertions(function: ir.Operation) -> None:
    """One dispatch runs those of a stretch. Any that repeats a condition, or is known to hold, is dropped."""
    ops = top_level_ops(function)
    if not (checks := [op for op in ops if ROLE.get(op) == Role.CHECK]):
        return
    for holders in [list(group) for _, group in groupby(checks, stretches(ops).get)]:
        by_condition: dict[ir.Value, ir.Operation] = {}
        for assertion in (op for holder in holders for op in top_level_ops(holder)):
            by_condition.setdefault(assertion.operands[0], assertion)
        if assertions := [op for condition, op in by_condition.items() if not read_constant(condition)]:
            with before(holders[-1]):
                hold_assertions(assertions)
        for holder in holders:
            holder.erase()
    erase_dead_ops(function)
