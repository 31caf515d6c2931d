"""Gathers and scatters. An index that is out of range is an error after the run."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.gather import gather_elements, indexed
from pipeline._tensor_ops.scatter import put, put_along, put_under_mask
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError

_COMBINERS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _indices_by_axis(call: Call) -> dict[int, Tensor]:
    return {axis: index for axis, index in enumerate(call["indices"]) if index is not None}


def _scatter(call: Call) -> Tensor:
    combine = "none" if call.name == "scatter" else _COMBINERS[call.get("reduce", "sum")]
    return put_along(call[0], call["index"], call["src"], call["dim"], combine)


def _index_put(call: Call) -> Tensor:
    x, indices = call[0], _indices_by_axis(call)
    combine = ("max" if x.dtype == np.bool_ else "add") if call["accumulate"] else "none"
    if not any(index.dtype in (np.bool_, np.uint8) for index in indices.values()):
        return put(x, indices, call["values"], combine)
    (axis, mask), *others = indices.items()
    if others or mask.dtype != np.bool_:
        raise CompileError("a mask must be boolean, and the only index")
    return put_under_mask(x, axis, mask, call["values"], combine)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter),
    "embedding": lambda call: indexed(call["weight"], {0: call["indices"]}, from_back=False),
    "gather": lambda call: gather_elements(call[0], call["index"], call["dim"], from_back=False),
    "index": lambda call: indexed(call[0], _indices_by_axis(call)),
    "index_put": _index_put,
    "index_select": lambda call: indexed(call[0], {call["dim"]: call["index"]}, from_back=False),
}
