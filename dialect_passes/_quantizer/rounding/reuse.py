"""Keeps rounded weights for work that quantizes one model many times."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from dialect_passes._quantizer.storing import Rounded
from pipeline_ir.dtypes import Array

_KNOWN: ContextVar[dict[Hashable, Rounded] | None] = ContextVar("rounded", default=None)


@contextmanager
def reusing_codes() -> Iterator[None]:
    """Within it, copies of one module round the same weights in the same way only once."""
    token = _KNOWN.set({})
    try:
        yield
    finally:
        _KNOWN.reset(token)


def reused(label: Hashable, arrays: Sequence[Array], compute: Callable[[], Rounded]) -> Rounded:
    """The label and the contents of the arrays are all that the result depends on."""
    if (known := _KNOWN.get()) is None:
        return compute()
    key = label, *(hashlib.sha256(np.ascontiguousarray(x).view(np.uint8).data).digest() for x in arrays)
    if key not in known:
        known[key] = compute()
    return known[key]
