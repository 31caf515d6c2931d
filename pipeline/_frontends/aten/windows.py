"""Pools, and the resizing that filters. Along each axis, an output reads a few inputs at known positions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._frontends.aten.filters import fixed_point, resize_filter
from pipeline._tensor_ops.arithmetic import cast, divide, limits, mean, reduction, widened
from pipeline._tensor_ops.loops import Access, Body, elementwise, generic
from pipeline._tensor_ops.movement import concat, narrowed, replace_axis
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline._tensor_ops.windows import Window, average, window_reduce
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError, is_ranged

_NO_INDICES = "the indices of a pool cannot take a range of sizes"


def windows_of(call: Call, kernel: Sequence[int]) -> list[Window]:
    rank = len(kernel)
    options = (call["stride"] or kernel, call.get("dilation", [1]), call["padding"], call["padding"])
    columns = (call[0].shape[-rank:], kernel, *(np.broadcast_to(each, rank).tolist() for each in options))
    return list(map(Window, *columns, call.shape[-rank:]))


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


def _pool_windows(call: Call) -> list[Window]:
    return windows_of(call, np.broadcast_to(call["kernel_size"], _rank(call)).tolist())


def _average_pool(call: Call) -> Tensor:
    windows = _pool_windows(call)
    margins = [each.before if call["count_include_pad"] else 0 for each in windows]
    sums = window_reduce("add", call[0], windows)
    if divisor := call.get("divisor_override"):
        return divide(sums, divisor)
    return average(sums, windows, [(-x, each.size + x) for x, each in zip(margins, windows, strict=True)])


def _max_pool(call: Call) -> list[Any]:
    windows, taps = _pool_windows(call), []
    largest = window_reduce("max", call[0], windows)
    if is_ranged(call[0].shape[-len(windows) :]):
        return [largest, RangeError(_NO_INDICES)]
    for each in windows:
        inside = np.ma.masked_outside(each.taps(), 0, each.size - 1)
        if not inside.count(1).all():
            raise CompileError("a window that holds nothing but padding is not supported")
        taps.append(np.clip(each.taps(), inside.min(1).data[:, None], inside.max(1).data[:, None]))
    return [largest, _position_of_largest(call[0], largest, taps)]


def _over_taps(x: Tensor, taps: Sequence[Array], initial: Tensor, step: Body, *beside: Tensor) -> Tensor:
    """Folds `step(element, its position among the pooled ones, *beside, total)` over each window."""
    outer, inner = x.rank - len(taps), range(x.rank, x.rank + len(taps))
    tables: list[Access] = [
        (constant(each, np.int32), [outer + axis, inner[axis]]) for axis, each in enumerate(taps)
    ]

    def body(*scalars: Scalar) -> Scalar:
        at, flat = scalars[: len(taps)], scalars[0]
        for size, each in zip(x.shape[outer + 1 :], at[1:], strict=True):
            flat = flat * size + each
        element = x.at(*map(Scalar.loop_index, range(outer)), *map(Scalar.to_index, at))
        return step(element, flat, *scalars[len(taps) :])

    accesses = [*tables, *((each, range(x.rank)) for each in beside)]
    loops = (*initial.shape, *(each.shape[1] for each in taps))
    return generic(body, accesses, loops, initial.dtype, inner, initial)


def _position_of_largest(x: Tensor, largest: Tensor, taps: Sequence[Array]) -> Tensor:
    """The last NaN, else the first of the largest. As a maximum of keys, it may be found in any order."""
    lowest = np.iinfo(np.int32).min

    def step(element: Scalar, position: Scalar, best: Scalar, total: Scalar) -> Scalar:
        key = (-position - 1).where(element.compare("eq", best), lowest)
        return position.where(element.compare("ne", element), key).binary("max", total)

    keys = _over_taps(x, taps, full(largest.shape, lowest, np.int32), step, largest)
    return elementwise(lambda key: key.binary("max", -key - 1).to(np.int64), keys, dtype=np.int64)


def _adaptive_taps(size: int, count: int) -> tuple[Array, Array]:
    """The positions that each window reads, in which a short one repeats its last, and the true lengths."""
    starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    return np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1), ends - starts


def _pooled_axes(call: Call) -> list[tuple[int, int]]:
    return list(zip(call[0].shape, call.shape, strict=True))[-_rank(call) :]


def _adaptive_max_pool(call: Call) -> list[Any]:
    if is_ranged(*_pooled_axes(call)):
        return [_adaptive_in_range(call, partial(reduction, "max")), RangeError(_NO_INDICES)]
    x, taps = call[0], [_adaptive_taps(*each)[0] for each in _pooled_axes(call)]
    initial = full(call.shape, limits(x.dtype)[0], x.dtype)
    largest = _over_taps(x, taps, initial, lambda element, _, total: element.binary("max", total))
    return [largest, _position_of_largest(x, largest, taps)]


def _adaptive_average_pool(call: Call) -> Tensor:
    x, axes = call[0], _pooled_axes(call)
    if is_ranged(*axes):
        return _adaptive_in_range(call, mean)
    if not any(size % count for size, count in axes):
        windows = [Window(size, size // count, size // count, 1, 0, 0, count) for size, count in axes]
        return divide(window_reduce("add", x, windows), math.prod(each.kernel for each in windows))
    for axis, each in enumerate(axes, x.rank - len(axes)):
        taps, lengths = _adaptive_taps(*each)
        x = _filtered(x, axis, taps, (np.arange(taps.shape[1]) < lengths[:, None]) / lengths[:, None])
    return x


def _adaptive_in_range(call: Call, pool: Callable[[Tensor, list[int]], Tensor]) -> Tensor:
    x = call[0]
    for axis, (size, count) in enumerate(_pooled_axes(call), x.rank - _rank(call)):
        if count != size:
            ends = [(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
            x = concat([pool(narrowed(x, axis, start, end - start), [axis]) for start, end in ends], axis)
    return x


def _filtered(x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """Output i along the axis is the sum over t of x[taps[i, t]] × weights[i, t]."""

    def body(tap: Scalar, weight: Scalar, total: Scalar) -> Scalar:
        element = x.at(
            *(tap.to_index() if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank))
        )
        # An input that does not count may be infinite.
        return (element * weight).where(weight.compare("ne", 0), 0) + total

    shape = replace_axis(x.shape, axis, len(taps))
    tables = [(each, [axis, x.rank]) for each in (constant(taps, np.int32), constant(weights, x.dtype))]
    return generic(body, tables, (*shape, taps.shape[1]), x.dtype, [x.rank], full(shape, 0, x.dtype))


def _resize(call: Call) -> Tensor:
    """Rows first. Bytes are filtered in fixed point, and rounded to bytes after each axis."""
    x, is_bytes = widened(call[0]), call.dtype == np.uint8
    for axis, scale in ((3, call["scales_w"]), (2, call["scales_h"])):
        if x.shape[axis] == call.shape[axis]:
            continue
        real = np.float64 if is_bytes else x.dtype.type
        taps, weights = resize_filter(
            call.name, x.shape[axis], call.shape[axis], scale, call["align_corners"], real
        )
        if not is_bytes:
            x = _filtered(x, axis, taps, weights)
            continue
        integers, bits = fixed_point(weights)
        x = elementwise(
            lambda total, bits=bits: (total + (1 << bits - 1)).binary("shr", bits).clamp(0, 255).to(np.uint8),
            _filtered(cast(x, np.int32), axis, taps, integers),
            dtype=np.uint8,
        )
    return cast(x, call.dtype)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _average_pool),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), _adaptive_max_pool),
    **dict.fromkeys(("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"), _adaptive_average_pool),
    **dict.fromkeys(("upsample_bilinear2d", "_upsample_bilinear2d_aa"), _resize),
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), _resize),
}
