"""Python numbers that a program reads from tensors, as with `x.item()`. They stay on the device."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from pipeline._frontends.pytorch.nodes import NodeBuilder, aten, is_tensor, op_name, value_of
from pipeline._frontends.pytorch.symbols import follows_from_inputs

ROUNDINGS = {math.ceil: "ceil", math.floor: "floor", math.trunc: "trunc", torch.sym_int: "trunc"}
# Python's arithmetic on numbers that were read from tensors, as the ops that do the same.
NUMBER_OPS: dict[Any, tuple[str, dict[str, Any]]] = {
    **{getattr(operator, name): (name, {"alpha": 1}) for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    **{getattr(operator, name): (name, {}) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{function: (name, {}) for function, name in ROUNDINGS.items()},
    operator.and_: ("bitwise_and", {}),
    operator.floordiv: ("div", {"rounding_mode": "floor"}),
    operator.mod: ("remainder", {}),
    operator.or_: ("bitwise_or", {}),
    operator.truediv: ("div", {}),
    torch._sym_sqrt: ("sqrt", {}),
    torch.sym_float: ("_to_copy", {}),
    torch.sym_ite: ("where", {}),
    torch.sym_max: ("maximum", {}),
    torch.sym_min: ("minimum", {}),
    torch.sym_not: ("logical_not", {}),
}


def is_read(number: Any) -> bool:
    """Whether it depends on a tensor's elements, even if `torch._check` has told PyTorch its value."""
    if not isinstance(number, Node) or is_tensor(number):
        return False
    is_open = not follows_from_inputs(value_of(number))
    return is_open or op_name(number) == "_local_scalar_dense" or any(map(is_read, number.all_input_nodes))


def is_size(node: Node) -> bool:
    """Whether it is the size of a tensor, or an integer that follows from the inputs' sizes."""
    is_int = isinstance(value_of(node), torch.SymInt)
    return is_int and (op_name(node) in ("sym_size", "sym_numel") or not is_read(node))


def number_as_tensor(number: Any, dtype: torch.dtype, call: NodeBuilder) -> Node:
    """Adds the nodes that give it as a tensor of rank zero."""
    own = torch.bool if isinstance(value_of(number), bool | torch.SymBool) else number_type(number)
    return call.cast(call(aten.full.default, [], number, dtype=own), dtype)


def number_type(*numbers: Any) -> torch.dtype:
    """The type in which Python computes on them."""
    has_float = any(isinstance(value_of(number), float | torch.SymFloat) for number in numbers)
    return torch.float64 if has_float else torch.int64
