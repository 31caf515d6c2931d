"""Q(moves(DQ(x)))  →  moves(x), with the moves replayed on the codes.

With other parameters the pair stays, but side by side, where the tensor is smallest.
"""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import Move, read_move
from dialect_passes._moves.move import Crossing, estimated_size
from dialect_passes._moves.origins import HORIZON, loop_between, origins
from dialect_passes._moves.pad import Pad
from dialect_passes._quant.numbers import keeps_steps
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Dequantize, Quantize, dequantize
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.elements import known_constant
from pipeline_ir.quantization import Quantization, storage_limits
from pipeline_ir.traversal import has_one_user, producer

_UNREADABLE = Declined("the rewrites take only ranked tensors of the usual types, whose blocks are static")


@dataclass(frozen=True)
class _Match:
    """The dequantize sinks through some of the moves, and the quantize rises through the rest to meet it."""

    dequantize: Dequantize
    sunk: list[Crossing]
    quantize: Quantize
    hoisted: list[Crossing]

    @property
    def pair(self) -> tuple[Quantization, Quantization]:
        first = self.sunk[-1].parameters if self.sunk else self.dequantize.parameters
        return first, self.hoisted[0].parameters if self.hoisted else self.quantize.parameters

    @property
    def obstacle(self) -> str | None:
        """What keeps the pair from being the identity."""
        first, second = self.pair
        if (first.storage, first.signed) != (second.storage, second.signed):
            return "their storage types differ"
        if not np.array_equal(first.zeros, second.zeros):
            return "their zero points differ"
        if not keeps_steps(first, second, rounding=self.quantize.rounding):
            same = np.array_equal(first.scales, second.scales)
            return f"{first.expressed} does not keep every code apart" if same else "their scales differ"
        if not _never_clamps(self, second):
            return f"the quantize may clamp to [{second.low}, {second.high}]"
        return None

    def __str__(self) -> str:
        count = len(self.sunk) + len(self.hoisted)
        outcome = "dequantize and quantize met" if self.obstacle else "dequantize and quantize cancelled"
        return (
            f"{outcome}, with {count} op{'s' if count > 1 else ''} replayed on the codes"
            if count
            else outcome
        )


def _match(op: ir.Operation) -> _Match | Declined | None:
    quantize = Quantize.of(op)
    moves = _moves_above(op)
    first = producer(moves[0].source if moves else op.operands[0], "quant.dcast")
    cast = Dequantize.of(first)
    if quantize is None or cast is None:
        return None if first is None else _UNREADABLE

    sunk = _sink(cast, moves)
    sinkable = [crossing for crossing in sunk if isinstance(crossing, Crossing)]
    hoisted = _hoist(quantize, moves, len(sinkable))
    hoistable = [crossing for crossing in hoisted[::-1] if isinstance(crossing, Crossing)]
    meetings = range(len(moves) - len(hoistable), len(sinkable) + 1)
    if not meetings:
        return next(refusal for refusal in sunk if isinstance(refusal, Declined))
    sizes = [estimated_size(cast.op.result.type.shape), *(move.size for move in moves)]
    at = min(meetings, key=sizes.__getitem__)
    match = _Match(cast, sinkable[:at], quantize, hoistable[at - meetings.start :])
    obstacle = None if moves else match.obstacle
    return match if obstacle is None else Declined(obstacle)


def _moves_above(quantize: ir.Operation) -> list[Move]:
    """First to last. Moves that others use too are replayed once for each, so few are followed.

    None is followed out of a loop, since it would be replayed in every step.
    """
    moves: list[Move] = []
    value, shared = quantize.operands[0], 0
    while shared < HORIZON and (move := read_move(producer(value))) and not loop_between(value, quantize):
        shared += shared > 0 or not has_one_user(value)
        moves.append(move)
        value = move.source
    return moves[::-1]


def _sink(cast: Dequantize, moves: list[Move]) -> list[Crossing | Declined]:
    steps: list[Crossing | Declined] = []
    q = cast.parameters
    for move in moves:
        steps.append(step := move.sink(q))
        if isinstance(step, Declined):
            break
        q = step.parameters
    return steps


def _hoist(quantize: Quantize, moves: list[Move], sinkable: int) -> list[Crossing | Declined]:
    """Other rewrites cannot see through a pad with a table of fillers, so one is built only if needed."""
    steps: list[Crossing | Declined] = []
    q = quantize.parameters
    for at, move in reversed(list(enumerate(moves))):
        hoist = move.hoist_by_cells if isinstance(move, Pad) and at >= sinkable else move.hoist
        steps.append(step := hoist(q, rounding=quantize.rounding))
        if isinstance(step, Declined):
            break
        q = step.parameters
    return steps


def _never_clamps(match: _Match, q: Quantization) -> bool:
    """A type's range says nothing of the bits that a storage cast puts in it. Only their origin does."""
    has_infinities = q.storage == "f8E5M2"
    if (q.low, q.high) == storage_limits(q.storage, q.signed) and not has_infinities:
        return True
    fillers = [crossing.code for crossing in match.sunk if crossing.code is not None]
    if not all(q.low <= code <= q.high for code in fillers):
        return False
    quantized = match.dequantize.op.operands[0]
    cast = producer(quantized, "quant.scast")
    return all(_is_within(origin, q) for origin in origins(quantized if cast is None else cast.operands[0]))


def _is_within(codes: ir.Value, q: Quantization) -> bool:
    cast = producer(codes, "quant.scast")
    if quantize := Quantize.of(producer(codes if cast is None else cast.operands[0])):
        made = quantize.parameters
        return q.low <= made.low and made.high <= q.high
    array = known_constant(codes)
    if array is None or is_float(q.storage):
        return False
    array = array.astype(np.int64) if q.signed else array.astype(np.int64) % (1 << bit_width(q.storage))
    return bool(((q.low <= array) & (array <= q.high)).all())


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    codes = match.dequantize.codes()
    for crossing in match.sunk:
        codes = crossing.replay(codes)
    if match.obstacle:
        first, second = match.pair
        codes = match.quantize.apply(dequantize(codes, first), second)
    for crossing in match.hoisted:
        codes = crossing.replay(codes)
    replayed = [op for crossing in reversed(match.sunk + match.hoisted) for op in crossing.move.ops]
    return {**match.quantize.replaced_by(codes), **dict.fromkeys(replayed)}


CANCEL_PAIR = Pattern("cancel-pair", ("quant.qcast",), _match, _rewrite, "{0}")
