"""Fixed-point scales, against arithmetic on Python's fractions."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from backend.harness import compiled, module_of, run
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.constants import make_constant
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.fixed_point import FixedPoint, Rounding
from pipeline_ir.traversal import arguments_of, returned_values

HALF = Fraction(1, 2)
SMALL = [0.125, 0.1875, 2.0**-31, 0.0, 1e-4, 0.2499, 3e-7, 0.0123]
MIXED = [0.5, 0.25, 0.75, 1.0, 37.3, 0.0, 1e-3, -0.3]


def expected(x, multiplier, shift, bits, rounding):
    x, fraction, shift = int(x), Fraction(int(multiplier), 2**bits), int(shift)
    if rounding == Rounding.SINGLE or shift >= 0:
        return math.floor(x * fraction * Fraction(2) ** shift + HALF)
    product = math.floor(x * fraction + HALF)
    return int(math.copysign(math.floor(Fraction(abs(product), 2**-shift) + HALF), product))


def sums(limit, dtype):
    """Small ones meet many ties."""
    large = np.random.default_rng(0).integers(-limit, limit, 62)
    return (
        np.concatenate([np.arange(-32, 32), large, [-limit, limit - 1]]).astype(dtype)[:, None].repeat(8, 1)
    )


def test_products_are_exact(driver):
    inputs = sums(2**31, np.int32), sums(2**24, np.int32), sums(2**33, np.int64)
    cases = [
        (operand, FixedPoint.of(scale), rounding)
        for operand, scales in enumerate(
            [(SMALL, 2.0**-32, 1 - 2.0**-31, 0.5 - 2.0**-32), (MIXED, 37.3, 0.25, 0.5, -0.375)]
        )
        for scale in scales
        for rounding in Rounding
    ]
    cases += [(2, FixedPoint.of(scale).narrowed(), Rounding.SINGLE) for scale in (SMALL, 0.1875)]

    def body(*values):
        return [
            build.elementwise(
                [values[operand], *map(make_constant, scale.tables)],
                "i32",
                partial(scale.multiply, rounding=rounding),
            )
            for operand, scale, rounding in cases
        ]

    module = module_of(body, *inputs)
    function = module.body.operations[0].operation
    evaluator = Evaluator(dict(zip(arguments_of(function), inputs, strict=True)))
    evaluated = list(map(evaluator.get, returned_values(function)))
    on_device = run(compiled(module), *inputs)
    for (operand, scale, rounding), *results in zip(cases, evaluated, on_device, strict=True):
        exact = np.vectorize(expected)(inputs[operand], scale.multiplier, scale.shift, scale.bits, rounding)
        for result in results:
            np.testing.assert_array_equal(result, exact)


def test_a_scale_gets_the_nearest_multiplier():
    scale = FixedPoint.of([0.5, 0.75, 1 - 2.0**-33, 3.0, 2.0**-33, 0.5 + 2.0**-32])
    assert scale.multiplier.tolist() == [2**30, 3 * 2**29, 2**30, 3 * 2**29, 0, 2**30 + 1]
    assert scale.shift[[0, 1, 2, 3, 5]].tolist() == [0, 0, 1, 2, 0]
    assert FixedPoint.of([0.75, 1 - 2.0**-20]).narrowed().multiplier.tolist() == [3 * 2**13, 2**15 - 1]


@pytest.mark.parametrize(("scale", "reason"), [(math.inf, "not finite"), (2.0**30, r"2\*\*30 or more")])
def test_a_scale_out_of_range_is_refused(scale, reason):
    def body(x):
        return build.elementwise([x], "i32", partial(FixedPoint.of(scale).multiply, rounding=Rounding.SINGLE))

    with pytest.raises(CompileError, match=reason):
        module_of(body, np.zeros(2, np.int32))
