"""Which positions of a padded axis are valid.

An axis of size `n`, with `n` at most 4, is padded to 4, and its first `n` positions are valid. Reshaping
`[b, n]` to `[b * n]` moves nothing, so each row's padding stays in place. With `b` at most 3:

    b = 2, n = 3      x x x .  x x x .  . . . .      [b of 3; n of 4]

Such an axis has two *subaxes*. A position is valid where it is valid along every one of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline_ir.dtypes import Array
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes.size import Dim, evaluate, exact_quotient, maximum, minimum, most, size_text


class Subaxis(NamedTuple):
    padded: int
    valid: Dim


@dataclass(frozen=True)
class Extent:
    """A set of positions on one axis.

    In a front end they are the valid ones. In the back end they are those that a call needs, and there it is
    safe to have too many: `|`, `&` and the methods on runs may add positions, and never lose one.
    """

    # The outermost is first.
    subaxes: tuple[Subaxis, ...]

    @staticmethod
    def whole(size: int) -> Extent:
        return Extent((Subaxis(size, size),))

    @staticmethod
    def first(size: Dim) -> Extent:
        """The first `size` positions of an axis that is padded to the upper bound of that size."""
        return Extent((Subaxis(most(size), size),))

    @staticmethod
    def merged(subaxes: Iterable[tuple[int, Dim]]) -> Extent:
        """With as few subaxes as will do: one that leaves no gap joins the one outside it."""
        kept = [Subaxis(1, 1)]
        for padded, valid in subaxes:
            outer = kept[-1]
            if valid == padded or outer.valid == 1:
                kept[-1] = Subaxis(outer.padded * padded, outer.valid * valid)
            else:
                kept.append(Subaxis(padded, valid))
        return Extent(tuple(kept))

    @staticmethod
    def of(subaxes: Iterable[tuple[int, Dim]]) -> Extent:
        """`merged`, from counts that may be negative or past their padded sizes."""
        return Extent.merged((padded, maximum(minimum(valid, padded), 0)) for padded, valid in subaxes)

    @lazy
    def padded(self) -> int:
        return math.prod(self.padded_shape)

    @lazy
    def valid(self) -> Dim:
        """How many positions it has."""
        return math.prod(self.shape)

    @property
    def padded_shape(self) -> list[int]:
        return [subaxis.padded for subaxis in self.subaxes]

    @property
    def shape(self) -> list[Dim]:
        return [subaxis.valid for subaxis in self.subaxes]

    @property
    def is_whole(self) -> bool:
        return self.valid == self.padded

    @property
    def is_prefix(self) -> bool:
        """Whether all the padding is at the end."""
        return len(self.subaxes) == 1

    @property
    def end(self) -> Dim:
        """One past its last position."""
        return self._reach(1, self.padded)

    def runs(self, length: int) -> Extent:
        """With the axis cut into runs of `length` positions: the runs that hold any of these."""
        count = -(-self.padded // length)
        return Extent.whole(count) if self.is_whole else self._image(length, count)

    def within_runs(self, length: int) -> Extent:
        """The offsets that these positions have in such runs."""
        return self._image(1, length)

    def __or__(self, other: Extent) -> Extent:
        return _combined(self, other, maximum)

    def __and__(self, other: Extent) -> Extent:
        return _combined(self, other, minimum)

    def under(self, mask: Extent) -> Extent:
        """`&` with no new `min`: where the ranges do not say which count is less, it takes the mask's."""
        if mask.is_whole:
            return self
        pairs = zip(self._split_at(mask._strides[:-1], self.padded), mask.subaxes, strict=True)
        return Extent.of(own if most(own.valid - limit.valid) <= 0 else limit for own, limit in pairs)

    def at(self, values: tuple[int, ...]) -> Extent:
        """In one call. `values` has the size in each slot."""
        return Extent.of((padded, evaluate(valid, values)) for padded, valid in self.subaxes)

    def as_array(self) -> Array:
        """A flag for each position of the axis. The counts must be fixed."""
        flags = np.zeros(self.padded_shape, bool)
        flags[tuple(map(slice, self.shape))] = True
        return flags.reshape(-1)

    @lazy
    def _strides(self) -> list[int]:
        return [math.prod(self.padded_shape[n + 1 :]) for n in range(len(self.subaxes))]

    def _image(self, unit: int, count: int) -> Extent:
        """The values of `position // unit % count`."""
        strides = nested_strides((stride // unit for stride in self._strides if stride % unit == 0), count)
        return Extent.of(self._split_at(strides, count, unit))

    def _split_at(self, strides: Sequence[int], count: int, unit: int = 1) -> list[Subaxis]:
        """The values of `position // unit % count`, in subaxes that have these strides and a last of 1."""
        levels = pairwise([count, *strides, 1])
        return [Subaxis(outer // inner, self._reach(unit * inner, outer // inner)) for outer, inner in levels]

    def _reach(self, unit: int, count: int) -> Dim:
        """One more than the greatest value of `position // unit % count`."""
        if count <= 1:
            return count
        period, units, rest = unit * count, 0, 0
        for (padded, valid), stride in zip(self.subaxes, self._strides, strict=True):
            # The division drops a subaxis that lies within a unit, and the remainder one of whole periods.
            if padded == 1 or unit % (padded * stride) == 0 or stride % period == 0:
                continue
            if stride % unit:
                rest += (valid - 1) * stride
            else:
                last = valid - 1 if period % stride else minimum(valid - 1, period // stride - 1)
                units += last * (stride // unit)
        return maximum(minimum(units + rest // unit, count - 1) + 1, 0)


# An extent, or for short the size of an axis that has all its padding at the end.
Axis = Extent | Dim


def extent_text(extent: Extent) -> str:
    """The form in the IR: `384` for a whole axis, `s1 of 512`, or with subaxes `s0 of 8; s1 of 512`."""
    subaxes = extent.subaxes
    return "; ".join(f"{n}" if valid == n else f"{size_text(valid)} of {n}" for n, valid in subaxes)


def extents_of(axes: Iterable[Axis]) -> tuple[Extent, ...]:
    return tuple(axis if isinstance(axis, Extent) else Extent.first(axis) for axis in axes)


def padded_shape(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(axis.padded if isinstance(axis, Extent) else most(axis) for axis in axes)


def reshaped_extents(extents: Sequence[Extent], shape: Sequence[Dim]) -> list[Extent] | None:
    """The extents after a reshape that moves no element. None if some would have to move."""
    pending = Extent.merged(subaxis for extent in extents for subaxis in extent.subaxes).shape
    result = []
    for size in shape:
        taken: list[Dim] = []
        while size != 1 and pending:
            if isinstance(inner := exact_quotient(pending[0], size), int):
                taken, pending[:1], size = [*taken, size], [inner] if inner != 1 else [], 1
            elif (rest := exact_quotient(size, pending[0])) is not None:
                taken, size = [*taken, pending.pop(0)], rest
            else:
                return None
        result.append(Extent.merged((most(count), count) for count in taken))
    is_whole = [extent.valid for extent in result] == list(shape) and pending in ([], [1])
    return (
        result if is_whole and math.prod(padded_shape(result)) == math.prod(padded_shape(extents)) else None
    )


def nested_strides(candidates: Iterable[int], padded: int) -> list[int]:
    """Those that subaxes can have together, the largest first: each divides the one before, and `padded`."""
    strides = [1]
    for stride in sorted(candidates):
        if strides[-1] < stride < padded and stride % strides[-1] == padded % stride == 0:
            strides.append(stride)
    return strides[:0:-1]


@lru_cache(maxsize=1024)
def _combined(first: Extent, second: Extent, pick: Callable[[Dim, Dim], Dim]) -> Extent:
    if first == second:
        return first
    strides = nested_strides(first._strides + second._strides, first.padded)
    pairs = zip(*(extent._split_at(strides, first.padded) for extent in (first, second)), strict=True)
    return Extent.of((left.padded, pick(left.valid, right.valid)) for left, right in pairs)
