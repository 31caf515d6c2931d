"""op(x)  →  op(x) {pipeline.moves}, after which the rewrites see through it."""

from collections.abc import Callable, Mapping

from torch_mlir import ir

from dialect_passes._moves.declared import check_axes, obstacle
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_errors import UsageError
from pipeline_ir.attributes import MOVES

Axes = Mapping[int, int]


def only_moves(
    name: str, axes: Axes | Callable[[ir.Operation], Axes | Declined] | None = None
) -> Pattern[Axes]:
    """A pattern that declares that each element of an op's result is a copy of one of its first operand.

    The op must then also work on integers. `axes` maps each axis whose indices it keeps to where that is in
    the result, and lets scales along those axes cross. It may be a function of the op, which may decline.
    """

    def match(op: ir.Operation) -> Axes | Declined | None:
        if MOVES.is_on(op):
            return None
        if reason := obstacle(op):
            return Declined(reason)
        given = axes(op) if callable(axes) else axes or {}
        if isinstance(given, Declined):
            return given
        if not isinstance(given, Mapping) or any(type(x) is not int for pair in given.items() for x in pair):
            raise UsageError(f"the axes of {name} must be a dict of ints, such as {{0: 1}}, not {given!r}")
        return {_axis(axis, op.operands[0]): _axis(to, op.result) for axis, to in given.items()}

    return Pattern("only-moves", (name,), match, _mark, "it only moves elements")


def _axis(number: int, tensor: ir.Value) -> int:
    if not -tensor.type.rank <= number < tensor.type.rank:
        raise UsageError(f"only_moves names the axis {number}, which a {tensor.type} does not have")
    return number % tensor.type.rank


def _mark(op: ir.Operation, axes: Axes) -> Replacement:
    MOVES.set(op, tuple(axes.items()))
    check_axes(op)
    return {}
