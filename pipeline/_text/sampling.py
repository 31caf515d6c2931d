"""Choosing a token from the logits, with llama.cpp's steps in its order, and its defaults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import numpy.typing as npt

from pipeline_errors import ModelError, UsageError

# The repetition penalty looks at this many of the last tokens.
_RECENT = 64
# Within this, no penalized logit overflows.
_MOST_PENALTY = 1e250
# Rows of so many logits keep numpy's vector loops long.
_COLUMNS = 2048

_Positions = npt.NDArray[np.intp]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        check_count("top-k", self.top_k)
        for name, value, most in (
            ("the temperature", self.temperature, math.inf),
            ("top-p", self.top_p, 1),
            ("min-p", self.min_p, 1),
        ):
            if not (_is_finite(value) and 0 <= value <= most):
                span = "from 0 to 1" if most == 1 else "of 0 or more"
                raise UsageError(f"{name} must be a number {span}, not {value!r}")
        penalty, least, most = self.repetition_penalty, 1 / _MOST_PENALTY, _MOST_PENALTY
        if not (_is_finite(penalty) and least <= penalty <= most):
            raise UsageError(f"the repetition penalty must be from {least:g} to {most:g}, not {penalty!r}")

    @property
    def is_greedy(self) -> bool:
        """Whether the choice is the greatest logit, which the device finds."""
        return self.repetition_penalty == 1 and (self.temperature == 0 or self.top_k == 1)

    def choose(self, logits: npt.NDArray[np.float32], history: Sequence[int], chance: float) -> int:
        """`chance` is uniform from 0 to 1."""
        if not np.isfinite(logits.max()):
            raise ModelError("the model's logits are not finite: its weights may be damaged")
        recent = np.array(history[-_RECENT:] if self.repetition_penalty != 1 else (), np.intp)
        top_k = 1 if self.temperature == 0 else self.top_k or len(logits)
        # Only the recent tokens are penalized, so besides them only so many can reach the top k.
        count = top_k + len(recent)
        if len(logits) < max(_COLUMNS, 2 * count):
            return self._draw(self._penalized(logits, recent), top_k, chance)
        tokens = _shortlist(logits, count, recent)
        scores = self._penalized(logits[tokens], np.searchsorted(tokens, recent))
        return int(tokens[self._draw(scores, top_k, chance)])

    def _draw(self, scores: npt.NDArray[np.float64], top_k: int, chance: float) -> int:
        if self.temperature == 0:
            return int(scores.argmax())
        kept = self._candidates(scores, top_k)
        with np.errstate(over="ignore"):
            totals = np.exp((scores[kept] - scores[kept[0]]) / self.temperature).cumsum()
        return int(kept[np.searchsorted(totals, chance * totals[-1])])

    def _penalized(self, logits: npt.NDArray[np.float32], seen: _Positions) -> npt.NDArray[np.float64]:
        result = logits.astype(np.float64)
        result[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        return result

    def _candidates(self, scores: npt.NDArray[np.float64], top_k: int) -> _Positions:
        """What top-k, top-p and min-p leave, the likeliest first."""
        best = _best(scores, top_k) if top_k < len(scores) else None
        odds = (scores if best is None else scores[best]) - scores.max()
        wanted = self.top_p * np.exp(odds, out=odds).sum()
        # min-p goes first, to leave little to sort. It cuts only the tail, so top-p's sums stay the same.
        likely = np.flatnonzero(odds >= self.min_p)
        kept, odds = likely if best is None else best[likely], odds[likely]
        order = np.lexsort((kept, -odds))
        count = len(order) if self.top_p == 1 else int(np.searchsorted(odds[order].cumsum(), wanted)) + 1
        return kept[order[:count]]


def _shortlist(logits: npt.NDArray[np.float32], count: int, others: _Positions) -> _Positions:
    """In order, the `others` and a few more than the `count` best, far sooner than a partition finds those.

    The logits are seen as a table. At least `count` of them reach the `count`-th best of its columns' maxima.
    """
    columns = max(_COLUMNS, 2 * count)
    rows = len(logits) // columns
    maxima = logits[: rows * columns].reshape(rows, columns).max(0)
    is_listed = logits >= np.partition(maxima, -count)[-count]
    is_listed[others] = True
    return np.flatnonzero(is_listed)


def _best(scores: npt.NDArray[np.float64], count: int) -> _Positions:
    """Of those that tie for the last place, the earliest."""
    last = np.partition(scores, -count)[-count]
    return np.concatenate([np.flatnonzero(scores > last), np.flatnonzero(scores == last)])[:count]


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise UsageError(f"{name} must be a whole number of 0 or more, not {value!r}")


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
