"""slice(pad(x))  →  slice(x), where the slice reads no padding."""

from torch_mlir import ir

from dialect_passes._moves.pad import read_pad
from dialect_passes._moves.views import read_slice
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.tensors import reshape, take
from pipeline_ir.traversal import producer

Match = tuple[ir.Value, list[range]]


def _match(op: ir.Operation) -> Match | Declined | None:
    pad = read_pad(producer(op.operands[0], "tensor.pad"))
    slice_ = read_slice(op) if pad else None
    if pad is None or slice_ is None or not slice_.size or slice_.static_positions is None:
        return None
    pairs = list(zip(slice_.static_positions, pad.positions, strict=True))
    if not all(wanted[0] in real and wanted[-1] in real for wanted, real in pairs):
        return Declined("the slice reads some of the padding")
    return pad.source, [
        range(each.start - real.start, each.stop - real.start, each.step) for each, real in pairs
    ]


def _rewrite(op: ir.Operation, match: Match) -> Replacement:
    return [reshape(take(*match), op.result.type.shape)]


SLICE_OF_PAD = Pattern(
    "slice-of-pad", ("tensor.extract_slice",), _match, _rewrite, "the slice no longer goes through the pad"
)
