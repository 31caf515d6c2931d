"""Q(move(x))  →  move(Q(x)), for a slice, reshape, transpose, broadcast, pad, gather or max pool."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import Move, read_move
from dialect_passes._moves.move import Crossing
from dialect_passes._moves.origins import has_dequantized_origin
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Quantize
from pipeline_ir.traversal import has_one_user, producer


@dataclass(frozen=True)
class _Match:
    quantize: Quantize
    crossing: Crossing


def _match(op: ir.Operation) -> _Match | Declined | None:
    quantize = Quantize.of(op)
    move = read_move(producer(op.operands[0]))
    if quantize is None or move is None:
        return None
    if not has_one_user(quantize.source):
        return Declined(f"the {move.kind} has other users")
    crossing = move.hoist(quantize.parameters, rounding=quantize.rounding)
    if isinstance(crossing, Declined):
        return crossing
    if not _pays(move, quantize):
        return Declined(f"quantizing before the {move.kind} would move more bytes")
    return _Match(quantize, crossing)


def _pays(move: Move, quantize: Quantize) -> bool:
    if move.source_size <= move.size:
        return True
    if move.is_view:
        return False
    if (
        move.kind == "max pool"
        and producer(move.source, "tensor.concat")
        and has_dequantized_origin(move.source)
    ):
        return True  # The quantize goes on up, and the float cat disappears.
    q = quantize.parameters
    # Floats that something else needs stay in memory, so their quantize could not fuse with their producer.
    return has_one_user(move.source) and move.bytes_on_codes(q, move.source_size) <= move.bytes_on_floats(
        q, move.size
    )


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    move = match.crossing.move
    codes = match.crossing.replay(match.quantize.apply(move.source, match.crossing.parameters))
    return {**match.quantize.replaced_by(codes), **dict.fromkeys(move.ops)}


HOIST_OVER_MOVE = Pattern(
    "hoist-over-move",
    ("quant.qcast",),
    _match,
    _rewrite,
    "the quantize moved above the {0.crossing.move.kind}",
)
