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
        scores = self._penalized(logits, history)
        if self.temperature == 0:
            return int(scores.argmax())
        tokens = self._candidates(scores)
        with np.errstate(over="ignore"):
            totals = np.exp((scores[tokens] - scores[tokens[0]]) / self.temperature).cumsum()
        return int(tokens[np.searchsorted(totals, chance * totals[-1])])

    def _penalized(self, logits: npt.NDArray[np.float32], history: Sequence[int]) -> npt.NDArray[np.float64]:
        result, seen = logits.astype(np.float64), list(history[-_RECENT:])
        result[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        return result

    def _candidates(self, logits: npt.NDArray[np.float64]) -> npt.NDArray[np.intp]:
        """What top-k, top-p and min-p leave, the likeliest first."""
        top_k = min(self.top_k or len(logits), len(logits))
        tokens = np.argpartition(logits, -top_k)[-top_k:]
        odds = np.exp(logits[tokens] - logits.max())
        wanted = self.top_p * odds.sum()
        # min-p goes first, to leave little to sort. It cuts only the tail, so top-p's sums stay the same.
        tokens, odds = tokens[odds >= self.min_p], odds[odds >= self.min_p]
        order = np.lexsort((tokens, -odds))
        count = len(order) if self.top_p == 1 else int(np.searchsorted(odds[order].cumsum(), wanted)) + 1
        return tokens[order[:count]]


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise UsageError(f"{name} must be a whole number of 0 or more, not {value!r}")


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
