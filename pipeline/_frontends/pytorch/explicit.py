"""Spells out what PyTorch leaves implicit, so that no lowering has to know it.

Afterwards every dimension counts from the front, and each op has its operands in the type it computes in.
"""

import operator
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from pipeline._frontends.aten import LOWERINGS
from pipeline._frontends.aten.call import DIMENSIONS
from pipeline._frontends.aten.promotion import (
    COMPARISONS,
    HALVES,
    PROMOTING,
    computing_type,
    keeps_factor_in_f32,
)
from pipeline._frontends.pytorch.nodes import (
    Builder,
    arguments_of,
    is_tensor,
    op_name,
    split_arguments,
    value_of,
)

# The arguments that take no part in promotion.
_SELECTORS = ("condition", "index", "indices", "alpha")


def count_dimensions_from_the_front(node: Node, _: Builder) -> None:
    arguments = arguments_of(node)
    if op_name(node) not in LOWERINGS or not (names := [name for name in DIMENSIONS if name in arguments]):
        return
    counted = node if op_name(node) in ("cat", "unsqueeze") else node.args[0]
    rank = max(value_of(counted).dim(), 1)
    for name in names:
        if (given := arguments[name]) is not None:
            arguments[name] = given % rank if isinstance(given, int) else [each % rank for each in given]
    node.args, node.kwargs = split_arguments(node.target, arguments)


def promote(node: Node, build: Builder) -> None:
    name, arguments = op_name(node), arguments_of(node)
    if name not in PROMOTING:
        return
    operands = [
        each.name
        for each in node.target._schema.arguments
        if each.name not in _SELECTORS and arguments[each.name] is not None and _is_operand(each)
    ]
    common = _common_type(node, [arguments[each] for each in operands])
    factor_rank = len(getattr(value_of(arguments.get("other")), "shape", ()))
    unrounded = "other" if keeps_factor_in_f32(name, _name_of(common), factor_rank) else None
    has_factor = bool(unrounded) or arguments.get("alpha", 1) != 1
    computed = getattr(torch, computing_type(name, _name_of(common), has_factor=has_factor))

    def converted(operand: Any, rounded: bool) -> Any:
        if isinstance(operand, list):
            return [converted(each, rounded) for each in operand]
        if is_tensor(operand):
            return build.cast(build.cast(operand, common) if rounded else operand, computed)
        return _rounded(operand, common) if rounded and isinstance(operand, int | float) else operand

    promoted = arguments | {
        each: converted(arguments[each], each not in (unrounded, "weight", "bias")) for each in operands
    }
    if promoted == arguments:
        return
    if "dtype" in promoted:
        promoted["dtype"] = computed
    args, kwargs = split_arguments(node.target, promoted)
    result = build(node.target, *args, **kwargs)
    for old in [node] if is_tensor(node) else list(node.users):
        new = result if old is node else build(operator.getitem, result, old.args[1])
        old.replace_all_uses_with(build.cast(new, value_of(old).dtype))


def _is_operand(argument: Any) -> bool:
    return any(kind in str(argument.type) for kind in ("Tensor", "number"))


def _common_type(node: Node, operands: list[Any]) -> torch.dtype:
    if op_name(node) in COMPARISONS:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return elementwise_dtypes(*value_of(operands), type_promotion_kind=kind)[1]
    if op_name(node) == "abs":
        return value_of(operands[0]).dtype
    return (value_of(node) if is_tensor(node) else value_of(node)[0]).dtype


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _rounded(number: float, dtype: torch.dtype) -> float:
    if _name_of(dtype) not in HALVES:
        return number
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.tensor(float(number)).to(dtype).item()
