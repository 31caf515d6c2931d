"""Hands a call to the lowerings of PyTorch programs, with dimensions and type promotion made explicit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from pipeline._frontends.aten import LOWERINGS
from pipeline._frontends.aten.call import DIMENSIONS, Call
from pipeline._frontends.aten.pointwise import converted
from pipeline._frontends.aten.promotion import (
    COMPARISONS,
    HALVES,
    PROMOTING,
    computing_type,
    keeps_factor_in_f32,
)
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir.dtypes import DType

_PROMOTED = ("self", "other", "exponent", "min", "max", "src", "tensors", "values")


def run(call: Call, name: str | None = None, /, **arguments: Any) -> Any:
    """The call's result, or with a name, that of another op whose result is to have the same type."""
    if name:
        call = from_the_front(replace(call, name=name, arguments=arguments))
    results: Any = LOWERINGS[call.name](_promoted(call).without_scalars())
    if isinstance(results, Tensor):
        return converted(results, call.dtype)
    return results and [converted(results[0], call.dtype), *results[1:]]


def from_the_front(call: Call) -> Call:
    """With no dimension that counts from the back."""
    names = [name for name in (*DIMENSIONS, "dim0", "start_dim", "end_dim") if call.get(name) is not None]
    if not names:
        return call
    rank = max(part.rank for part in call[0]) if call.name == "cat" else call[0].rank
    rank = max(rank + (call.name == "unsqueeze"), 1)

    def counted(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(counted, given))
        if not -rank <= given < rank:
            raise ModelError(f"the dimension {given} is out of range")
        return given % rank

    return replace(call, arguments=call.arguments | {name: counted(call[name]) for name in names})


def _promoted(call: Call) -> Call:
    if call.name not in PROMOTING:
        return call
    operands = {name: call[name] for name in _PROMOTED if call.get(name) is not None}
    common = _result_type(list(operands.values())) if call.name in COMPARISONS else call.dtype
    keeps_factor = keeps_factor_in_f32(call.name, common.name, getattr(call.get("other"), "rank", 0))
    has_factor = keeps_factor or call.get("alpha", 1) != 1
    computed = np.dtype(computing_type(call.name, common.name, has_factor=has_factor))

    def promoted(operand: Any, rounded: bool) -> Any:
        if isinstance(operand, list):
            return [promoted(part, rounded) for part in operand]
        if isinstance(operand, Tensor):
            return cast(converted(operand, common) if rounded else operand, computed)
        is_rounded = rounded and common.name in HALVES and isinstance(operand, int | float)
        return float(np.asarray(float(operand)).astype(common)) if is_rounded else operand

    changed = {name: promoted(x, not (keeps_factor and name == "other")) for name, x in operands.items()}
    dtype = call.dtype if call.name in COMPARISONS else computed
    return replace(call, arguments=call.arguments | changed, dtype=dtype)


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
