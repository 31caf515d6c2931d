"""Spells out what PyTorch leaves implicit, so that no lowering has to know it.

Afterwards every dimension counts from the front, and each op has its operands in the type it computes in.
"""

import operator
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from pipeline._frontends.pytorch.nodes import (
    Builder,
    arguments_of,
    is_tensor,
    op_name,
    split_arguments,
    value_of,
)
from pipeline._frontends.pytorch.ops import LOWERINGS, POINTWISE

_HALVES = (torch.float16, torch.bfloat16)
_QUARTERS = (torch.float8_e4m3fn, torch.float8_e5m2)
_DIMENSIONS = ("dim", "dims", "dim1", "dim2", "dimension")
# The arguments that take no part in promotion.
_SELECTORS = ("condition", "index", "indices", "alpha")

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "signbit")
_JOINS = ("cat", "copy", "index_put", "scatter", "select_scatter", "slice_scatter")
_SUMS = (
    *("sum", "prod", "mean", "cumsum", "cumprod", "logcumsumexp", "scatter_add", "scatter_reduce"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("_softmax", "native_layer_norm", "cummax", "cummin"),
)
# PyTorch computes these on 16-bit floats as they are. Any other op computes in f32, and rounds once.
_IN_HALF = (
    *(*_COMPARISONS, *_JOINS, "add", "sub", "mul", "div", "fmod", "remainder"),
    *("neg", "abs", "relu", "where", "clamp", "maximum", "minimum"),
)
# On booleans, these ask whether the result for integers is other than zero.
_COUNTING = ("add", "mul", "pow", "sum", "prod", "cumsum", "cumprod", "scatter_add", "scatter_reduce")


def count_dimensions_from_the_front(node: Node, _: Builder) -> None:
    arguments = arguments_of(node)
    if op_name(node) not in LOWERINGS or not (names := [name for name in _DIMENSIONS if name in arguments]):
        return
    counted = node if op_name(node) in ("cat", "unsqueeze") else node.args[0]
    rank = max(value_of(counted).dim(), 1)
    for name in names:
        if (given := arguments[name]) is not None:
            arguments[name] = given % rank if isinstance(given, int) else [each % rank for each in given]
    node.args, node.kwargs = split_arguments(node.target, arguments)


def promote(node: Node, build: Builder) -> None:
    name, arguments = op_name(node), arguments_of(node)
    if name not in (*POINTWISE, *_JOINS, *_SUMS):
        return
    operands = [
        each.name
        for each in node.target._schema.arguments
        if each.name not in _SELECTORS and arguments[each.name] is not None and _is_operand(each)
    ]
    common = _common_type(node, [arguments[each] for each in operands])
    unrounded = "other" if common in _HALVES and _takes_factor_in_f32(name, arguments) else None
    computed = common
    takes_steps = name not in _IN_HALF or unrounded or arguments.get("alpha", 1) != 1
    if (common in _HALVES and takes_steps) or (common in _QUARTERS and name == "mul"):
        computed = torch.float32
    elif common == torch.bool and name in _COUNTING:
        computed = torch.int32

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
    if op_name(node) in _COMPARISONS:
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return elementwise_dtypes(*value_of(operands), type_promotion_kind=kind)[1]
    if op_name(node) == "abs":
        return value_of(operands[0]).dtype
    return (value_of(node) if is_tensor(node) else value_of(node)[0]).dtype


def _takes_factor_in_f32(name: str, arguments: dict[str, Any]) -> bool:
    """A number that multiplies or divides 16-bit floats is not rounded to their type first."""
    return name in ("mul", "div") and not getattr(value_of(arguments["other"]), "shape", ())


def _rounded(number: float, dtype: torch.dtype) -> float:
    if dtype not in _HALVES:
        return number
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.tensor(float(number)).to(dtype).item()
