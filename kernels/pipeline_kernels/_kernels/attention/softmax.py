"""The running softmax, which takes the keys a few at a time and never holds all their logits.

With `top` the largest logit so far, a row keeps `total = sum(exp(logit - top))` and, for each feature,
`sum(exp(logit - top) * value)`. When `top` rises, those are multiplied by `exp(old top - new top)`.
"""

from __future__ import annotations

import functools

from pipeline_kernels._analysis.attention import LOWEST
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.functions import exp
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.products import add_each

# The largest logit so far, and then the weights' total and the values' sums, both relative to it.
SoftmaxState = list[Reg]


def empty_state(b: KernelBuilder, sums: int) -> SoftmaxState:
    return [b.constant(LOWEST, "f32"), *[b.constant(0, "f32")] * (sums + 1)]


def larger(x: Reg, y: Reg) -> Reg:
    return (y > x).select(y, x)


def rebased(state: SoftmaxState, top: Reg) -> list[Reg]:
    """The total and the sums, relative to `top`."""
    factor = exp(state[0] - top)
    return [value * factor for value in state[1:]]


def merged(*states: SoftmaxState) -> SoftmaxState:
    top = functools.reduce(larger, (state[0] for state in states))
    return [top, *functools.reduce(add_each, (rebased(state, top) for state in states))]
