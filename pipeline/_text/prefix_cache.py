"""A language model on its device, and which tokens its cache holds."""

import threading
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from pipeline._artifact.language import ADVANCE, LOGITS, NOT_FINITE, Language
from pipeline.runtime import Model
from pipeline_errors import ModelError


class PrefixCache:
    """Runs only the tokens past the prefix that is cached.

    Each call is given its whole text, so threads and unfinished generators may share the model.
    """

    def __init__(self, model: Model, language: Language) -> None:
        self.model, self._batch, self._rope_switches = model, language.batch, language.rope_switches
        self._lock = threading.Lock()
        self._cached: list[int] = []
        # How many of the RoPE switch lengths the cached text exceeds.
        self._switches_passed = 0
        # The likeliest token after the cached ones, if the device holds their logits.
        self._likeliest: int | None = None

    def likeliest(self, tokens: Sequence[int]) -> int:
        with self._lock:
            return self._advance(list(tokens))

    def logits(self, tokens: Sequence[int]) -> npt.NDArray[np.float32]:
        with self._lock:
            self._advance(list(tokens))
            return self.model[LOGITS]()

    def _advance(self, tokens: list[int]) -> int:
        if (passed := bisect_left(self._rope_switches, len(tokens))) != self._switches_passed:
            self._cached, self._switches_passed = [], passed
        length = [np.array([len(tokens)], np.int32)] if self._rope_switches else []
        while self._likeliest is None or tokens != self._cached:
            start = min(self._shared(tokens), len(tokens) - 1)
            # A call may be interrupted, and then what it was to overwrite must count as lost.
            self._likeliest = None
            del self._cached[start:]
            batch = tokens[start : start + self._batch]
            places = np.arange(start, start + len(batch), dtype=np.int32)
            try:
                likeliest = self.model[ADVANCE](np.array(batch, np.int32), places, *length)
            except BaseException:
                self.model._accept_torn_state()
                raise
            if likeliest.item() == NOT_FINITE:
                # A NaN left in the cache would reach later texts through the mask: 0 * NaN is NaN.
                self._cached = []
                self.model.reset()
                raise ModelError("the model's logits are not finite: its weights may be damaged")
            self._cached += batch
            self._likeliest = likeliest.item()
        return self._likeliest

    def _shared(self, tokens: list[int]) -> int:
        """How many of the first tokens are in the cache."""
        count = min(len(tokens), len(self._cached))
        if tokens[:count] == self._cached[:count]:
            return count
        return next(at for at in range(count) if tokens[at] != self._cached[at])
