"""Gathers and scatters. An index that is out of range is an error after the run."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.pointwise import as_tensor
from pipeline._tensor_ops.arithmetic import cast, compare, maximum, where, widened
from pipeline._tensor_ops.gather import gather_elements, indexed
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast
from pipeline._tensor_ops.reductions import identity_of
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.scalar_functions import floored_quotient
from pipeline._tensor_ops.scatter import put, put_along
from pipeline._tensor_ops.selection import coordinates_of, put_under_mask, true_positions, under_mask
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError

_COMBINERS = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}


def _indices_by_axis(call: Call) -> dict[int, Tensor]:
    """A mask stands for as many axes as it has. Bytes are a mask too."""
    found, axis = {}, 0
    for index in call["indices"]:
        if index is not None:
            found[axis] = cast(index, np.bool_) if index.dtype == np.uint8 else index
        axis += found[axis].rank if axis in found and _is_mask(found[axis]) else 1
    return found


def _is_mask(index: Tensor) -> bool:
    return index.dtype == np.bool_


def _as_coordinates(indices: dict[int, Tensor], name: str) -> dict[int, Tensor]:
    """Beside other indices, a mask is the coordinates of its true elements."""
    found: dict[int, Tensor] = {}
    for axis, index in indices.items():
        columns = coordinates_of(true_positions(index, name), index.shape) if _is_mask(index) else [index]
        if not columns:
            raise CompileError("a mask of rank zero must be the only index")
        found |= enumerate(columns, axis)
    return found


def _index(call: Call) -> Tensor:
    (axis, first), *others = (indices := _indices_by_axis(call)).items()
    if _is_mask(first) and not others:
        return under_mask(call[0], axis, first, call.size_name)
    return indexed(call[0], _as_coordinates(indices, call.size_name))


def _scatter(call: Call) -> Tensor:
    x, index, axis = call[0], call["index"], call["dim"]
    source = call.get("src") or broadcast(as_tensor(call["value"], x.dtype), index.shape)
    if call.name == "scatter" and "reduce" not in call.arguments:
        return put_along(x, index, source, axis, "none")
    x, reduce, includes_self = widened(x), call.get("reduce", "sum"), call.get("include_self", True)
    combine = _COMBINERS[reduce]
    combine = {"add": "max", "mul": "min"}.get(combine, combine) if x.dtype == np.bool_ else combine
    if includes_self and reduce != "mean":
        return put_along(x, index, widened(source), axis, combine)
    ones = full(index.shape, 1, np.int32)
    counts = put_along(full(x.shape, includes_self, np.int32), index, ones, axis, "add")
    if not includes_self:
        x = where(compare("eq", counts, 0), x, identity_of(combine, x.dtype))
    totals = put_along(x, index, widened(source), axis, combine)
    if reduce != "mean":
        return totals
    real = x.dtype if is_floating(x.dtype) else np.promote_types(x.dtype, np.int32)
    quotient = Scalar.__truediv__ if is_floating(real) else floored_quotient
    return elementwise(quotient, cast(totals, real), cast(maximum(counts, 1), real))


def _index_put(call: Call) -> Tensor:
    x, indices = call[0], _indices_by_axis(call)
    combine = ("max" if x.dtype == np.bool_ else "add") if call["accumulate"] else "none"
    (axis, first), *others = indices.items()
    if _is_mask(first) and not others:
        return put_under_mask(x, axis, first, call["values"], combine)
    return put(x, _as_coordinates(indices, call.size_name), call["values"], combine)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter),
    "embedding": lambda call: indexed(call["weight"], {0: call["indices"]}, from_back=False),
    "gather": lambda call: gather_elements(call[0], call["index"], call["dim"], from_back=False),
    "index": _index,
    "index_put": _index_put,
    "index_select": lambda call: indexed(call[0], {call["dim"]: call["index"]}, from_back=False),
}
