"""Which storage buffers a dispatch binds, and where its tensors lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import CHECKS, PLACEMENT, SPAN
from pipeline_ir.attributes.declaration import holder_of
from pipeline_ir.attributes.records import Placement
from pipeline_ir.layout import BINDING_ALIGNMENT, VECTOR_BYTES, round_up
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import remembered_of_bodies
from pipeline_ir.traversal import arguments_of, body_of, producer, returned_values, symbol_name
from pipeline_kernels._analysis.custom import custom_op, is_custom_dispatch
from pipeline_kernels._analysis.ops import UPDATES
from pipeline_kernels._targets import Target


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
    """A tensor as a kernel sees it: `offset` bytes into a binding, or before it if that is negative."""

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
    function: ir.Operation, placements: Sequence[Placement], target: Target
) -> tuple[list[BoundRange], list[BindingOffset]]:
    """A binding for each tensor, so that layers share shaders. Past the limit, neighbours are merged."""
    if is_custom_dispatch(function):
        return _bind_custom(function, placements), []
    tensors = [
        _narrowed(tensor, function, n, placement, target.max_buffer_bytes)
        for n, (tensor, placement) in enumerate(zip(ranges_of(function, placements), placements, strict=True))
    ]
    binding_of = {tensor: tensor for tensor in tensors}
    while len(bindings := list(dict.fromkeys(binding_of.values()))) > target.max_bindings:
        pair = _closest_pair(bindings, function, target)
        joined = pair[0].joined(pair[1])
        binding_of = {tensor: joined if old in pair else old for tensor, old in binding_of.items()}
    return bindings, [
        BindingOffset(bindings.index(binding_of[tensor]), placement.offset - binding_of[tensor].start)
        for tensor, placement in zip(tensors, placements, strict=True)
    ]


def _bind_custom(function: ir.Operation, placements: Sequence[Placement]) -> list[BoundRange]:
    """The op's operands and then its results, though one argument may be two operands, or none."""
    tensors, op = ranges_of(function, placements), custom_op(function)
    return [*(tensors[operand.arg_number] for operand in op.operands), *tensors[-len(op.results) :]]


def span_of(function: ir.Operation, position: int) -> range | None:
    """For an argument, or after those a result: the elements that the dispatch keeps to, if it says."""
    arguments = arguments_of(function)
    own = updated_arguments(function).get(position - len(arguments), position)
    return SPAN.get(holder_of(arguments[own])) if own < len(arguments) else None


def _narrowed(
    tensor: BoundRange, function: ir.Operation, position: int, placement: Placement, limit: int
) -> BoundRange:
    """One that is too large is bound only around its span, or around the part of a concat that it is."""
    if (layout := placement.layout).nbytes <= limit:
        return tensor
    span = span_of(function, position)
    first = (span.start if span else layout.offset) * layout.bits // 8
    start = tensor.start + first - first % BINDING_ALIGNMENT
    end = tensor.start + round_up(span.stop * layout.bits // 8, VECTOR_BYTES) if span else tensor.end
    if end - start > limit:
        value = [*arguments_of(function), *returned_values(function)][position]
        raise CompileError(f"a {value.type} takes {end - start} bytes, and the target binds at most {limit}")
    return replace(tensor, start=start, end=end)


def _closest_pair(
    bindings: Sequence[BoundRange], function: ir.Operation, target: Target
) -> tuple[BoundRange, BoundRange]:
    """Two of one allocation. Those that are only read come first, since merging them adds no barrier."""
    ordered = sorted(bindings, key=lambda binding: (binding.buffer, binding.start))
    pairs = [
        (a, b)
        for n, a in enumerate(ordered)
        for b in ordered[n + 1 : n + 4]
        if a.buffer == b.buffer and b.end - a.start <= target.max_buffer_bytes
    ]
    if not pairs:
        raise CompileError(
            f"{describe_location(function.location)}: {symbol_name(function)} reads {len(bindings)} "
            f"allocations, and the target binds at most {target.max_bindings} at once"
        )
    return min(pairs, key=lambda pair: (pair[0].writes + pair[1].writes, pair[1].start - pair[0].end))
