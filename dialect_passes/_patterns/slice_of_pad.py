"""slice(pad(x))  →  slice(x), where the slice reads no padding."""

from torch_mlir import ir

from dialect_passes._moves.pad import read_pad
from dialect_passes._moves.slices import AxisSlice, take
from dialect_passes._moves.views import Slice, read_slice
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.traversal import producer

Match = tuple[Slice, ir.Value, list[AxisSlice]]


def _match(op: ir.Operation) -> Match | Declined | None:
    pad = read_pad(producer(op.operands[0], "tensor.pad"))
    slice_ = read_slice(op) if pad else None
    if pad is None or slice_ is None or 0 in slice_.sizes:
        return None
    spans, unpadded = [], pad.followed()
    for dim, (wanted, real) in enumerate(zip(slice_.spans, pad.spans, strict=True)):
        inside = wanted if dim in unpadded else wanted.within(real)
        if inside is None or inside.size != wanted.size:
            return Declined(f"the slice {'may read' if inside is None else 'reads'} some of the padding")
        spans.append(inside)
    return slice_, pad.source, spans


def _rewrite(_: ir.Operation, match: Match) -> Replacement:
    slice_, source, spans = match
    return [slice_.reduced(take(source, spans))]


SLICE_OF_PAD = Pattern(
    "slice-of-pad", ("tensor.extract_slice",), _match, _rewrite, "the slice no longer goes through the pad"
)
