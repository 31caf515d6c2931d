"""What a rewrite consists of, and what it reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from torch_mlir import ir

Match = TypeVar("Match")

# The values that replace the root's results. Or, for each of several ops in turn, the value that replaces
# its result, where None erases the op if nothing uses it any more.
Replacement: TypeAlias = Sequence[ir.Value] | Mapping[ir.Operation, ir.Value | None]


@dataclass(frozen=True)
class Declined:
    """Why a pattern leaves alone something that it might be expected to rewrite."""

    reason: str


@dataclass(frozen=True)
class Pattern(Generic[Match]):
    """A rewrite of the ops named in `roots`.

    `match` only reads the IR. It returns a record of what it found, a reason to decline, or None or False
    where the pattern does not apply to the op. `rewrite` takes the op and that record, and builds before it.
    `summary` says what happened, and may refer to the record as `{0}`.
    """

    name: str
    roots: tuple[str, ...]
    match: Callable[[ir.Operation], Match | Declined | None]
    rewrite: Callable[[ir.Operation, Match], Replacement]
    summary: str = "rewritten"

    def __post_init__(self) -> None:
        if isinstance(self.roots, str):
            object.__setattr__(self, "roots", (self.roots,))


@dataclass(frozen=True)
class Remark:
    """A rewrite that fired, or one that declined and why."""

    pass_name: str
    pattern: str
    fired: bool
    message: str
    location: str
