"""Rounds one weight after another, each moved to make up for the errors of those before, as in GPTQ.

With `H` the second moments of the inputs, errors `e` in a row add `e^T H e` to its output's mean square.
Write `H = U D U^T`, with `U` unit upper triangular. That is then `sum(D * (U^T e)^2)`, so

    rounded[j] = nearest(weight[j] + sum(U[i, j] * e[i] for i < j))

makes each term in turn as small as it can be. Sums are in f64, so that their order moves no code.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dialect_passes._quantizer.rounding.grids import Coding, Grid
from pipeline_ir.dtypes import Array

# So many weights take in all earlier errors with one matmul.
_RUN = 32


class Feedback(NamedTuple):
    """`U` and `D`."""

    shares: Array
    importance: Array

    @classmethod
    def of(cls, second: Array) -> Self:
        root = np.linalg.cholesky(second[::-1, ::-1])[::-1, ::-1]
        return cls(root / np.diagonal(root), (np.diagonal(root) ** 2).astype(np.float32))


@dataclass(frozen=True)
class Rounder:
    """For inputs whose `H` is the Kronecker product of one among taps and one among channels."""

    coding: Coding
    among_taps: Feedback
    among_channels: Feedback
    # If not, each run of a group's length is a group, whose grid is fitted to the weights as they are moved.
    is_fitted: bool

    def codes(self, weights: Array, grids: Grid, groups: Array) -> Array:
        """Of `weights[tap, channel, row]`, which have the grids at `groups[tap, channel]`."""
        codes, errors = np.empty(weights.shape, np.int8), np.zeros(weights.shape)
        for tap, exact in enumerate(weights):
            moved = np.array(exact, np.float64, order="C")
            if tap:
                moved += np.tensordot(self.among_taps.shares[:tap, tap], errors[:tap], 1)
            codes[tap], left = self._round_tap(moved, grids, groups[tap])
            if tap + 1 < len(weights):
                errors[tap] = exact - moved + left
        return codes

    def _round_tap(self, weights: Array, grids: Grid, groups: Array) -> tuple[Array, Array]:
        """The codes, and the errors."""
        coding, (shares, importance) = self.coding, self.among_channels
        codes, errors = np.empty(weights.shape, np.int8), np.empty_like(weights)
        length = _RUN if self.is_fitted else coding.group
        for start in range(0, len(weights), length):
            run = slice(start, start + length)
            within, carried = shares[run, run], shares[:start, run].T @ errors[:start]
            if not self.is_fitted:
                # What the weights of this run would be if they did not have to be rounded.
                wanted = _in_f32(weights[run] + np.linalg.inv(within).T @ carried)
                grids.scales[groups[start]], grids.zeros[groups[start]] = coding.fit(wanted, importance[run])
            scales, zeros = (table[groups[run]].astype(np.float64) for table in grids)
            moved, levels, own = weights[run] + carried, np.empty_like(scales), errors[run]
            for step, weight in enumerate(weights[run]):
                exact = (moved[step] + within[:step, step] @ own[:step]) / scales[step]
                levels[step] = coding.levels(exact, zeros[step])
                own[step] = weight - levels[step] * scales[step]
            codes[run] = levels + zeros
        return codes, errors


def _in_f32(weights: Array) -> Array:
    most = np.finfo(np.float32).max
    return np.clip(weights, -most, most).astype(np.float32)
