"""Pools over the last axes."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from pipeline._tensor_ops.arithmetic import divide
from pipeline._tensor_ops.filters import Taps
from pipeline._tensor_ops.loops import Access, Body, elementwise, generic, tabulate
from pipeline._tensor_ops.movement import concat, narrowed
from pipeline._tensor_ops.reductions import identity_of, mean, reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline._tensor_ops.windows import Window, padded, window_attributes
from pipeline_ir import build
from pipeline_ir.dtypes import Array, DType
from pipeline_ir.sizes import is_ranged, maximum

# Along a range, up to this many adaptive windows are a reduction each, which suits long ones.
_MOST_SLICES = 8


def window_reduce(combine: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Sums each window with "add", or takes its maximum with "max"."""
    identity, outer = identity_of(combine, x.dtype), x.rank - len(windows)
    shape = (*x.shape[:outer], *(window.count for window in windows))
    # As in linalg's named pools, an operand that is never read gives the window's loops their bounds.
    x, kernel = padded(x, windows, identity), full([window.kernel for window in windows], 0, x.dtype)
    is_static = not is_ranged(x.shape, kernel.shape) and x.size > 0
    if is_static and outer == len(windows) == 2 and x.dtype == np.float32:
        op = build.structured(
            f"linalg.pooling_nchw_{'sum' if combine == 'add' else 'max'}",
            [x.value, build.empty(kernel.shape, x.dtype)],
            [build.fill(shape, build.scalar(identity, x.dtype))],
            lambda element, _, total: Scalar(total).binary(combine, Scalar(element)).value,
            window_attributes(windows),
        )
        return Tensor(op.result, x.dtype)
    taps = range(x.rank, x.rank + len(windows))
    reads = map(Window.position, windows, range(outer, x.rank), taps)
    return generic(
        lambda element, _, total: element.binary(combine, total),
        [(x, [*range(outer), *reads]), (kernel, taps)],
        (*shape, *kernel.shape),
        x.dtype,
        taps,
        full(shape, identity, x.dtype),
    )


def average_pool(x: Tensor, windows: Sequence[Window], *, counts_padding: bool) -> Tensor:
    """Each window's mean."""
    sums = window_reduce("add", x, windows)
    return divide(sums, window_counts(windows, x.dtype, counts_padding=counts_padding))


def window_counts(windows: Sequence[Window], dtype: npt.DTypeLike, *, counts_padding: bool) -> Tensor:
    """How many elements each window holds. What it reaches past the padding is never counted."""
    counted = [(-w.before, w.size + w.after) if counts_padding else (0, w.size) for w in windows]
    if not is_ranged(window.size for window in windows):
        pairs = zip(windows, counted, strict=True)
        counts = [((window.taps() >= low) & (window.taps() < high)).sum(1) for window, (low, high) in pairs]
        table = functools.reduce(np.multiply.outer, counts)
        return constant(table if np.ptp(table) else table.flat[0], dtype)

    def count(window: Window, ends: tuple[int, int], place: Scalar) -> Scalar:
        first = place * window.stride - window.before
        taps = (first + tap * window.dilation for tap in range(window.kernel))
        inside = [(tap.compare("ge", ends[0]) & tap.compare("lt", ends[1])).to(np.int32) for tap in taps]
        return functools.reduce(Scalar.__add__, inside)

    def total(*places: Scalar) -> Scalar:
        return functools.reduce(Scalar.__mul__, map(count, windows, counted, places)).to(dtype)

    return tabulate([window.count for window in windows], dtype, total)


def adaptive_average_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    """To `counts` windows on the last axes. Window i of n is [floor(i size / n), ceil((i + 1) size / n))."""
    axes = list(zip(x.shape[-len(counts) :], counts, strict=True))
    if is_ranged(*axes) and not is_ranged(counts) and max(counts) <= _MOST_SLICES:
        return _pool_slices(mean, x, counts)
    if not is_ranged(*axes) and not any(size % count for size, count in axes):
        windows = [Window(size, size // count, size // count, 1, 0, 0, count) for size, count in axes]
        return divide(window_reduce("add", x, windows), math.prod(window.kernel for window in windows))
    for axis, (size, count) in enumerate(axes, x.rank - len(axes)):
        x = x if size == count else _even_taps(size, count, x.dtype).summed(x, axis)
    return x


def _even_taps(size: int, count: int, real: DType) -> Taps:
    """Those of each adaptive window's mean."""

    def pixel_and_end(window: Scalar, tap: Scalar) -> tuple[Scalar, Scalar]:
        divisor = maximum(count, 1)
        return window * size / divisor + tap, ((window + 1) * size + (count - 1)) / divisor

    def pixel(*at: Scalar) -> Scalar:
        own, end = pixel_and_end(*at)
        return own.binary("min", end - 1).to(np.int32)

    def weight(window: Scalar, tap: Scalar) -> Scalar:
        own, end = pixel_and_end(window, tap)
        length = (end - own + tap).to(np.int32).to(real)
        return (length.like(1) / length).where(own.compare("lt", end), 0)

    shape = (count, (size + 2 * count - 2) // count)
    return Taps(tabulate(shape, np.int32, pixel), tabulate(shape, real, weight))


def adaptive_max_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Over the windows of `adaptive_average_pool`."""
    if is_ranged(sizes := x.shape[-len(counts) :], counts):
        return _pool_slices(functools.partial(reduction, "max"), x, counts)
    initial = full((*x.shape[: -len(counts)], *counts), identity_of("max", x.dtype), x.dtype)
    taps = list(map(adaptive_taps, sizes, counts))
    return _over_taps(x, taps, initial, lambda element, _, total: element.binary("max", total))


def adaptive_taps(size: int, count: int) -> Array:
    """[windows, taps]: the positions that each window reads. A short window repeats its last position."""
    starts, ends = np.transpose(_adaptive_bounds(size, count))
    return np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)


def _adaptive_bounds(size: int, count: int) -> list[tuple[int, int]]:
    return [(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]


def _pool_slices(pool: Callable[[Tensor, list[int]], Tensor], x: Tensor, counts: Sequence[int]) -> Tensor:
    """An adaptive pool along ranges, where no table of positions can be made."""
    for axis, count in enumerate(counts, x.rank - len(counts)):
        if count != x.shape[axis]:
            bounds = _adaptive_bounds(x.shape[axis], count)
            x = concat([pool(narrowed(x, axis, start, end - start), [axis]) for start, end in bounds], axis)
    return x


def _over_taps(x: Tensor, taps: Sequence[Array], initial: Tensor, step: Body, *beside: Tensor) -> Tensor:
    """Folds `step(element, its position among the pooled ones, *beside, total)` over each window.

    `taps` has, for each pooled axis, the positions that each window reads.
    """
    outer, inner = x.rank - len(taps), range(x.rank, x.rank + len(taps))
    tables: list[Access] = [
        (constant(table, np.int32), [outer + axis, inner[axis]]) for axis, table in enumerate(taps)
    ]

    def body(*scalars: Scalar) -> Scalar:
        at, flat = scalars[: len(taps)], scalars[0]
        for size, coordinate in zip(x.shape[outer + 1 :], at[1:], strict=True):
            flat = flat * size + coordinate
        element = x.at(*map(Scalar.loop_index, range(outer)), *map(Scalar.to_index, at))
        return step(element, flat, *scalars[len(taps) :])

    accesses = [*tables, *((tensor, range(x.rank)) for tensor in beside)]
    loops = (*initial.shape, *(table.shape[1] for table in taps))
    return generic(body, accesses, loops, initial.dtype, inner, initial)


def position_of_largest(x: Tensor, largest: Tensor, taps: Sequence[Array], *, last_nan: bool) -> Tensor:
    """Where among the flattened pooled axes each window first has its maximum, as an i32.

    A NaN is larger than any number. Of several, PyTorch takes the last and ONNX the first.
    """
    lowest = np.iinfo(np.int32).min

    # The result is a maximum of keys, so that a kernel may take the taps in any order.
    def step(element: Scalar, position: Scalar, best: Scalar, total: Scalar) -> Scalar:
        early = -position - 1
        key = early.where(element.compare("eq", best), lowest)
        key = (position if last_nan else early).where(element.compare("ne", element), key)
        return key.binary("max", total)

    keys = _over_taps(x, taps, full(largest.shape, lowest, np.int32), step, largest)
    return elementwise(lambda key: key.binary("max", -key - 1), keys)
