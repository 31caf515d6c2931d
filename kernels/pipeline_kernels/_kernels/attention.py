"""Attention in one pass over the keys, with a running softmax and no scores in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_kernels._analysis.contraction import EXTENT, GUARDED_LOGITS, LOGITS, Contraction
from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._analysis.layout import round_up
from pipeline_kernels._analysis.ops import Generic, top_level_ops
from pipeline_kernels._analysis.records import ROLE, text
from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.functions import exp
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.steps import multiply
from pipeline_kernels._kernels.tiles import Linear

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Attention:
    scores: Contraction
    logits: Generic
    mix: Contraction

    @staticmethod
    def find(function: ir.Operation) -> Attention | None:
        logits = next(
            (op for op in top_level_ops(function) if text(op, ROLE) in (LOGITS, GUARDED_LOGITS)), None
        )
        if logits is None:
            return None
        scores, mix = Contraction.all_in(function)
        return Attention(scores, Generic(logits), mix)


def emit_attention(kernel: Kernel, config: Config) -> None:
    """`config.columns` invocations share a query's features, and `config.lanes` such teams share its keys."""
    attention, b, at = Attention.find(kernel.function), kernel.b, kernel.elements.register
    assert attention is not None
    scores, mix, team = attention.scores, attention.mix, config.columns
    batches, queries, keys, _, features = scores.sizes
    width, padded = (
        mix.sizes.columns // team,
        round_up(queries, config.workgroup) if config.uniform_rows else queries,
    )

    with kernel.invocations(batches * padded, config.workgroup, config.lanes * team) as (
        item,
        lane,
        is_active,
    ):
        batch, query, key_lane, member = (
            item // padded,
            (item % padded).clamp(0, queries - 1),
            lane // team,
            lane % team,
        )
        inputs = [member * (features // team) + n for n in range(features // team)]
        outputs = [member * width + n for n in range(width)]
        q = [at(scores.left, batch, query, ZERO, j) for j in inputs]

        def logit(key: Index) -> Reg:
            inside = key.clamp(0, keys - 1)
            k = [at(scores.right, batch, inside, ZERO, j) for j in inputs]
            share = multiply(b, [b.constant(0, "f32")], [q], [k], packed=False)
            (score,) = kernel.across_lanes(member, share, lambda x, y: [x[0] + y[0]])
            kernel.elements.assume(scores.result, score)
            return b.below(key, keys).select(at(attention.logits.op.result, batch, query, inside), -math.inf)

        def take(turn: Index, state: list[Reg]) -> list[Reg]:
            block = [turn * config.depth + n for n in range(config.depth)]
            logits, top = [logit(key) for key in block], state[0]
            for each in logits:
                top = (each > top).select(each, top)
            weights = [exp(each - top) for each in logits]
            total, *sums = _rebased(state, top)
            values = [
                [at(mix.right, batch, n, ZERO, key.clamp(0, keys - 1)) for key in block] for n in outputs
            ]
            return [top, sum(weights, total), *multiply(b, sums, [weights], values, packed=False)]

        def merge(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
            top = (mine[0] > theirs[0]).select(mine[0], theirs[0])
            return [top, *(x + y for x, y in zip(_rebased(mine, top), _rebased(theirs, top), strict=True))]

        extent = _extent(kernel, attention.logits, batch, query)
        start = [b.constant(_LOWEST, "f32"), *[b.constant(0, "f32")] * (width + 1)]
        state = b.loop(
            -(-keys // config.depth),
            start,
            take,
            key_lane,
            extent and (extent + (config.depth - 1)) / config.depth,
        )
        _, total, *sums = kernel.across_lanes(key_lane, state, merge, stride=team)
        if text(attention.logits.op, ROLE) == GUARDED_LOGITS:
            total = total.equals(0).select(1.0, total)
        wanted = is_active & b.below(item % padded, queries) & b.below(key_lane, 1)
        (linear,) = Linear.all_in(kernel.function, [mix])
        linear.write(
            kernel, [((batch, query, n), [x / total], wanted) for n, x in zip(outputs, sums, strict=True)]
        )


def _rebased(state: list[Reg], top: Reg) -> list[Reg]:
    """A state is the largest logit so far, and sums that are weighted relative to it.

    Gives them relative to `top`.
    """
    factor = exp(state[0] - top)
    return [each * factor for each in state[1:]]


def _extent(kernel: Kernel, logits: Generic, batch: Index, query: Index) -> Reg | None:
    if EXTENT not in logits.op.attributes:
        return None
    operand = logits.op.attributes[EXTENT].value
    return kernel.elements.register(logits.operands[operand], *logits.point_of(operand, (batch, query, ZERO)))
