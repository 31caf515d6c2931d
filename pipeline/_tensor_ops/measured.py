"""Sizes that depend on the data, each within a bound that follows from the model or that the user gives."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

import numpy as np

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.control import DEFAULT_MOST_STEPS, STEPS
from pipeline_ir.measured import LARGEST_SIZE, build_measure
from pipeline_ir.sizes import Dim, Size

# By name. The one under None serves every size that has no other.
Bounds = Mapping[str | None, int]

_BOUNDS: ContextVar[Bounds] = ContextVar("bounds", default=MappingProxyType({}))


class UnboundedError(CompileError):
    """A size depends on the data, and neither the model nor the user gives it a bound."""


@contextmanager
def bounding(bounds: Bounds) -> Iterator[None]:
    token = _BOUNDS.set(bounds)
    try:
        yield
    finally:
        _BOUNDS.reset(token)


def step_bound() -> int:
    """The most steps of a loop that only the data ends."""
    return _BOUNDS.get().get(STEPS, DEFAULT_MOST_STEPS)


def bound_of(name: str, own: int | None) -> int:
    """`own` is the bound that follows from the model, if there is one."""
    given = _BOUNDS.get()
    if own is not None and own < LARGEST_SIZE:
        return min(own, given.get(name, own))
    if (bound := given.get(name, given.get(None))) is None:
        raise UnboundedError(
            f"the size {name} depends on the data, and has no bound. Give one, as in: {_flag(name, 1024)}"
        )
    return bound


def past_bound(name: str, bound: int) -> str:
    return f"the size {name} is past its bound of {bound}. Compile with a larger one: {_flag(name, 'N')}"


def measure(count: Tensor, name: str, least: int = 0, most: int | None = None) -> Dim:
    """The one integer in `count`, as a size. `most` is the bound that follows from the model."""
    if count.known is not None:
        known = count.known.flat[0]
        size = known if isinstance(known, Size) else int(known)
        require_at_most(least, size, f"{name} is under {least}")
        return size
    scalar, bound = reshape(count, ()), max(bound_of(name, most), least)
    if bound == least:
        require(compare("eq", scalar, least), past_bound(name, bound))
        return least
    wide = np.int32 if np.can_cast(count.dtype, np.int32) else np.int64
    return build_measure(
        lambda: scalar.unchecked_at().to(wide).value, name, least, bound, past_bound(name, bound)
    )


def _flag(name: str, bound: object) -> str:
    return f"--bound {shlex.quote(f'{name}={bound}')}"
