"""Gathers and scatters. An index that is out of range is an error after the run."""

import functools
import math

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import binary, where
from pipeline._tensor_ops.indexing import tabulate
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import broadcast, from_front, reshape, sliced, stack, transpose
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes
from pipeline._tensor_ops.updates import accumulated_along, scattered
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
    if index.size == 0:
        return x

    def coordinate(along: int, *at: Scalar) -> Scalar:
        return at[along].to(index.dtype)

    grid = [
        index if along == axis else tabulate(index.shape, index.dtype, functools.partial(coordinate, along))
        for along in range(x.rank)
    ]
    updates = sliced(call["src"], {along: slice(size) for along, size in enumerate(index.shape)})
    places, updates = reshape(stack(grid, -1), (-1, x.rank)), reshape(updates, (-1,))
    return scattered(x, places, updates, range(x.rank))


def _accumulate(call: Call) -> Tensor:
    return accumulated_along(
        call[0], call["index"], call["src"], call["dim"], _COMBINERS[call.get("reduce", "sum")]
    )


def _index_put(call: Call) -> Tensor | None:
    """Programs in the torch dialect have this op too, so that is where it is lowered for fixed sizes."""
    x, values = call[0], call["values"]
    given = {axis: each for axis, each in enumerate(call["indices"]) if each is not None}
    if any(each.size == 0 and each.dtype != np.bool_ for each in given.values()):
        return x
    if not any(each.is_ranged for each in (x, values, *given.values())):
        return None
    combine = ("max" if x.dtype == np.bool_ else "add") if call["accumulate"] else "none"
    if any(each.dtype in (np.bool_, np.uint8) for each in given.values()):
        return _put_under_mask(x, given, values, combine)
    batch, axes = broadcast_shapes(*(each.shape for each in given.values())), list(given)
    rest = [size for axis, size in enumerate(x.shape) if axis not in given]
    place, count = _place_of_batch(axes), len(batch)
    shape = (*rest[:place], *batch, *rest[place:])
    values = broadcast(reshape(values, values.shape[-len(shape) :] if shape else ()), shape)
    values = transpose(
        values, [*range(place, place + count), *range(place), *range(place + count, len(shape))]
    )
    columns = [
        elementwise(
            lambda at, axis=axis: from_front(at.to(np.int64), x.shape[axis]),
            each,
            dtype=np.int64,
            shape=batch,
        )
        for axis, each in given.items()
    ]
    places = reshape(stack(columns, -1), (math.prod(batch), len(axes)))
    return scattered(x, places, reshape(values, (math.prod(batch), *rest)), axes, combine)


def _put_under_mask(x: Tensor, given: dict[int, Tensor], values: Tensor, combine: str) -> Tensor:
    (axis, mask), *others = given.items()
    if others or mask.dtype != np.bool_ or values.size != 1:
        raise CompileError("with ranges, every place under a boolean mask must get the same number")
    mask, new = reshape(mask, (*mask.shape, *[1] * (x.rank - axis - mask.rank))), reshape(values, ())
    return where(mask, new if combine == "none" else binary(combine)(x, new), x)


def _place_of_batch(axes: list[int]) -> int:
    """As in numpy, the indices' dimensions replace the indexed ones if these are adjacent, else lead."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("scatter_add", "scatter_reduce"), _accumulate),
    "embedding": lambda call: _read(call["weight"], {0: call["indices"]}),
    "gather": _gather,
    "index": _index,
    "index_put": _index_put,
    "index_select": lambda call: _read(call[0], {call["dim"]: call["index"]}),
    "scatter": _scatter,
}
