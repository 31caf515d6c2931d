"""Traces the codes of a dequantize back to a quantize, through moves and at most one pack and unpack:

    Q → moves → pack two int4 in a byte → unpack → moves → DQ

Packing can be written in many ways, so it is recognised by evaluating it: every code, tried at every
position, must come back unchanged.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import Move, move_from, read_move
from dialect_passes._quant.dissolved import Dissolved, read_dissolved_quantize
from dialect_passes._rewriting.pattern import Declined
from pipeline_errors import CompileError, ModelError
from pipeline_ir.casts import Quantize
from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.scalar_ops import storage_of
from pipeline_ir.traversal import dependencies, producer, users
from pipeline_ir.values import is_static

_CASTS = ("quant.scast", "builtin.unrealized_conversion_cast")
_MOST_VALUES = 96
_MOST_PACKED_BITS = 4
# With fewer trials, two positions would too often hold the same codes in all of them.
_TRIALS = 16


@dataclass(frozen=True)
class Route:
    """The codes go through `head`, then a packing from one of `shapes` to the other, then `tail`."""

    start: Dissolved
    head: list[Move]
    shapes: tuple[list[int], list[int]] | None
    tail: list[Move]


def find_route(codes: ir.Value) -> Route | Declined | None:
    """How these codes come from a quantize. None if they come from none."""
    tail: list[Move] = []
    value = _uncast(codes)
    while move := read_move(producer(value)):
        tail.append(move)
        value = _uncast(move.source)
    tail.reverse()
    if start := _read_quantize(value):
        return Route(start, [], None, tail)

    between = _values_above(value)
    starts = [(ancestor, start) for ancestor in between if (start := _read_quantize(ancestor))]
    if not starts:
        return None
    if len(starts) > 1:
        return Declined("the codes come from several quantizes")
    if not all(map(is_static, between)):
        return Declined("the ops between can be tried only on static shapes")
    route = _bypass_packing(*starts[0], between, value, tail)
    return route or Declined(
        "the ops between do not give back the quantize's codes in the dequantize's shape"
    )


def _bypass_packing(
    first: ir.Value, start: Dissolved, between: list[ir.Value], last: ir.Value, tail: list[Move]
) -> Route | None:
    """Skips the longest stretch that changes nothing, so padding that only served the packing goes too."""
    q = start.parameters
    bits = max(q.high - q.low, 1).bit_length() if not is_float(q.storage) else bit_width(q.storage)
    if bits > _MOST_PACKED_BITS:
        return None
    head = _moves_below(first, between)
    before = [first, *(move.op.result for move in head)]
    after = [last, *takewhile(is_static, (move.op.result for move in tail))]
    pairs = [(i, j) for i in range(len(before)) for j in reversed(range(len(after)))]
    codes = np.arange(1 << bits) if is_float(q.storage) else np.arange(q.low, q.high + 1)
    for trial in _trials(codes, first.type.shape):
        known = _evaluate([*before, *after], first, trial)
        if known is None:
            return None
        pairs = [(i, j) for i, j in pairs if np.array_equal(known[before[i]], known[after[j]])]
    if not pairs:
        return None
    i, j = pairs[0]
    return Route(start, head[:i], (before[i].type.shape, after[j].type.shape), tail[j:])


def _evaluate(values: list[ir.Value], first: ir.Value, codes: Array) -> dict[ir.Value, Array] | None:
    """Evaluates `values` with `codes` in `first`. Each is flattened, and masked to the width of a code."""
    storage = storage_of(first)
    dtype, mask = dtype_of(storage), (1 << bit_width(storage)) - 1
    evaluator = Evaluator({first: (codes.astype(np.int64) & mask).astype(f"u{dtype.itemsize}").view(dtype)})
    try:
        if any(evaluator.get(value) is None for value in values):
            return None
    except (CompileError, ModelError):  # A constant was elided, or has a type that numpy lacks.
        return None
    arrays = ((value, evaluator.known[value].ravel()) for value in values)
    return {value: array.view(f"u{array.itemsize}") & mask for value, array in arrays}


def _trials(codes: Array, shape: list[int]) -> Array:
    """Test tensors in which each position takes every code, in a random order of its own."""
    stacked = np.resize(codes.astype(np.int16), _TRIALS).reshape(-1, *[1] * len(shape))
    return np.random.default_rng(0).permuted(np.broadcast_to(stacked, [_TRIALS, *shape]), axis=0)


def _values_above(value: ir.Value) -> list[ir.Value]:
    """The codes and packed words that a value is made from, up to the quantizes."""
    found = [value]
    for ancestor in found:
        op = producer(ancestor)
        if op is not None and len(found) < _MOST_VALUES and not _read_quantize(ancestor):
            found += [
                source
                for source in dict.fromkeys(dependencies(op))
                if _may_hold_codes(source) and source not in found
            ]
    return found


def _moves_below(value: ir.Value, between: list[ir.Value]) -> list[Move]:
    moves: list[Move] = []
    while True:
        readers = [op for op in users(value) if len(op.results) == 1 and op.result in between]
        if len(readers) != 1:
            return moves
        if readers[0].name in _CASTS:
            value = readers[0].result
        elif move := move_from(value, readers[0]):
            moves.append(move)
            value = move.op.result
        else:
            return moves


def _read_quantize(value: ir.Value) -> Dissolved | None:
    if quantize := Quantize.of(producer(value)):
        return Dissolved(quantize.source, quantize.parameters)
    found = read_dissolved_quantize(value) if producer(value, "linalg.generic") else None
    return found if isinstance(found, Dissolved) else None


def _may_hold_codes(value: ir.Value) -> bool:
    if not isinstance(value.type, ir.RankedTensorType):
        return False
    return not isinstance(value.type.element_type, ir.FloatType) or value.type.element_type.width <= 8


def _uncast(value: ir.Value) -> ir.Value:
    while (cast := producer(value, *_CASTS)) and len(cast.operands) == 1:
        value = cast.operands[0]
    return value
