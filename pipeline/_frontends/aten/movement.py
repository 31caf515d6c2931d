"""Ops that make, convert or move elements, at places that are known at compile time."""

import functools
import math

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.pointwise import as_tensor
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.conditions import require_zero
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.movement import (
    broadcast,
    concat,
    flip,
    pad,
    reshape,
    split,
    tile,
    transpose,
)
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.windows import unfolded
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.dtypes import element_type
from pipeline_ir.sizes import RangeError, describe, is_ranged, least, maximum, minimum

_RESHAPES = ("_unsafe_view", "alias", "clone", "unsqueeze")


def _full(call: Call) -> Tensor:
    value = as_tensor(call.get("fill_value", 0), call.dtype)
    if value.array is None or is_ranged(call.shape) or math.prod(call.shape) <= 1:
        return broadcast(value, call.shape)
    return Tensor(
        build.fill(call.shape, build.scalar(value.array.item(), element_type(call.dtype))), call.dtype
    )


def _view(call: Call) -> Tensor:
    x = call[0]
    if x.dtype == call.dtype:
        return x
    if np.bool_ in (x.dtype, call.dtype) and x.dtype.itemsize == call.dtype.itemsize:
        return cast(x, call.dtype)
    if bits_of(x.dtype) != bits_of(call.dtype):
        raise CompileError("a view as a type of another width is not supported")
    return elementwise(lambda element: bitcast(element, call.dtype), x, dtype=call.dtype)


def _squeeze(call: Call) -> Tensor:
    dims = call.get("dim", range(call[0].rank))
    for size in (call[0].shape[axis] for axis in ([dims] if isinstance(dims, int) else dims)):
        if is_ranged([size]) and least(size) <= 1:
            raise RangeError(
                f"its rank would change with a size, as {describe(size)}: name the dimensions to drop"
            )
    return call[0]


def _pad(call: Call) -> Tensor:
    # A part of a complex number comes as a constant tensor.
    value = np.asarray(getattr(call["value"], "array", call["value"]))
    return pad(call[0], call["pad"][-2::-2], call["pad"][::-2], value.astype(call.dtype).item())


def _diagonal(call: Call) -> Tensor:
    x, starts = call[0], {call["dim1"]: max(-call["offset"], 0), call["dim2"]: max(call["offset"], 0)}

    def element(*at: Scalar) -> Scalar:
        others = iter(at)
        return x.at(*(at[-1] + starts[axis] if axis in starts else next(others) for axis in range(x.rank)))

    return tabulate(call.shape, x.dtype, element)


def _unfold(call: Call) -> Tensor:
    return unfolded(call[0], call["dimension"], call["size"], call["step"])


def _strided(call: Call) -> Tensor:
    """By now it reads a vector that is the whole of its storage."""
    x, shape, strides, first = call[0], call.shape or (1,), call["stride"] or [0], call["storage_offset"]
    last = first + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    outside = minimum(maximum(0, -first, last + 1 - x.size), *shape)
    require_zero(outside, "as_strided reads memory that is not its tensor's")

    def element(*at: Scalar) -> Scalar:
        return x.unchecked_at(functools.reduce(Scalar.__add__, map(Scalar.__mul__, at, strides)) + first)

    return tabulate(shape, x.dtype, element)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_RESHAPES, lambda call: call[0]),
    **dict.fromkeys(("_to_copy", "_local_scalar_dense"), lambda call: as_tensor(call[0], call.dtype)),
    "as_strided": _strided,
    "cat": lambda call: concat([part for part in call[0] if part.size != 0], call["dim"]),
    "constant_pad_nd": _pad,
    "copy": lambda call: broadcast(reshape(call["src"], call["src"].shape[-len(call.shape) :]), call.shape),
    "diagonal": _diagonal,
    "empty": lambda call: full(call.shape, 0, call.dtype),
    "expand": lambda call: (
        call[0] if call[0].size == math.prod(call.shape) else broadcast(call[0], call.shape)
    ),
    "flip": lambda call: flip(call[0], call["dims"]) if call[0].rank else call[0],
    "full": _full,
    "permute": lambda call: transpose(call[0], call["dims"]) if call["dims"] else call[0],
    "repeat": lambda call: tile(call[0], call["repeats"]),
    "squeeze": _squeeze,
    "split_with_sizes": lambda call: split(call[0], call["split_sizes"], call["dim"]),
    "unfold": _unfold,
    "view": _view,
}
