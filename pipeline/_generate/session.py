"""A language model on its device, and which tokens its cache holds."""

import threading
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from pipeline._artifact.language import ADVANCE, LOGITS, Language
from pipeline.runtime import Model


class Session:
    """Each call names all its tokens, so threads and unfinished generators may take turns."""

    def __init__(self, model: Model, language: Language) -> None:
        self.model, self._batch = model, language.batch
        self._lock = threading.Lock()
        self._cached: list[int] = []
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
        while self._likeliest is None or tokens != self._cached:
            start = min(self._shared(tokens), len(tokens) - 1)
            # A call may be interrupted, and then what it was to overwrite must count as lost.
            self._likeliest = None
            del self._cached[start:]
            batch = tokens[start : start + self._batch]
            places = np.arange(start, start + len(batch), dtype=np.int32)
            try:
                likeliest = self.model[ADVANCE](np.array(batch, np.int32), places)
            except BaseException:
                self.model._accept_torn_state()
                raise
            self._cached += batch
            self._likeliest = likeliest.item()
        return self._likeliest

    def _shared(self, tokens: list[int]) -> int:
        """How many of the first tokens are in the cache."""
        count = min(len(tokens), len(self._cached))
        if tokens[:count] == self._cached[:count]:
            return count
        return next(at for at in range(count) if tokens[at] != self._cached[at])
