"""Gathers and scatters. An index that is out of range is an error after the run."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import from_front
from pipeline._tensor_ops.puts import put, put_along, put_under_mask
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes
from pipeline_errors import CompileError
from pipeline_ir.build import broadcast_indexing

_COMBINERS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _read(x: Tensor, indices: dict[int, Tensor], from_back: bool = False) -> Tensor:
    if x.size == 0:
        raise CompileError("it gathers from an empty tensor")
    batch, axes = broadcast_shapes(*(each.shape for each in indices.values())), list(indices)
    rest = [axis for axis in range(x.rank) if axis not in indices]
    place = _place_of_batch(axes)
    shape = [x.shape[axis] for axis in rest]
    shape[place:place] = batch
    loops = range(place, place + len(batch))

    def element(*given: Scalar) -> Scalar:
        others = (Scalar.loop_index(loop) for loop in range(len(shape)) if loop not in loops)
        at = dict(zip(rest, others, strict=True))
        for axis, index in zip(axes, given, strict=True):
            at[axis] = (from_front(index, x.shape[axis]) if from_back else index).to_index()
        return x.at(*(at[axis] for axis in range(x.rank)))

    accesses = [(each, broadcast_indexing(each.shape, batch, loops)) for each in indices.values()]
    return generic(element, accesses, shape, x.dtype)


def _indices_by_axis(call: Call) -> dict[int, Tensor]:
    return {axis: index for axis, index in enumerate(call["indices"]) if index is not None}


def _gather(call: Call) -> Tensor:
    x, axis = call[0], call["dim"]

    def element(index: Scalar) -> Scalar:
        return x.at(
            *(index.to_index() if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank))
        )

    return elementwise(element, call["index"], dtype=x.dtype)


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


def _place_of_batch(axes: list[int]) -> int:
    """As in numpy, the indices' dimensions replace the indexed ones if these are adjacent, else lead."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter),
    "embedding": lambda call: _read(call["weight"], {0: call["indices"]}),
    "gather": _gather,
    "index": lambda call: _read(call[0], _indices_by_axis(call), from_back=True),
    "index_put": _index_put,
    "index_select": lambda call: _read(call[0], {call["dim"]: call["index"]}),
}
