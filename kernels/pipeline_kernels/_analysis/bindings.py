"""Which storage buffers a dispatch binds, and where its tensors lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import CHECKS, PLACEMENT
from pipeline_ir.attributes.records import Placement
from pipeline_ir.remembering import remembered_of_bodies
from pipeline_ir.traversal import body_of, producer, returned_values, symbol_name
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


@remembered_of_bodies
def updated_arguments(function: ir.Operation) -> dict[int, int]:
    """By position: for each result that is written in place, the argument whose memory it shares."""
    updates = (producer(value, *UPDATES) for value in returned_values(function))
    return {n: op.operands[1].arg_number for n, op in enumerate(updates) if op}


def ranges_of(function: ir.Operation, placements: Sequence[Placement]) -> list[BoundRange]:
    arguments, updated = len(body_of(function).arguments), updated_arguments(function).values()
    return [
        BoundRange(placement.buffer, placement.offset, placement.end, n >= arguments or n in updated)
        for n, placement in enumerate(placements)
    ]


def bind(
    function: ir.Operation, placements: Sequence[Placement], max_bindings: int
) -> tuple[list[BoundRange], list[BindingOffset]]:
    """A binding for each tensor, so that layers share shaders. Past the limit, neighbours are merged."""
    tensors = ranges_of(function, placements)
    binding_of = {tensor: tensor for tensor in tensors}
    while len(bindings := list(dict.fromkeys(binding_of.values()))) > max_bindings:
        pair = _closest_pair(bindings, function, max_bindings)
        joined = pair[0].joined(pair[1])
        binding_of = {tensor: joined if old in pair else old for tensor, old in binding_of.items()}
    return bindings, [
        BindingOffset(bindings.index(binding_of[tensor]), tensor.start - binding_of[tensor].start)
        for tensor in tensors
    ]


def _closest_pair(
    bindings: Sequence[BoundRange], function: ir.Operation, limit: int
) -> tuple[BoundRange, BoundRange]:
    """Two of one allocation. Those that are only read come first, since merging them adds no barrier."""
    ordered = sorted(bindings, key=lambda binding: (binding.buffer, binding.start))
    pairs = [(a, b) for n, a in enumerate(ordered) for b in ordered[n + 1 : n + 4] if a.buffer == b.buffer]
    if not pairs:
        raise CompileError(
            f"{symbol_name(function)} reads {len(bindings)} allocations, "
            f"and the target binds at most {limit} at once"
        )
    return min(pairs, key=lambda pair: (pair[0].writes + pair[1].writes, pair[1].start - pair[0].end))
