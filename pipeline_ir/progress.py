"""How a step deep inside a pass tells whoever runs that pass how far it has come."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
# Each thread has its own, so compilations do not hear each other.
_LISTENER: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Callable[[str, int, int], None]) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def report(step: str, done: int = 0, total: int = 0) -> None:
    if listener := _LISTENER.get():
        listener(step, done, total)


def counted(items: Collection[T], step: str = "") -> Iterator[T]:
    """The items, with a report as each is done."""
    for done, item in enumerate(items, 1):
        yield item
        report(step, done, len(items))
