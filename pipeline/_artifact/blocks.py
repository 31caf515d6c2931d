"""An entry point's dispatches and controls as a tree."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline._artifact.manifest import Control, EntryPoint


@dataclass(frozen=True, eq=False)
class Loop:
    """A `repeat` or a `while`, and what lies before its `end`."""

    control: Control
    body: tuple["Block", ...]

    @cached_property
    def waits(self) -> bool:
        """Whether the host reads a word at any point of it."""
        return any(isinstance(block, Control) and block.waits for block in flattened([self]))

    def count(self, values: Sequence[int]) -> int:
        """The steps of a `repeat`, or the most steps of a `while`."""
        return max(values[self.control.formula], 0)


# A range is a *stretch*: the positions of the dispatches between two controls. A control is a `measure`.
Block = range | Control | Loop


def nested(entry: EntryPoint) -> tuple[Block, ...]:
    """The entry point has been validated. No stretch is empty."""
    body: list[Block] = []
    enclosing: list[tuple[Control, list[Block]]] = []
    start = 0
    for control in entry.controls:
        body += filter(None, [range(start, control.before)])
        start = control.before
        if control.kind == "measure":
            body.append(control)
        elif control.kind == "end":
            head, outer = enclosing.pop()
            body = [*outer, Loop(head, tuple(body))]
        else:
            enclosing.append((control, body))
            body = []
    return (*body, *filter(None, [range(start, len(entry.dispatches))]))


def flattened(blocks: Iterable[Block]) -> Iterator[range | Control]:
    """Every stretch, and every control but the ends, in program order."""
    for block in blocks:
        if isinstance(block, Loop):
            yield block.control
            yield from flattened(block.body)
        else:
            yield block
