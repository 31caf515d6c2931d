"""Sizes that depend on the data, each within a bound that follows from the model or that the user gives."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.control import DEFAULT_MOST_STEPS, STEPS
from pipeline_ir.measured import LARGEST_SIZE, build_measure
from pipeline_ir.sizes import Dim, Size

# By name. The one under None serves every size that has no other.
Bounds = Mapping[str | None, int]

_LONGEST_NAME = 40
# A size without a bound gets this one, so that the import can go on and find the others.
_STAND_IN = 128


class UnboundedError(CompileError):
    """A size depends on the data, and neither the model nor the user gives it a bound."""


@dataclass
class _Bounding:
    given: Bounds
    # Each size that has been met, and whether it has a bound.
    met: dict[str, bool] = field(default_factory=dict)

    @property
    def missing(self) -> list[str]:
        return [name for name, is_bounded in self.met.items() if not is_bounded]


_BOUNDING: ContextVar[_Bounding | None] = ContextVar("bounding", default=None)


@contextmanager
def bounding(bounds: Bounds) -> Iterator[None]:
    """Around an import. At its end, one error names all the bounds that are missing, or that nothing took."""
    state = _Bounding({name and short_name(name): bound for name, bound in bounds.items()})
    token = _BOUNDING.set(state)
    try:
        yield
    except (CompileError, ModelError) as error:
        if not state.missing:
            raise
        # Shapes that do not fit may be the stand-in's doing.
        causes = [str(error)] if isinstance(error, CompileError) else []
        raise UnboundedError("\n".join([*causes, _lacking(state.missing)])) from None
    finally:
        _BOUNDING.reset(token)
    if unknown := [name for name in bounds if name and short_name(name) not in (*state.met, STEPS)]:
        known = f"it has {', '.join(state.met)}" if state.met else "none of its sizes depends on the data"
        raise UsageError(
            f"--bound names {', '.join(map(repr, unknown))}, but the model has no such size: {known}"
        )
    if state.missing:
        raise UnboundedError(_lacking(state.missing))


def sizes_met() -> dict[str, bool]:
    """The import's own record, for code that takes back what it has built."""
    return state.met if (state := _BOUNDING.get()) else {}


def short_name(name: str) -> str:
    """Safe in a shell, and without its outer scopes if it is long: `/encoder/Range` gives `encoder.Range`."""
    scopes = re.findall(r"\w+", name, re.ASCII) or ["size"]
    while len(".".join(scopes)) > _LONGEST_NAME and len(scopes) > 1:
        del scopes[0]
    return ".".join(scopes)[-_LONGEST_NAME:]


def step_bound() -> int:
    """The most steps of a loop that only the data ends. Any bound may be that of what such a loop stacks."""
    given = state.given if (state := _BOUNDING.get()) else {}
    return given.get(STEPS) or max([DEFAULT_MOST_STEPS, *given.values()])


def bound_of(name: str, own: int | None) -> int:
    """`own` is the bound that follows from the model, if there is one."""
    name, state = short_name(name), _BOUNDING.get()
    given = state.given if state else {}
    if own is not None and own < LARGEST_SIZE:
        bound: int | None = min(own, given.get(name, own))
    else:
        bound = given.get(name, given.get(None))
    if state:
        state.met[name] = state.met.get(name, True) and bound is not None
    elif bound is None:
        raise UnboundedError(_lacking([name]))
    return _STAND_IN if bound is None else bound


def past_bound(name: str, bound: int) -> str:
    name = short_name(name)
    return f"the size {name} is past its bound of {bound}. Compile with a larger one: --bound {name}=N"


def measure(count: Tensor, name: str, least: int = 0, most: int | None = None) -> Dim:
    """The one integer in `count`, as a size. `most` is the bound that follows from the model."""
    name = short_name(name)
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


def _lacking(names: list[str]) -> str:
    flags = " ".join(f"--bound {name}=1024" for name in names)
    if len(names) == 1:
        return f"the size {names[0]} depends on the data, and has no bound. Give one, as in: {flags}"
    return (
        f"the sizes {', '.join(names)} depend on the data, and have no bounds. "
        f"Give them, as in: {flags}. Or give one for all: --bound 1024"
    )
