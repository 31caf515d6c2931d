"""Caches for what is read from the IR. None is global, so none keeps a context alive past its user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

__all__ = [
    "forget_ops",
    "keeping_bodies",
    "lazy",
    "remembered",
    "remembered_of_bodies",
    "remembered_of_ops",
    "remembering",
    "unchanging",
]

T = TypeVar("T")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Answers = ContextVar[dict[Any, Any] | None]

_OF_CONSTANTS: _Answers = ContextVar("of_constants", default=None)
_OF_OPS: _Answers = ContextVar("of_ops", default=None)
_OF_BODIES: _Answers = ContextVar("of_bodies", default=None)


@contextmanager
def remembering(answers: dict[Any, Any] | None = None) -> Iterator[None]:
    """Turns on `remembered`, for work within one context. Blocks that are given one dict share a cache."""
    yield from _scope(_OF_CONSTANTS, {} if answers is None else answers)


@contextmanager
def unchanging() -> Iterator[None]:
    """Turns on `remembered_of_ops`. Within it, whatever erases an op or changes one calls `forget_ops`."""
    yield from _scope(_OF_OPS, {})


@contextmanager
def keeping_bodies(answers: dict[Any, Any] | None) -> Iterator[None]:
    """Given a dict, turns on `remembered_of_bodies`, for work that changes no op in a dispatch."""
    yield from _scope(_OF_BODIES, answers)


def forget_ops() -> None:
    if answers := _OF_OPS.get():
        answers.clear()


def remembered(function: _Function) -> _Function:
    """For a function of types and attributes, which never change."""
    return _cached(function, _OF_CONSTANTS)


def remembered_of_ops(function: _Function) -> _Function:
    """For a function of ops and values. Callers share its result, so they must not change it."""
    return _cached(function, _OF_OPS)


def remembered_of_bodies(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """For a function of a dispatch's body. It goes by name, so the dispatch's own attributes may change."""

    @wraps(function)
    def cached(dispatch: Any) -> T:
        if (answers := _OF_BODIES.get()) is None:
            return function(dispatch)
        if (key := (function, dispatch.attributes["sym_name"].value)) not in answers:
            answers[key] = function(dispatch)
        return answers[key]

    return cached


class _Lazy(Generic[T]):
    """`cached_property` without Python 3.11's lock, which costs more than most of what it guards."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        value = instance.__dict__[self._name] = self._compute(instance)
        return value


if TYPE_CHECKING:
    from functools import cached_property as lazy
else:
    lazy = _Lazy


def _scope(variable: _Answers, answers: dict[Any, Any] | None) -> Iterator[None]:
    token = variable.set(answers)
    try:
        yield
    finally:
        variable.reset(token)


def _cached(function: _Function, variable: _Answers) -> _Function:
    @wraps(function)
    def cached(*arguments: Any) -> Any:
        answers = variable.get()
        if answers is None:
            return function(*arguments)
        key = (function, arguments)
        answer = answers.get(key, key)
        if answer is key:
            answer = answers[key] = function(*arguments)
        return answer

    return cast(_Function, cached)
