"""Gathers and scatters. An index that is out of range is an error after the run."""

import functools

import numpy as np

from pipeline._frontends.emit.indexing import combiner, tabulate
from pipeline._frontends.emit.loops import elementwise, generic
from pipeline._frontends.emit.movement import from_front, reshape, sliced, stack
from pipeline._frontends.emit.scalar import Scalar
from pipeline._frontends.emit.tensor import Tensor, broadcast_shapes
from pipeline._frontends.pytorch.ops.call import Call, Lowering
from pipeline._frontends.scatter import accumulate_along, overwrite
from pipeline_errors import CompileError
from pipeline_ir.build import broadcast_indexing

_COMBINERS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _read(x: Tensor, indices: dict[int, Tensor], from_back: bool = False) -> Tensor:
    """As in numpy, the indices' dimensions replace the indexed ones if these are adjacent, else lead."""
    if not x.size:
        raise CompileError("it gathers from an empty tensor")
    batch, axes = broadcast_shapes(*(each.shape for each in indices.values())), list(indices)
    rest = [axis for axis in range(x.rank) if axis not in indices]
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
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


def _index(call: Call) -> Tensor:
    indices = {axis: each for axis, each in enumerate(call["indices"]) if each is not None}
    return _read(call[0], indices, from_back=True)


def _gather(call: Call) -> Tensor:
    x, axis = call[0], call["dim"]

    def element(index: Scalar) -> Scalar:
        return x.at(
            *(index.to_index() if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank))
        )

    return elementwise(element, call["index"], dtype=x.dtype)


def _scatter(call: Call) -> Tensor:
    x, index, axis = call[0], call["index"], call["dim"]
    if not index.size:
        return x

    def coordinate(along: int, *at: Scalar) -> Scalar:
        return at[along].to(index.dtype)

    grid = [
        index if along == axis else tabulate(index.shape, index.dtype, functools.partial(coordinate, along))
        for along in range(x.rank)
    ]
    updates = sliced(call["src"], {along: slice(size) for along, size in enumerate(index.shape)})
    places, updates = reshape(stack(grid, -1), (-1, x.rank)), reshape(updates, (-1,))
    return Tensor(overwrite(x.value, places.value, updates.value, range(x.rank)), x.dtype)


def _accumulate(call: Call) -> Tensor:
    x, combine = call[0], combiner(_COMBINERS[call.get("reduce", "sum")], call[0])
    return Tensor(
        accumulate_along(x.value, call["index"].value, call["src"].value, call["dim"], combine), x.dtype
    )


def _index_put(call: Call) -> Tensor | None:
    """Programs in the torch dialect have this op too, so that is where it is lowered."""
    is_idle = any(each is not None and not each.size and each.dtype != np.bool_ for each in call["indices"])
    return call[0] if is_idle else None


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("scatter_add", "scatter_reduce"), _accumulate),
    "embedding": lambda call: _read(call["weight"], {0: call["indices"]}),
    "gather": _gather,
    "index": _index,
    "index_put": _index_put,
    "index_select": lambda call: _read(call[0], {call["dim"]: call["index"]}),
    "scatter": _scatter,
}
