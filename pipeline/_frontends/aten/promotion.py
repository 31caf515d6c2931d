"""Type promotion: the operands of a call, converted to the type in which PyTorch computes it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from pipeline._frontends.aten import pointwise
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.complex_numbers import has_complex_numbers
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.dtypes import DType

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "signbit")
_JOINS = ("cat", "copy", "index_put", "select_scatter", "slice_scatter")
_SUMS = (
    *("sum", "prod", "mean", "cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
)
# The ops whose operands are brought to one type first, and the names of those operands.
PROMOTING = frozenset((*pointwise.LOWERINGS, *_JOINS, *_SUMS))
_OPERANDS = ("self", "other", "exponent", "min", "max", "src", "tensors", "values")

_HALVES, _QUARTERS = ("float16", "bfloat16"), ("float8_e4m3fn", "float8_e5m2")
# PyTorch computes these on 16-bit floats as they are. Any other op computes in f32, and rounds once.
_IN_HALF = (
    *(*COMPARISONS, *_JOINS, "add", "sub", "mul", "div", "fmod", "remainder"),
    *("neg", "abs", "relu", "where", "clamp", "maximum", "minimum"),
)
# On booleans, these ask whether the result for integers is other than zero.
_COUNTING = ("add", "mul", "pow", "sum", "prod", "cumsum", "cumprod")


def promoted(call: Call, common: DType | None) -> Call:
    """`common` is `torch.result_type` of the operands, if the caller knows it."""
    if call.name not in PROMOTING or has_complex_numbers(call):
        return call
    operands = {name: call[name] for name in _OPERANDS if call.get(name) is not None}
    if common is None:
        common = _result_type(list(operands.values())) if call.name in COMPARISONS else call.dtype
    is_half = common.name in _HALVES
    # A number that multiplies or divides 16-bit floats is not rounded to their type first.
    keeps_factor = is_half and call.name in ("mul", "div") and not getattr(call["other"], "rank", 0)
    has_factor = keeps_factor or call.get("alpha", 1) != 1
    computed = np.dtype(computing_type(call.name, common.name, has_factor=has_factor))

    def convert(operand: Any, rounded: bool) -> Any:
        if isinstance(operand, list):
            return [convert(part, rounded) for part in operand]
        if isinstance(operand, Tensor):
            return cast(pointwise.converted(operand, common) if rounded else operand, computed)
        is_rounded = rounded and is_half and isinstance(operand, int | float)
        return float(np.float32(operand).astype(common)) if is_rounded else operand

    changed = {name: convert(x, not (keeps_factor and name == "other")) for name, x in operands.items()}
    dtype = call.dtype if call.name in COMPARISONS else computed
    return replace(call, arguments=call.arguments | changed, dtype=dtype)


def computing_type(op: str, common: str, *, has_factor: bool = False) -> str:
    """By name, which numpy and PyTorch agree on. A factor is an `alpha` other than 1, or one kept in f32."""
    if (common in _HALVES and (has_factor or op not in _IN_HALF)) or (common in _QUARTERS and op == "mul"):
        return "float32"
    return "int32" if common == "bool" and op in _COUNTING else common


def _result_type(operands: list[Any]) -> DType:
    """`torch.result_type`: a tensor of rank zero, and then a number, counts only if of a higher kind."""
    return reduce(lambda first, later: later if _kind(later) > _kind(first) else first, _tiers(operands))


def _tiers(operands: list[Any]) -> Iterator[DType]:
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    for tier in ([x.dtype for x in tensors if x.rank], [x.dtype for x in tensors if not x.rank]):
        if tier:
            yield reduce(_wider, tier)
    for number in (operand for operand in operands if not isinstance(operand, Tensor)):
        yield np.dtype({bool: np.bool_, float: np.float32}.get(type(number), np.int64))


def _kind(dtype: DType) -> int:
    return 2 if is_floating(dtype) else int(dtype != np.bool_)


def _wider(first: DType, second: DType) -> DType:
    if _kind(first) != _kind(second):
        return max(first, second, key=_kind)
    if first == second or not is_floating(first):
        return np.promote_types(first, second)
    return max(np.dtype(np.float32), first, second, key=lambda dtype: dtype.itemsize)
