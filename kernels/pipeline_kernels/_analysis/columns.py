"""Sets of a contraction's columns, into which the slices of its result cut it.

A rotary embedding slices each head into halves. With 2 heads of 8 that is `Cut(2, (4, 4))`, and its two runs
are the columns `0..3, 8..11` and `4..7, 12..15`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_ir.dtypes import Array
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.index import Point, variables
from pipeline_kernels._analysis.ops import reshape_point, shifted


@dataclass(frozen=True)
class Cut:
    """The columns are `repeats` equal stretches, such as heads, and each is cut into runs of `sizes`."""

    repeats: int
    sizes: tuple[int, ...]

    @staticmethod
    def between(chosen: Array) -> Cut:
        """The cut of fewest runs that parts the chosen columns from the others."""
        periods = (period for period in range(1, chosen.size + 1) if chosen.size % period == 0)
        period = next(length for length in periods if (chosen.reshape(-1, length) == chosen[:length]).all())
        edges = [0, *np.flatnonzero(np.diff(chosen[:period])) + 1, period]
        return Cut(chosen.size // period, tuple(np.diff(edges).tolist()))


@dataclass(frozen=True)
class Columns:
    """Some columns of a contraction's `result`: one run of the first cut, within that one of the next..."""

    result: ir.Value
    runs: tuple[tuple[Cut, int], ...] = ()

    @property
    def count(self) -> int:
        if not self.runs:
            return shape_of(self.result)[2]
        cut, run = self.runs[-1]
        return cut.repeats * cut.sizes[run]

    @property
    def tile(self) -> Point:
        """Variables for the batch, the row, and the place among these columns."""
        return variables("tile", (*shape_of(self.result)[:2], self.count))

    @property
    def point(self) -> Point:
        """Where `tile` lies in the whole result."""
        point, rows = self.tile, shape_of(self.result)[:2]
        for cut, run in reversed(self.runs):
            repeats, size, period = cut.repeats, cut.sizes[run], sum(cut.sizes)
            point = reshape_point(point, (*rows, repeats * size), (*rows, repeats, size))
            point = shifted(point, 3, sum(cut.sizes[:run]))
            point = reshape_point(point, (*rows, repeats, period), (*rows, repeats * period))
        return point

    def parts(self, cut: Cut) -> list[Columns]:
        return [Columns(self.result, (*self.runs, (cut, run))) for run in range(len(cut.sizes))]
