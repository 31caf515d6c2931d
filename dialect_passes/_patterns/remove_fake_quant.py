"""DQ(moves(Q(x)))  →  moves(x). This drops the rounding and the clamp, so it changes results."""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import Move
from dialect_passes._moves.move import remap
from dialect_passes._moves.routes import Route, find_route
from dialect_passes._moves.views import same_dims
from dialect_passes._quant.dissolved import Dissolved, read_dissolved_dequantize
from dialect_passes._quant.numbers import dequantize_number
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.build import scalar
from pipeline_ir.casts import Dequantize
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.quantization import Quantization
from pipeline_ir.tensors import reshape
from pipeline_ir.values import type_of

# Each move, and the float that it fills with.
Steps = list[tuple[Move, float | None]]


@dataclass(frozen=True)
class _Match:
    route: Route
    head: Steps
    tail: Steps


def _match(op: ir.Operation) -> _Match | Declined | None:
    end = _read_dequantize(op)
    route = find_route(end.source) if isinstance(end, Dissolved) else end
    if not isinstance(route, Route) or not isinstance(end, Dissolved):
        return route if isinstance(route, Declined) else None
    head = _carry(route.start.parameters, route.head)
    if isinstance(head, Declined):
        return head
    shapes = route.shapes
    q = head[0] if shapes is None else remap(head[0], same_dims(*shapes), len(shapes[1]), "packing")
    tail = q if isinstance(q, Declined) else _carry(q, route.tail)
    if isinstance(tail, Declined):
        return tail
    if not _agree(tail[0], end.parameters):
        return Declined("the dequantize has other parameters than the quantize")
    return _Match(route, head[1], tail[1])


def _read_dequantize(op: ir.Operation) -> Dissolved | Declined | None:
    if op.name == "quant.dcast":
        cast = Dequantize.of(op)
        return (
            Declined("it is no uniform dequantize of a ranked tensor")
            if cast is None
            else Dissolved(op.operands[0], cast.parameters)
        )
    found = read_dissolved_dequantize(op.result) if len(op.results) == 1 else None
    return found if isinstance(found, Dissolved) else None


def _carry(q: Quantization, moves: list[Move]) -> tuple[Quantization, Steps] | Declined:
    steps: Steps = []
    for move in moves:
        moved = move.forward(q)
        if isinstance(moved, Declined):
            return moved
        q, filler = moved, move.filler
        if filler is not None:
            values = dequantize_number(filler if q.signed else filler % (1 << bit_width(q.storage)), q)
            if values.min() != values.max() or (is_float(q.storage) and move.kind != "pad"):
                return Declined(f"the code that fills the {move.kind} stands for several values")
            filler = float(values.min())
        steps.append((move, filler))
    return q, steps


def _agree(first: Quantization, second: Quantization) -> bool:
    """A scale that was read back from its reciprocal may be off in its last place."""
    return (
        (first.storage, first.signed, first.expressed) == (second.storage, second.signed, second.expressed)
        and np.array_equal(first.zeros, second.zeros)
        and np.allclose(first.scales, second.scales, rtol=2.0**-22, atol=0)
    )


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    value = _replay(match.route.start.source, match.head)
    if shapes := match.route.shapes:
        value = reshape(value, shapes[1])
    return [_replay(value, match.tail)]


def _replay(value: ir.Value, steps: Steps) -> ir.Value:
    for move, filler in steps:
        with move.op.location:
            value = move.replay(value, None if filler is None else scalar(filler, type_of(value)))
    return value


REMOVE_PAIR = Pattern(
    "remove-pair",
    ("quant.dcast", "linalg.generic"),
    _match,
    _rewrite,
    "the quantize and dequantize were removed",
)
