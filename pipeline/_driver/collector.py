"""Python's garbage collector, which would keep visiting the many lasting objects that a phase makes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 500_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """The setting belongs to the process, so only the thread that raised it puts it back."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _ALLOCATIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
