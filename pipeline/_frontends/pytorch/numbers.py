"""Python numbers that a program reads from tensors, as with `x.item()`. They stay on the device."""

import operator
from typing import Any

import torch
from torch.fx import Node

from pipeline._frontends.pytorch.nodes import NodeBuilder, aten, value_of
from pipeline._frontends.pytorch.symbols import SYMBOLIC

# Python's arithmetic on numbers that were read from tensors, as the ops that do the same.
NUMBER_OPS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{getattr(operator, name): (name, {"alpha": 1}) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    operator.floordiv: ("div", {"rounding_mode": "floor"}),
    operator.mod: ("remainder", {}),
    operator.truediv: ("div", {}),
    torch._sym_sqrt: ("sqrt", {}),
    torch.sym_float: ("_to_copy", {}),
    torch.sym_max: ("maximum", {}),
    torch.sym_min: ("minimum", {}),
}
_COMPARISONS = {
    getattr(operator, name): getattr(aten, name).Tensor for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_LOGIC = {
    operator.and_: aten.logical_and.default,
    operator.or_: aten.logical_or.default,
    torch.sym_not: aten.logical_not.default,
}


def number_as_tensor(number: Any, dtype: torch.dtype, call: NodeBuilder) -> Node:
    """Adds the nodes that give it as a tensor of rank zero."""
    target = number.target if isinstance(number, Node) and isinstance(value_of(number), SYMBOLIC) else None
    if target in _COMPARISONS:
        common = number_type(*number.args)
        tensor = call(_COMPARISONS[target], *(number_as_tensor(side, common, call) for side in number.args))
    elif target in _LOGIC and isinstance(value_of(number), torch.SymBool):
        tensor = call(_LOGIC[target], *(number_as_tensor(side, torch.bool, call) for side in number.args))
    elif target is torch.sym_ite:
        operands = zip(number.args, (torch.bool, dtype, dtype), strict=True)
        tensor = call(aten.where.self, *(number_as_tensor(*operand, call) for operand in operands))
    elif target in (aten._local_scalar_dense.default, aten.item.default):
        tensor = call(aten.view.default, number.args[0], [])
    else:
        known = number if target else value_of(number)
        tensor = call(aten.full.default, [], known, dtype=number_type(number))
    return call.cast(tensor, dtype)


def number_type(*numbers: Any) -> torch.dtype:
    """The type in which Python computes on them."""
    has_float = any(isinstance(value_of(number), float | torch.SymFloat) for number in numbers)
    return torch.float64 if has_float else torch.int64
