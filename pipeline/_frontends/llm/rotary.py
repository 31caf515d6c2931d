"""The frequencies of the rotary embedding, and the ways of stretching them over a longer context."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from pipeline_errors import ModelError

# Far past any model's. A damaged file may ask for billions.
_MOST_FEATURES = 1 << 14


@dataclass(frozen=True)
class Rotary:
    # The angle of each pair of features, for each step of the position.
    frequencies: tuple[float, ...]
    # Multiplies the sines and the cosines.
    magnitude: float = 1
    # LongRoPE: a text of more than `short_length` tokens has these frequencies instead, at all its positions.
    long_frequencies: tuple[float, ...] = ()
    short_length: int = 0

    @classmethod
    def of(cls, base: float, features: int) -> Rotary:
        if not 2 <= features <= _MOST_FEATURES or base <= 1:
            raise ModelError(f"no rotary embedding has {features} features and the base {base}")
        return cls(tuple(base ** (-pair / (features // 2)) for pair in range(features // 2)))

    def slowed(self, factors: npt.ArrayLike, magnitude: float = 1) -> Rotary:
        """Divides the frequencies by one factor, or by one for each pair."""
        divisors = np.asarray(factors, np.float64)
        if divisors.shape not in ((), (len(self.frequencies),)) or not (divisors > 0).all():
            raise ModelError(f"the rotary embedding needs {len(self.frequencies)} positive factors")
        return Rotary(tuple((self.frequencies / divisors).tolist()), self.magnitude * magnitude)

    def as_llama3(self, factor: float, trained: int, low: float, high: float) -> Rotary:
        """Llama 3's scaling, by the number of full turns that a pair makes in the trained context.

        Under `low` turns, its frequency is divided by `factor`. Over `high`, it stays. Between, they blend.
        """
        turns = np.multiply(self.frequencies, trained / math.tau)
        return self._blended(factor, 1 - np.interp(turns, [low, high], [0, 1]))

    def as_yarn(
        self, factor: float, base: float, trained: int, fast: float, slow: float, whole: bool = True
    ) -> Rotary:
        """YaRN: like `as_llama3`, but the blend is linear in a pair's index. `whole` rounds its ends."""
        pairs = len(self.frequencies)
        first, last = (pairs * math.log(trained / (turns * math.tau), base) for turns in (fast, slow))
        first, last = (math.floor(first), math.ceil(last)) if whole else (first, last)
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        return self._blended(factor, ((np.arange(pairs) - first) / max(last - first, 1e-3)).clip(0, 1))

    def _blended(self, factor: float, share: npt.NDArray[np.float64]) -> Rotary:
        return self.slowed(1 / (share / factor + 1 - share))


def yarn_magnitude(factor: float, weight: float = 1) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
