"""Running statistics, whose memory does not grow with the samples."""

import math

import numpy as np

from pipeline._runtime.arrays import Array
from pipeline_ir.attributes.calibration import Moments, Statistics

# A number's bin is its f32's sign, exponent and first five bits of mantissa. So bins need no range, and an
# outlier costs the others no precision.
_DROPPED_BITS = 18
# Second moments are kept in diagonal blocks no longer than this, which hold whole groups of weights.
_LONGEST_BLOCK, _GROUP = 1536, 32
# A product over fewer rows would spend its time on writing the block.
_FEWEST_ROWS = 256


def as_rows(array: Array, axes: tuple[int, ...]) -> Array:
    """An f32 matrix whose columns are these axes."""
    columns = math.prod(array.shape[axis] for axis in axes)
    with np.errstate(over="ignore"):
        moved = np.moveaxis(array, axes, range(-len(axes), 0)).astype(np.float32, order="C", copy=False)
    return moved.reshape(-1, columns)


class RangeTally:
    """With `has_padding`, NaN and the −∞ of a max pool are a range's padding, of which a row may show."""

    def __init__(self, axis: int | None, channels: int, *, has_padding: bool = False) -> None:
        self._has_padding = has_padding
        self.axes = () if axis is None else (axis,)
        self._least, self._most = (np.full(channels, bound, np.float32) for bound in (np.inf, -np.inf))
        self._counts, self._sums, self._squares = np.zeros((3, channels))
        self._bins = np.zeros(1 << 32 - _DROPPED_BITS, np.int64)
        self._nonfinite = False

    def add(self, rows: Array, is_finite: bool) -> None:
        kept = True if is_finite else np.isfinite(rows)
        self._nonfinite |= not is_finite and (not self._has_padding or bool(np.isposinf(rows).any()))
        self._least = np.minimum(self._least, rows.min(0, initial=np.inf, where=kept))
        self._most = np.maximum(self._most, rows.max(0, initial=-np.inf, where=kept))
        self._counts += len(rows) if is_finite else np.sum(kept, 0)
        wide = (rows if is_finite else np.where(kept, rows, 0)).astype(np.float64)
        self._sums += wide.sum(0)
        self._squares += np.einsum("ij,ij->j", wide, wide)
        # Adding zero clears the sign of -0.
        numbers = (rows.reshape(-1) if is_finite else rows[kept]) + np.float32(0)
        self._bins += np.bincount(numbers.view(np.uint32) >> _DROPPED_BITS, minlength=len(self._bins))

    def result(self) -> Statistics | None:
        if not self._counts.any():
            return None
        least, most = (
            np.where(self._counts > 0, bound, np.float32(0)) for bound in (self._least, self._most)
        )
        mean, squares = (
            np.minimum(sums / np.maximum(self._counts, 1), np.finfo(np.float32).max).astype(np.float32)
            for sums in (self._sums, self._squares)
        )
        (used,) = np.nonzero(self._bins)
        middles = np.where(used, used << _DROPPED_BITS | 1 << _DROPPED_BITS - 1, 0).astype(np.uint32)
        order = np.argsort(middles.view(np.float32))
        centres = middles.view(np.float32)[order].clip(least.min(), most.max())
        axis = self.axes[0] if self.axes else None
        return Statistics(least, most, mean, squares, centres, self._bins[used[order]], axis, self._nonfinite)


class MomentTally:
    def __init__(self, axes: tuple[int, ...], channels: int) -> None:
        self.axes = axes
        lengths = (channels, *range(_LONGEST_BLOCK, 0, -_GROUP), 1)
        block = next(length for length in lengths if length <= _LONGEST_BLOCK and channels % length == 0)
        self._sums, self._products = (
            np.zeros(channels),
            np.zeros((channels // block, block, block), np.float32),
        )
        self._count = self._added = 0
        self._waiting: list[Array] = []

    def add(self, rows: Array, is_finite: bool) -> None:
        self._waiting.append(rows if is_finite else rows[np.isfinite(rows).all(1)])
        self._count += len(self._waiting[-1])
        if self._count - self._added >= _FEWEST_ROWS:
            self._add_waiting()

    def result(self) -> Moments | None:
        self._add_waiting()
        if not self._count or not np.isfinite(self._products).all():
            return None
        return Moments(
            (self._sums / self._count).astype(np.float32), self._products / self._count, self._count
        )

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting, self._added = np.concatenate(self._waiting), [], self._count
        self._sums += rows.sum(0, np.float64)
        blocks = rows.reshape(len(rows), *self._products.shape[:2]).swapaxes(0, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            self._products += blocks.swapaxes(1, 2) @ blocks
