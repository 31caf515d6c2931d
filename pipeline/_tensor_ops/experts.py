"""Routing tokens through a mixture of experts."""

from collections.abc import Callable

import numpy as np

from pipeline._tensor_ops.arithmetic import multiply
from pipeline._tensor_ops.gather import gather_elements
from pipeline._tensor_ops.loops import generic
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.halves import Halves


def route(logits: Tensor, count: int, *, normalizes: bool) -> tuple[Tensor, Tensor]:
    """From [tokens, experts], each token's `count` best experts and their shares, both [tokens, count].

    The shares are a softmax over the chosen experts where it `normalizes`, and otherwise over all experts.
    """
    chosen = _best_experts(logits, count)
    if normalizes:
        return chosen, softmax(gather_elements(logits, chosen, 1), -1)
    return chosen, gather_elements(softmax(logits, -1), chosen, 1)


def through_experts(
    x: Tensor,
    chosen: Tensor,
    rows: int,
    weight: Callable[[Scalar, Scalar, Scalar], Scalar],
    halves: Halves = Halves.MAY_OVERFLOW,
) -> Tensor:
    """`x[token] @ matrices[chosen[token, slot]].T` as `[tokens, slots, rows]`.

    `x` is `[tokens, columns]`, or `[tokens, slots, columns]` to give each slot its own input. `weight` gives
    the element at an expert, a row and a column, inside the sum, so no tensor holds each token's matrices.
    """

    def step(element: Scalar, expert: Scalar, total: Scalar) -> Scalar:
        return total + element * weight(expert.to_index(), Scalar.loop_index(2), Scalar.loop_index(3))

    inputs, shape = [(x, [0, 1, 3] if x.rank == 3 else [0, 3]), (chosen, [0, 1])], (*chosen.shape, rows)
    sums = generic(step, inputs, (*shape, x.shape[-1]), x.dtype, [3], full(shape, 0, x.dtype))
    if sums.size:
        halves.mark(sums.padded.owner.operation)
    return sums


def blend(results: Tensor, shares: Tensor) -> Tensor:
    """The sum of the chosen experts' results, [tokens, count, features], weighted by their shares."""
    return reduce(multiply(results, reshape(shares, (*shares.shape, 1))), [1], "add", 0)


def _best_experts(logits: Tensor, count: int) -> Tensor:
    """An expert's rank is the number of experts that beat it. Of two that tie, the first wins.

    There are few experts, so comparing all pairs is cheaper than the many dispatches of a sort.
    """
    tokens, experts = logits.shape
    numbers = constant(np.arange(experts), np.int32)

    def is_beaten(own: Scalar, other: Scalar, number: Scalar, rival: Scalar) -> Scalar:
        loses = other.compare("gt", own) | other.compare("eq", own) & rival.compare("lt", number)
        return loses.to(np.int32)

    contests = [(logits, [0, 1]), (logits, [0, 2]), (numbers, [1]), (numbers, [2])]
    ranks = reduce(generic(is_beaten, contests, (tokens, experts, experts), np.int32), [2], "add", 0)
    holders = generic(
        lambda rank, wanted, number: number.where(rank.compare("eq", wanted), 0),
        [(ranks, [0, 2]), (constant(np.arange(count), np.int32), [1]), (numbers, [2])],
        (tokens, count, experts),
        np.int32,
    )
    return reduce(holders, [2], "max", 0)
