"""How often a loop or a branch runs: if possible a formula of the sizes, for which the host need not wait."""

from collections.abc import Callable

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline_errors import CompileError
from pipeline_ir import build, sizes
from pipeline_ir.control import MOST_COUNTED_STEPS, step_limit
from pipeline_ir.locations import describe_location
from pipeline_ir.measured import LARGEST_SIZE
from pipeline_ir.predicates import compare, predicate_name
from pipeline_ir.ranges import OPS_BY_NAME, size_value
from pipeline_ir.sizes import Dim, maximum, minimum
from pipeline_kernels._analysis.masks import as_size
from pipeline_kernels._analysis.terms import Term


def _is_positive(size: Dim) -> Dim:
    return minimum(maximum(size, 0), 1)


_ORDERS: dict[str, Callable[[Dim], Dim]] = {
    "eq": lambda excess: 1 - _is_positive(abs(excess)),
    "ne": lambda excess: _is_positive(abs(excess)),
    "gt": _is_positive,
    "ge": lambda excess: _is_positive(excess + 1),
    "lt": lambda excess: _is_positive(-excess),
    "le": lambda excess: _is_positive(1 - excess),
}
_ARITHMETIC = ("arith.index_cast", "arith.extsi", "arith.trunci", *OPS_BY_NAME)
_LOGIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "arith.andi": minimum,
    "arith.ori": maximum,
    "arith.xori": lambda x, y: abs(x - y),
}


def branch_flag(condition: ir.Value) -> ir.Value:
    """The condition of an `scf.if`, in normal form."""
    size = _formula(Term(condition))
    word = build.extract(flag_word(condition), []) if size is None else size_value(size, "i32")
    return build.convert(word, "i1")


def flag_word(condition: ir.Value) -> ir.Value:
    return build.generate([], "i32", lambda _: build.convert(condition, "i32", signed=False))


def step_count(loop: ir.Operation) -> ir.Value:
    """The upper bound of an `scf.for` from 0 that takes as many steps as this one."""
    start, stop, stride = (_formula(Term(bound)) for bound in list(loop.operands)[:3])
    if start is None or stop is None or stride is None or sizes.least(stride) < 1:
        return build.to_index(build.extract(build.generate([], "i32", lambda _: _counted(loop)), []))
    count = maximum((stop - start + stride - 1) // stride, 0)
    if sizes.most(count) > MOST_COUNTED_STEPS:
        raise CompileError(
            f"{describe_location(loop.location)}: a loop of {sizes.most(count):,} steps "
            f"is past the limit of {MOST_COUNTED_STEPS:,}"
        )
    return size_value(count)


def _counted(loop: ir.Operation) -> ir.Value:
    start, stop, stride = (build.convert(bound, "i64") for bound in list(loop.operands)[:3])
    zero, one, (most, error) = build.scalar(0, "i64"), build.scalar(1, "i64"), step_limit(loop)
    cf.assert_(compare("sgt", stride, zero), "the stride of a loop is not positive")
    # Unsigned, the distance cannot overflow.
    last = build.apply("arith.subi", build.apply("arith.subi", stop, start), one)
    steps = build.apply(
        "arith.addi", build.apply("arith.divui", last, build.apply("arith.maxsi", stride, one)), one
    )
    steps = build.apply("arith.select", compare("sgt", stop, start), steps, zero)
    cf.assert_(compare("ule", steps, build.scalar(most, "i64")), error)
    return build.convert(steps, "i32")


def _formula(term: Term) -> Dim | None:
    """`as_size`, also through wider types, comparisons and logic. True is 1. None unless it fits an i32."""
    size = as_size(term) if term.is_leaf or term.constant is not None else _computed(term)
    is_narrow = term.type not in ("i1", "i32", "i64", "index")
    return None if size is None or is_narrow or max(map(abs, sizes.span(size))) > LARGEST_SIZE else size


def _computed(term: Term) -> Dim | None:
    is_flag = term.type == "i1"
    if term.op is None or term.name not in (("arith.cmpi", *_LOGIC) if is_flag else _ARITHMETIC):
        return None
    # As a signed number, true is -1.
    if term.operands[0].type == "i1" and term.name not in _LOGIC:
        return None
    operands = [size for operand in term.operands if (size := _formula(operand)) is not None]
    if len(operands) < len(term.operands):
        return None
    if term.name == "arith.cmpi":
        predicate = predicate_name(term.op)
        is_signed = not predicate.startswith("u") or min(map(sizes.least, operands)) >= 0
        return _ORDERS[predicate[-2:]](operands[0] - operands[1]) if is_signed else None
    if is_flag:
        return _LOGIC[term.name](*operands)
    return sizes.OPS[OPS_BY_NAME[term.name]](*operands) if term.name in OPS_BY_NAME else operands[0]
