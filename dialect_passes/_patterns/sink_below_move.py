"""move(DQ(x))  →  DQ(move(x)), for a slice, reshape, transpose, broadcast, pad, gather or max pool."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import Move, move_from
from dialect_passes._moves.move import Crossing
from dialect_passes._moves.origins import feeds_contraction
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Dequantize, dequantize
from pipeline_ir.traversal import users


@dataclass(frozen=True)
class _Match:
    dequantize: Dequantize
    crossings: list[Crossing]

    def __str__(self) -> str:
        return " and the ".join(dict.fromkeys(crossing.move.kind for crossing in self.crossings))


def _match(op: ir.Operation) -> _Match | Declined | None:
    cast = Dequantize.of(op)
    if cast is None:
        return None
    readers = users(op.result)
    moves = list({move.op: move for user in readers if (move := move_from(op.result, user))}.values())
    attempts = [_cross(cast, move) for move in moves]
    crossings = [attempt for attempt in attempts if isinstance(attempt, Crossing)]
    if not crossings:
        return next((attempt for attempt in attempts if isinstance(attempt, Declined)), None)

    q = cast.parameters
    added = [
        crossing.move.bytes_on_codes(q, crossing.move.size) - crossing.move.bytes_on_floats(q, 0)
        for crossing in crossings
    ]
    # The original dequantize is saved only if every user leaves it.
    if len(crossings) == len(readers) and sum(added) <= q.cast_bytes(moves[0].source_size):
        return _Match(cast, crossings)
    if paying := [crossing for crossing, cost in zip(crossings, added, strict=True) if cost <= 0]:
        return _Match(cast, paying)
    return Declined(f"dequantizing after the {crossings[0].move.kind} would move more bytes")


def _cross(cast: Dequantize, move: Move) -> Crossing | Declined:
    if move.is_free_in_a_contraction and feeds_contraction(move.op.result):
        return Declined(f"a matmul or convolution already reads the codes through the {move.kind}")
    return move.sink(cast.parameters)


def _rewrite(op: ir.Operation, match: _Match) -> Replacement:
    codes = match.dequantize.codes()
    replacement: dict[ir.Operation, ir.Value | None] = {}
    for crossing in match.crossings:
        last, *earlier = crossing.move.ops
        # A move's other operands, such as a gather's indices, may come after the dequantize.
        with ir.InsertionPoint(last), op.location:
            replacement[last] = dequantize(crossing.replay(codes), crossing.parameters)
        replacement.update(dict.fromkeys(earlier))
    return {**replacement, op: None}


SINK_BELOW_MOVE = Pattern(
    "sink-below-move", ("quant.dcast",), _match, _rewrite, "the dequantize moved below the {0}"
)
