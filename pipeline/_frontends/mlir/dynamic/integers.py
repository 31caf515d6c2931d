"""Reading the IR's integer arithmetic on sizes as `Size`s. A boolean is a size that is 0 or 1."""

import operator
from collections.abc import Callable

from torch_mlir import ir

from pipeline._frontends.mlir.dynamic.values import Values
from pipeline._tensor_ops.conditions import agree, require_zero
from pipeline_ir.affine import evaluate_map
from pipeline_ir.predicates import predicate_name
from pipeline_ir.sizes import Dim, least, maximum, minimum
from pipeline_ir.sizes.sets import FLAG_LOGIC, comparison_flag
from pipeline_ir.traversal import producer

_ANY_SIGN: dict[str, Callable[..., Dim]] = {
    "extsi": lambda x: x,
    "index_cast": lambda x: x,
    "addi": operator.add,
    "ceildivsi": lambda x, y: -(-x // y),
    "floordivsi": operator.floordiv,
    "maxsi": maximum,
    "minsi": minimum,
    "muli": operator.mul,
    "subi": operator.sub,
}
# These agree with Python's only where no operand is negative.
_NOT_NEGATIVE: dict[str, Callable[..., Dim]] = {
    **dict.fromkeys(("divsi", "divui"), operator.floordiv),
    **dict.fromkeys(("remsi", "remui"), operator.mod),
    "extui": lambda x: x,
    "index_castui": lambda x: x,
    "ceildivui": lambda x, y: -(-x // y),
    "maxui": maximum,
    "minui": minimum,
}


def as_size(op: ir.Operation, values: Values) -> Dim | None:
    """The op's result. None if it depends on the data, or is not a formula that a `Size` can be."""
    type_, name = str(op.results[0].type), op.name.partition(".")[2]
    if type_ not in ("index", "i64", "i1") or not all(map(values.is_size, op.operands)):
        return None
    operands = list(map(values.size, op.operands))
    is_unsigned = all(least(operand) >= 0 for operand in operands)
    if op.name == "arith.constant":
        return int(op.attributes["value"].value)
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        results = evaluate_map(op.attributes["map"].value, operands)
        return maximum(*results) if name == "max" else minimum(*results)
    if op.name == "arith.cmpi":
        predicate = predicate_name(op)
        return comparison_flag(predicate[-2:], *operands) if is_unsigned or predicate[0] != "u" else None
    if op.name == "arith.select":
        return _select(op, values)
    if "div" in name or "rem" in name:
        return (_ANY_SIGN | _NOT_NEGATIVE)[name](*operands) if is_unsigned and least(operands[1]) else None
    table = FLAG_LOGIC if type_ == "i1" else _ANY_SIGN | _NOT_NEGATIVE if is_unsigned else _ANY_SIGN
    is_known = name in table and not (name == "extsi" and str(op.operands[0].type) == "i1")
    return table[name](*operands) if is_known else None


def require(assertion: ir.Operation, values: Values) -> None:
    """A `cf.assert` on sizes becomes a condition of the entry point."""
    comparison = producer(assertion.operands[0], "arith.cmpi")
    if comparison and predicate_name(comparison) == "eq":
        agree(*map(values.size, comparison.operands))
    else:
        require_zero(1 - values.size(assertion.operands[0]), assertion.attributes["msg"].value)


def _select(op: ir.Operation, values: Values) -> Dim:
    """`select(a < b, a, b)` is `min(a, b)`, which has a tighter range than the general formula."""
    flag, chosen, other = map(values.size, op.operands)
    comparison = producer(op.operands[0], "arith.cmpi")
    if comparison and {*map(values.size, comparison.operands)} == {chosen, other}:
        relation, is_first = predicate_name(comparison)[-2:], values.size(comparison.operands[0]) == chosen
        if relation in ("eq", "ne"):
            return other if relation == "eq" else chosen
        return (minimum if (relation[0] == "l") == is_first else maximum)(chosen, other)
    return other + flag * (chosen - other)
