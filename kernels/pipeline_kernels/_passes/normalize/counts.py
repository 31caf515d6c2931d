"""How often a loop or a branch runs: if possible a formula of the sizes, for which the host need not wait."""

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline_errors import CompileError
from pipeline_ir import build, sizes
from pipeline_ir.control import MOST_COUNTED_STEPS, blocks_of, step_limit
from pipeline_ir.locations import describe_location
from pipeline_ir.measured import LARGEST_SIZE
from pipeline_ir.predicates import compare, predicate_name
from pipeline_ir.ranges import OPS_BY_NAME, size_value
from pipeline_ir.sizes import Dim, maximum
from pipeline_ir.sizes.sets import FLAG_LOGIC, comparison_flag
from pipeline_ir.traversal import terminator
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.index import ZERO
from pipeline_kernels._analysis.masks import as_size
from pipeline_kernels._analysis.terms import Term

_ARITHMETIC = ("arith.index_cast", "arith.extsi", "arith.trunci", *OPS_BY_NAME)
_LOGIC = {f"arith.{name}": op for name, op in FLAG_LOGIC.items()}


def branch_flag(condition: ir.Value) -> ir.Value:
    """The condition of an `scf.if`, in normal form."""
    size = _formula(Term(condition))
    word = build.extract(flag_word(condition), []) if size is None else size_value(size, "i32")
    return build.convert(word, "i1")


def flag_word(condition: ir.Value) -> ir.Value:
    return build.generate([], "i32", lambda _: build.convert(condition, "i32", signed=False))


def step_count(loop: ir.Operation) -> ir.Value:
    """The upper bound of an `scf.for` from 0 that takes as many steps as this one."""
    if (count := _steps(*(_formula(Term(bound)) for bound in list(loop.operands)[:3]))) is None:
        return build.to_index(build.extract(build.generate([], "i32", lambda _: _counted(loop)), []))
    if sizes.most(count) > MOST_COUNTED_STEPS:
        raise CompileError(
            f"{describe_location(loop.location)}: a loop of {sizes.most(count):,} steps "
            f"is past the limit of {MOST_COUNTED_STEPS:,}"
        )
    return size_value(count)


def count_of_while(loop: ir.Operation) -> Dim | None:
    """The steps of an `scf.while` that only counts up to a size, as JAX writes a scan. None for any other."""
    (test, body), (most, _) = blocks_of(loop), step_limit(loop)
    condition, *passed = terminator(test).operands
    comparison = Term(condition)
    if comparison.op is None or not (sides := comparison.match("arith.cmpi")):
        return None
    for position, counter in enumerate(test.arguments):
        if predicate_name(comparison.op) != "slt" or not _is(sides[0], counter) or counter not in passed:
            continue
        following = _only_element(terminator(body).operands[position]).match("arith.addi")
        if following and _is(following[0], body.arguments[passed.index(counter)]):
            start, stop, stride = map(
                _formula, (_only_element(loop.operands[position]), sides[1], following[1])
            )
            count = _steps(start, stop, stride)
            # Near the largest integer, the counter would wrap round.
            if stop is not None and stride is not None and sizes.most(stop + stride) <= LARGEST_SIZE:
                return count if count is not None and sizes.most(count) <= most else None
    return None


def _only_element(value: ir.Value) -> Term:
    return Term(value, (ZERO,) * len(shape_of(value)))


def _is(term: Term, value: ir.Value) -> bool:
    return size_of(value) == 1 and term.same_as(_only_element(value))


def _steps(start: Dim | None, stop: Dim | None, stride: Dim | None) -> Dim | None:
    if start is None or stop is None or stride is None or sizes.least(stride) < 1:
        return None
    return maximum((stop - start + stride - 1) // stride, 0)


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
        return comparison_flag(predicate[-2:], *operands) if is_signed else None
    if is_flag:
        return _LOGIC[term.name](*operands)
    return sizes.OPS[OPS_BY_NAME[term.name]](*operands) if term.name in OPS_BY_NAME else operands[0]
