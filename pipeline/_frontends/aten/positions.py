"""Ranges, slices and single elements. A position may be a number that was read from a tensor."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import add, cast, maximum, multiply, subtract
from pipeline._tensor_ops.computed import known_size, size_from
from pipeline._tensor_ops.computed_slices import as_offset, computed_slice, step_count
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import Stride, replace_axis, reshape, selected, sliced, start_of
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.scatter import insert_slice, put
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.sizes import is_ranged, most

_LAST = np.iinfo(np.int64).max


def _are_read(*numbers: object) -> bool:
    return any(isinstance(number, Tensor) for number in numbers)


def _arange(call: Call) -> Tensor:
    start, step, (length,) = call.get("start", 0), call.get("step", 1), call.shape
    if length == -1 or _are_read(start, step):
        return _computed_range(call)
    if not is_floating(call.dtype):
        start, step = (number if is_ranged([number]) else int(number) for number in (start, step))
    is_whole = all(is_ranged([number]) or number % 1 == 0 for number in (start, step))
    # On the device, fractional steps would lose precision, and values past 32 bits would overflow an index.
    if not is_whole or most(abs(start)) + most(abs(step)) * most(length) >= 2**31:
        numbers = np.asarray(start + step * np.arange(most(length))).astype(call.dtype)
        return Tensor(numbers, call.dtype, call.shape)
    return counting(start, length, step, call.dtype)


def _computed_range(call: Call) -> Tensor:
    numbers, (length,) = (call.get("start", 0), call["end"], call.get("step", 1)), call.shape
    if any(isinstance(number, float) and number % 1 for number in numbers):
        raise CompileError("with an end that is read from a tensor, its start and step must be whole numbers")
    start, end, step = map(as_offset, numbers)
    if length == -1:
        length = size_from(elementwise(step_count, start, end, step), call.size_name, most=call.size_bound)
    return cast(add(multiply(counting(0, length, 1, np.int64), step), start), call.dtype)


def _select(call: Call) -> Tensor:
    if _are_read(call["index"]):
        return indexed(call[0], {call["dim"]: as_offset(call["index"])})
    return selected(call[0], call["dim"], call["index"])


def _slice(call: Call) -> Tensor:
    x, axis, step = call[0], call["dim"], call["step"]
    if not _are_read(call["start"], call["end"], step):
        return sliced(x, {axis: slice(call["start"], call["end"], step)})
    start, end = as_offset(call.get("start", 0)), as_offset(call.get("end", _LAST))
    distance = None if _are_read(step) else known_size(subtract(end, start))
    # The model has asserted that all of it lies within the axis, so there is nothing to measure.
    if distance is not None and call.shape[axis] == (distance + step - 1) // step != -1:
        return indexed(x, {axis: _places(call, call.shape[axis])})
    return computed_slice(x, axis, start, end, step, call.size_name)


def _write_element(call: Call) -> Tensor:
    x, axis = call[0], call["dim"]
    if _are_read(call["index"]):
        return put(x, {axis: as_offset(call["index"])}, reshape(call["src"], replace_axis(x.shape, axis)))
    return insert_slice(x, call["src"], axis, Stride(start_of(call["index"], x.shape[axis]), 1))


def _write_slice(call: Call) -> Tensor:
    x, axis, source = call[0], call["dim"], call["src"]
    if _are_read(call["start"], call["end"], call["step"]):
        return put(x, {axis: _places(call, source.shape[axis])}, source)
    stride = Stride.of(slice(call["start"], call["end"], call["step"]), x.shape[axis])
    return insert_slice(x, source, axis, stride)


def _places(call: Call, length: int) -> Tensor:
    """Those of a slice of this length. They count from the back if its start does."""
    start = maximum(as_offset(call.get("start", 0)), -call[0].shape[call["dim"]])
    return add(multiply(counting(0, length, 1, np.int64), as_offset(call["step"])), start)


LOWERINGS: dict[str, Lowering] = {
    "arange": _arange,
    "select": _select,
    "select_scatter": _write_element,
    "slice": _slice,
    "slice_scatter": _write_slice,
}
