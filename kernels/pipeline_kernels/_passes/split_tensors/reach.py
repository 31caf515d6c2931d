"""The positions that a `tensor.extract` may read along an axis, as far as its arithmetic shows."""

from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_kernels._analysis.index import Index, Point, variable
from pipeline_kernels._analysis.masks import as_index, as_size, bound_in, limits_in
from pipeline_kernels._analysis.terms import Term

_EXTREMES = {"arith.minsi": min, "arith.minui": min, "arith.maxsi": max, "arith.maxui": max}


def index_of(position: ir.Value, loops: Point) -> Index | None:
    """An index whose range holds every value that counts. None if that depends on the data.

    A mask sends padding to element 0, whatever that holds: one for the op's loops, and under it one for the
    table's own size.
    """
    term = Term(position, loops)
    choice = _or_zero(term)
    if choice and limits_in(choice[0]) and not _bounds_itself(choice):
        term = choice[1]
    return as_index(term, _under_mask)


def _or_zero(term: Term) -> list[Term]:
    choice = term.match("arith.select")
    return choice if choice and choice[2].constant == 0 else []


def _bounds_itself(choice: list[Term]) -> bool:
    return (found := bound_in(choice[0])) is not None and found[0].same_as(choice[1])


def _under_mask(term: Term) -> Index | None:
    choice = _or_zero(term)
    return as_index(choice[1], _bounded) if choice and _bounds_itself(choice) else _bounded(term)


def _bounded(term: Term) -> Index | None:
    if (size := as_size(term)) is not None:
        return _between(term, *sizes.span(size))
    value = term.value
    if isinstance(value, ir.BlockArgument) and not value.arg_number and value.owner.owner.name == "scf.for":
        start, stop = (index_of(bound, term.point) for bound in list(value.owner.owner.operands)[:2])
        return start and stop and _between(term, start.low, stop.high - 1)
    if not (operands := term.match("arith.subi", *_EXTREMES)):
        return None
    left, right = (as_index(operand, _bounded) for operand in operands)
    if left is None or right is None or (term.name.endswith("ui") and min(left.low, right.low) < 0):
        return None
    if pick := _EXTREMES.get(term.name):
        return _between(term, pick(left.low, right.low), pick(left.high, right.high))
    return left - right


def _between(term: Term, low: int, high: int) -> Index:
    return variable(f"bounded{hash(term)}", high - low + 1) + low
