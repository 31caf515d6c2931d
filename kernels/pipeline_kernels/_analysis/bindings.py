"""Which storage buffers a dispatch binds, and where its tensors lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import CHECKS, PLACEMENT
from pipeline_ir.attributes.records import Placement
from pipeline_ir.traversal import body_of, producer, returned_values
from pipeline_kernels._analysis.ops import UPDATES


@dataclass(frozen=True)
class BoundRange:
    """The bytes of an allocation that one binding covers."""

    buffer: int
    start: int
    end: int
    writes: bool

    def joined(self, other: "BoundRange") -> "BoundRange":
        return BoundRange(
            self.buffer, min(self.start, other.start), max(self.end, other.end), self.writes or other.writes
        )


@dataclass(frozen=True)
class BindingOffset:
    """A tensor as a kernel sees it: `offset` bytes into a binding."""

    binding: int
    offset: int


def placements_of(call: ir.Operation) -> tuple[Placement, ...]:
    """Those of a dispatch's arguments, then of its results, then of its checks if it has any."""
    checks = CHECKS.get(call)
    return (*map(PLACEMENT.of, (*call.operands, *call.results)), *([checks] if checks else []))


def updated_arguments(function: ir.Operation) -> dict[int, int]:
    """For each result that is written in place, the argument whose memory it takes over."""
    updates = (producer(value, *UPDATES) for value in returned_values(function))
    return {n: op.operands[1].arg_number for n, op in enumerate(updates) if op}


def bind(
    function: ir.Operation, placements: Sequence[Placement], max_bindings: int
) -> tuple[list[BoundRange], list[BindingOffset]]:
    """One binding per tensor, which keeps kernels alike and barriers exact, until there are too many."""
    arguments = len(body_of(function).arguments)
    updated = updated_arguments(function).values()
    own = [
        BoundRange(x.buffer, x.offset, x.end, n >= arguments or n in updated)
        for n, x in enumerate(placements)
    ]
    windows = list(dict.fromkeys(own))
    home = {window: window for window in windows}
    while len(windows) > max_bindings:
        first, second = _closest_pair(windows, function, max_bindings)
        joined = first.joined(second)
        windows = list(dict.fromkeys(joined if each in (first, second) else each for each in windows))
        home = {window: joined if at in (first, second) else at for window, at in home.items()}
    return windows, [BindingOffset(windows.index(home[each]), each.start - home[each].start) for each in own]


def _closest_pair(
    windows: Sequence[BoundRange], function: ir.Operation, limit: int
) -> tuple[BoundRange, BoundRange]:
    ordered = sorted(windows, key=lambda window: (window.buffer, window.start))
    pairs = [(a, b) for n, a in enumerate(ordered) for b in ordered[n + 1 : n + 4] if a.buffer == b.buffer]
    if not pairs:
        name = function.attributes["sym_name"].value
        raise CompileError(
            f"{name} reads {len(windows)} allocations, and the target binds at most {limit} at once"
        )
    return min(pairs, key=lambda pair: (pair[0].writes + pair[1].writes, pair[1].start - pair[0].end))
