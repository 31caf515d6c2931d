"""The problems to run. Each gets the kernels that a model would. A test requires every family among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline._driver.options import Precision
from pipeline._tools.device_check import problems
from pipeline._tools.device_check.problems import Problem

# By the precision, the most that any element may be off, as a share of the largest.
_BOUNDS = {"f32": 1e-4, "f16": 5e-3, "int8": 2e-2}


@dataclass(frozen=True)
class Check:
    name: str
    problem: Callable[[np.random.Generator], Problem]
    precision: Precision = "f32"
    is_exact: bool = False
    # It is compiled as if it filled the device, and so gets the tiles of a large problem.
    stands_for_large: bool = False

    @property
    def bound(self) -> float:
        return 0 if self.is_exact else _BOUNDS[self.precision]


def _large(
    name: str, problem: Callable[..., Problem], precision: Precision = "f32", **sizes: object
) -> Check:
    return Check(name, partial(problem, **sizes), precision, stands_for_large=True)


CHECKS = (
    Check("Norm and Q4_K linear, 1 row", partial(problems.linear, kind="Q4_K", rows=1)),
    Check("Q6_K linear, 3 rows", partial(problems.linear, kind="Q6_K", rows=3)),
    Check("F16 linear, 13 rows", partial(problems.linear, kind="F16", rows=13)),
    _large("Q4_K linear, prompt in f32", problems.linear, kind="Q4_K", rows=140),
    _large("Q4_K linear, prompt in f16", problems.linear, "f16", kind="Q4_K", rows=140),
    _large("Q4_K linear, prompt in int8", problems.linear, "int8", kind="Q4_K", rows=140),
    Check("Q6_K linear, 13 rows in int8", partial(problems.linear, kind="Q6_K", rows=13), "int8"),
    Check("Experts, 1 token", partial(problems.experts, tokens=1)),
    Check("Experts, sorted prompt in f16", partial(problems.experts, tokens=140), "f16"),
    _large("Experts, sorted prompt in int8", problems.experts, "int8", tokens=140),
    Check("W8A8 linear, 2 rows", partial(problems.int8_linear, rows=2)),
    _large("W8A8 linear, many rows", problems.int8_linear, rows=140),
    Check("Int8 convolution", partial(problems.int8_convolution, groups=1)),
    Check("Int8 depthwise convolution", partial(problems.int8_convolution, groups=32)),
    Check("Attention, 1 token", partial(problems.causal_attention, queries=1)),
    _large("Attention, prompt in f32", problems.causal_attention, queries=70),
    _large("Attention, prompt in f16", problems.causal_attention, "f16", queries=70),
    Check("Recurrence in one dispatch", problems.recurrence),
    Check("Softmax with infinities", problems.softmax),
    Check("Sums across a subgroup", problems.integer_sums, is_exact=True),
    Check("Norm and rotary embedding", problems.rotated_norm),
    _large("tanh, sin, exp and log", problems.functions),
    Check("Rounding of quotients and products", problems.quotients, is_exact=True),
    Check("Quantizing near-ties", problems.near_ties, is_exact=True),
    Check("f32 to f16", problems.to_halves, is_exact=True),
    Check("f16 to f32", problems.from_halves, is_exact=True),
    Check("Gather of int64", problems.lookup, is_exact=True),
    Check("Scatter of f16", partial(problems.scatter_rows, dtype=np.float16), is_exact=True),
    Check("Scatter of int8", partial(problems.scatter_rows, dtype=np.int8), is_exact=True),
)
