"""The ways in which a graph can raise an error on its data, each as an `_assert_async` of a boolean."""

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from pipeline._frontends.pytorch.nodes import NodeBuilder, aten, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.numbers import ROUNDINGS, is_read, number_as_tensor, number_type
from pipeline._frontends.pytorch.symbols import expression, follows_from_inputs

_ON_NUMBERS = (
    "_assert_scalar",
    "_assert_tensor_metadata",
    "sym_constrain_range",
    "sym_constrain_range_for_size",
)


def is_number_assertion(node: Node) -> bool:
    return op_name(node) in _ON_NUMBERS


def linalg_message(name: str) -> str:
    problem = "not positive-definite" if "cholesky" in name else "singular"
    return f"{name.removeprefix('torch.')}: the matrix is {problem}"


def _cast_condition(node: Node, call: NodeBuilder) -> None:
    node.update_arg(0, call.cast(node.args[0], torch.bool))


def _check_factorization(node: Node, call: NodeBuilder) -> None:
    """Export wraps this op as an effect, which no decomposition reaches."""
    _, op, *arguments = node.args
    if op is aten._linalg_check_errors.default:
        info, name = arguments
        call.require(call(aten.all.default, call(aten.eq.Scalar, info, 0)), linalg_message(name))


def _check_number(node: Node, call: NodeBuilder) -> None:
    """Export restates each `sym_constrain_range` as these. One on the inputs' sizes is a guard."""
    if is_read(node.args[0]) and not _always_holds(node.args[0]):
        # Once PyTorch knows a number's value, only its message has the condition.
        stated = re.search(r"for expression (.*) on node", node.args[1])
        condition = stated[1] if stated else expression(value_of(node.args[0]))
        holds = number_as_tensor(node.args[0], torch.bool, call)
        call.require(holds, f"an assertion on the data failed: {condition}")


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
    # `TracedSizes` checks the bound of a symbol too.
    is_symbol = expression(value_of(size)).is_Symbol
    return is_symbol and any(statically_known_true(count <= bound) for count in counts)


def _check_divisor(node: Node, call: NodeBuilder) -> None:
    """Python raises for a divisor of zero, where a division of tensors gives an infinity or NaN."""
    divisor = node.args[1]
    if number_type(node) == torch.float64 and not follows_from_inputs(value_of(divisor)):
        call.require(number_as_tensor(divisor, torch.bool, call), "a number is divided by zero")


def _check_root(node: Node, call: NodeBuilder) -> None:
    if not follows_from_inputs(value_of(node)):
        is_negative = call(aten.lt.Scalar, number_as_tensor(node.args[0], torch.float64, call), 0)
        call.require(call(aten.logical_not.default, is_negative), "a negative number has no square root")


def _check_rounding(node: Node, call: NodeBuilder) -> None:
    if is_read(node):
        size = call(aten.abs.default, number_as_tensor(node.args[0], torch.float64, call))
        call.require(call(aten.lt.Scalar, size, 2.0**63), "a number does not fit an integer")


def _check_fill(node: Node, call: NodeBuilder) -> None:
    """A number must fit the integers that it fills. An unsigned type wraps a negative one of its own size."""
    number, dtype = node.args[1], value_of(node).dtype
    is_narrow = not (dtype.is_floating_point or dtype.is_complex or dtype in (torch.bool, torch.int64))
    if is_narrow and not follows_from_inputs(value_of(number)):
        limits = torch.iinfo(dtype)
        wide = number_as_tensor(number, number_type(number), call)
        clamped = call(aten.clamp.default, wide, limits.min or -limits.max, limits.max)
        call.require(call(aten.eq.Tensor, wide, clamped), f"a number does not fit {dtype}")


ASSERTING: dict[Any, Callable[[Node, NodeBuilder], None]] = {
    **dict.fromkeys((operator.truediv, operator.floordiv, operator.mod), _check_divisor),
    **dict.fromkeys(ROUNDINGS, _check_rounding),
    aten._assert_async.msg: _cast_condition,
    aten._assert_scalar.default: _check_number,
    aten.full.default: _check_fill,
    torch._sym_sqrt: _check_root,
    torch.ops.higher_order.with_effects: _check_factorization,
}
