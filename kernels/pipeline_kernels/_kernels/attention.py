"""Attention in one pass over the keys, with a running softmax and no scores in memory."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.contraction import EXTENT, GUARDED_LOGITS, LOGITS, Contraction
from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._analysis.layout import round_up
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.records import ROLE, text
from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.functions import exp
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.steps import add_each, multiply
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


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(Config):
    """A `team` of invocations shares the features of some `queries`, and `lanes` teams share the keys."""

    variant = "attention"

    queries: int = 1
    team: int = 1
    lanes: int = 1
    # How many keys one turn of the loop takes.
    keys: int = 2
    # Whether each workgroup keeps to one head, which makes its loads of keys and values uniform.
    uniform_heads: bool = False

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: AttentionConfig) -> None:
    attention, b = Attention.find(kernel.function), kernel.b
    assert attention is not None
    batches, count, keys, _, _ = attention.scores.sizes
    tiles = round_up(-(-count // config.queries), config.workgroup if config.uniform_heads else 1)
    size = config.team
    with kernel.invocations(batches * tiles, config.workgroup, config.lanes * size) as (
        item,
        lane,
        is_active,
    ):
        rows, key_lane = [item % tiles * config.queries + n for n in range(config.queries)], lane // size
        team = _Team(kernel, attention, item // tiles, [x.clamp(0, count - 1) for x in rows], lane % size)

        def take(turn: Index, states: list[Reg]) -> list[Reg]:
            return team.take([turn * config.keys + n for n in range(config.keys)], states)

        start = [b.constant(_LOWEST, "f32"), *[b.constant(0, "f32")] * (len(team.outputs) + 1)]
        extent = team.extent()
        limit = extent and (extent + (config.keys - 1)) / config.keys
        states = b.loop(-(-keys // config.keys), start * config.queries, take, key_lane, limit)
        (linear,) = Linear.all_in(kernel.function, [attention.mix])
        for row, query, state in zip(rows, team.queries, _split(states, config.queries), strict=True):
            _, total, *sums = kernel.across_lanes(key_lane, state, _merge, stride=size)
            if text(attention.logits.op, ROLE) == GUARDED_LOGITS:
                total = total.equals(0).select(1.0, total)
            wanted = is_active & b.below(row, count) & b.below(key_lane, 1)
            results = zip(team.outputs, sums, strict=True)
            linear.write(kernel, [((team.batch, query, n), [x / total], wanted) for n, x in results])


@dataclass(frozen=True)
class _Team:
    """The invocations that share some queries, as seen by one `member`."""

    kernel: Kernel
    attention: Attention
    batch: Index
    queries: list[Index]
    member: Index

    @property
    def outputs(self) -> list[Index]:
        return self._share(self.attention.mix.sizes.columns)

    def take(self, keys: list[Index], states: list[Reg]) -> list[Reg]:
        """Adds a few keys and their values to each query's state."""
        b, at, count = self.kernel.b, self.kernel.elements.register, self.attention.scores.sizes.columns
        inside = [key.clamp(0, count - 1) for key in keys]
        values = [
            [at(self.attention.mix.right, self.batch, n, ZERO, key) for key in inside] for n in self.outputs
        ]
        results: list[Reg] = []
        for logits, state in zip(self._logits(inside), _split(states, len(self.queries)), strict=True):
            logits = [b.below(key, count).select(x, -math.inf) for key, x in zip(keys, logits, strict=True)]
            top = functools.reduce(_larger, logits, state[0])
            weights = [exp(each - top) for each in logits]
            total, *sums = _rebased(state, top)
            results += [top, sum(weights, total), *multiply(b, sums, [weights], values, packed=False)]
        return results

    def extent(self) -> Reg | None:
        """How many keys any of the queries can see, where a mask says."""
        logits = self.attention.logits
        if EXTENT not in logits.op.attributes:
            return None
        n = logits.op.attributes[EXTENT].value
        points = (logits.point_of(n, (self.batch, query, ZERO)) for query in self.queries)
        return functools.reduce(
            _larger, (self.kernel.elements.register(logits.operands[n], *x) for x in points)
        )

    def _logits(self, keys: list[Index]) -> list[list[Reg]]:
        b, elements, scores = self.kernel.b, self.kernel.elements, self.attention.scores
        q, k = (
            [
                [elements.register(operand, self.batch, x, ZERO, j) for j in self._share(scores.sizes.depth)]
                for x in lines
            ]
            for operand, lines in ((scores.left, self.queries), (scores.right, keys))
        )
        shares = multiply(b, [b.constant(0, "f32")] * (len(q) * len(k)), q, k, packed=False)
        products = self.kernel.across_lanes(self.member, shares, add_each)
        logits = []
        for (query, key), product in zip(itertools.product(self.queries, keys), products, strict=True):
            elements.assume(scores.result, product)
            logits.append(elements.register(self.attention.logits.op.result, self.batch, query, key))
        return _split(logits, len(q))

    def _share(self, features: int) -> list[Index]:
        mine = features // (self.member.high + 1)
        return [self.member * mine + n for n in range(mine)]


def _split(registers: list[Reg], parts: int) -> list[list[Reg]]:
    size = len(registers) // parts
    return [registers[n * size :][:size] for n in range(parts)]


def _larger(x: Reg, y: Reg) -> Reg:
    return (y > x).select(y, x)


def _merge(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
    top = _larger(mine[0], theirs[0])
    return [top, *add_each(_rebased(mine, top), _rebased(theirs, top))]


def _rebased(state: list[Reg], top: Reg) -> list[Reg]:
    """A state is the largest logit so far, and sums that are weighted relative to it.

    Gives them relative to `top`.
    """
    factor = exp(state[0] - top)
    return [each * factor for each in state[1:]]
