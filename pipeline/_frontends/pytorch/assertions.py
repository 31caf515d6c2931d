"""The ways in which a graph can raise an error on its data, each as an `_assert_async` of a boolean."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from pipeline._frontends.pytorch.nodes import Builder, aten, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.symbols import SYMBOLIC, expression, follows_from_inputs

_ON_NUMBERS = (
    "_assert_scalar",
    "_assert_tensor_metadata",
    "sym_constrain_range",
    "sym_constrain_range_for_size",
)
_COMPARISONS = {getattr(operator, x): getattr(aten, x).Tensor for x in ("eq", "ne", "lt", "le", "gt", "ge")}
_LOGIC = {
    operator.and_: aten.logical_and.default,
    operator.or_: aten.logical_or.default,
    torch.sym_not: aten.logical_not.default,
}


def is_number_assertion(node: Node) -> bool:
    return op_name(node) in _ON_NUMBERS


def linalg_message(name: str) -> str:
    problem = "not positive-definite" if "cholesky" in name else "singular"
    return f"{name.removeprefix('torch.')}: the matrix is {problem}"


def _cast_condition(node: Node, call: Builder) -> None:
    node.update_arg(0, call.cast(node.args[0], torch.bool))


def _check_factorization(node: Node, call: Builder) -> None:
    """Export wraps this op as an effect, which no decomposition reaches."""
    _, op, *arguments = node.args
    if op is aten._linalg_check_errors.default:
        info, name = arguments
        call(
            aten._assert_async.msg,
            call(aten.all.default, call(aten.eq.Scalar, info, 0)),
            linalg_message(name),
        )


def _check_number(node: Node, call: Builder) -> None:
    """Export restates each `sym_constrain_range` as these. One on the inputs' sizes is a guard."""
    if not follows_from_inputs(condition := value_of(node.args[0])) and not _always_holds(node.args[0]):
        message = f"an assertion on the data failed: {expression(condition)}"
        call(aten._assert_async.msg, _as_tensor(node.args[0], torch.bool, call), message)


def _always_holds(condition: Node) -> bool:
    """Export bounds the size of a selection, such as `x[mask]`. That must not keep an unused one alive.

    It also bounds a view's offset in memory, which no longer has a meaning.
    """
    if condition.target not in (operator.ge, operator.le):
        return False
    size, bound = condition.args
    if getattr(size, "target", None) is aten.sym_storage_offset.default:
        return True
    if getattr(size, "target", None) is not aten.sym_size.int or isinstance(bound, Node):
        return False
    counts = [value_of(source).numel() for source in size.args[0].all_input_nodes if is_tensor(source)]
    if condition.target is operator.ge:
        return bool(bound <= 0)
    return any(statically_known_true(count <= bound) for count in counts)


def _check_divisor(node: Node, call: Builder) -> None:
    """Python raises for a divisor of zero, where a division of tensors gives an infinity or NaN."""
    divisor = node.args[1]
    if _is_float(node) and not follows_from_inputs(value_of(divisor)):
        call(aten._assert_async.msg, _as_tensor(divisor, torch.bool, call), "a number is divided by zero")


def _check_root(node: Node, call: Builder) -> None:
    if not follows_from_inputs(value_of(node)):
        is_negative = call(aten.lt.Scalar, _as_tensor(node.args[0], torch.float64, call), 0)
        call(
            aten._assert_async.msg,
            call(aten.logical_not.default, is_negative),
            "a negative number has no square root",
        )


def _check_fill(node: Node, call: Builder) -> None:
    """A number must fit the integers that it fills. An unsigned type wraps a negative one of its own size."""
    number, dtype = node.args[1], value_of(node).dtype
    is_narrow = not (dtype.is_floating_point or dtype.is_complex or dtype in (torch.bool, torch.int64))
    if is_narrow and not follows_from_inputs(value_of(number)):
        limits = torch.iinfo(dtype)
        wide = _as_tensor(number, torch.float64 if _is_float(number) else torch.int64, call)
        fits = call(
            aten.eq.Tensor, wide, call(aten.clamp.default, wide, limits.min or -limits.max, limits.max)
        )
        call(aten._assert_async.msg, fits, f"a number does not fit {dtype}")


def _as_tensor(number: Any, dtype: torch.dtype, call: Builder) -> Node:
    """Of rank zero."""
    target = number.target if isinstance(number, Node) and isinstance(value_of(number), SYMBOLIC) else None
    if target in _COMPARISONS:
        common = torch.float64 if any(map(_is_float, number.args)) else torch.int64
        tensor = call(_COMPARISONS[target], *(_as_tensor(side, common, call) for side in number.args))
    elif target in _LOGIC and isinstance(value_of(number), torch.SymBool):
        tensor = call(_LOGIC[target], *(_as_tensor(side, torch.bool, call) for side in number.args))
    elif target is torch.sym_ite:
        operands = zip(number.args, (torch.bool, dtype, dtype), strict=True)
        tensor = call(aten.where.self, *(_as_tensor(*operand, call) for operand in operands))
    elif target is aten._local_scalar_dense.default:
        tensor = call(aten.view.default, number.args[0], [])
    else:
        known = number if target else value_of(number)
        tensor = call(aten.full.default, [], known, dtype=torch.float64 if _is_float(number) else torch.int64)
    return call.cast(tensor, dtype)


def _is_float(number: Any) -> bool:
    return isinstance(value_of(number), float | torch.SymFloat)


ASSERTING: dict[Any, Callable[[Node, Builder], None]] = {
    **dict.fromkeys((operator.truediv, operator.floordiv, operator.mod), _check_divisor),
    aten._assert_async.msg: _cast_condition,
    aten._assert_scalar.default: _check_number,
    aten.full.default: _check_fill,
    torch._sym_sqrt: _check_root,
    torch.ops.higher_order.with_effects: _check_factorization,
}
