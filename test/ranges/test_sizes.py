"""Formulas of sizes, and the extents made of them, against Python's own integers."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_ir import sizes
from pipeline_ir.sizes import Extent, RangeError, Symbol, parse_size, size_text

SYMBOLS = (Symbol(0, "b", 0, 3), Symbol(1, "n", 1, 12))
B, N = (each.size for each in SYMBOLS)
CALLS = list(itertools.product(range(4), range(1, 13)))
OPS = {
    "+": (operator.add,) * 2,
    "-": (operator.sub,) * 2,
    "*": (operator.mul,) * 2,
    "//": (lambda x, y: x // sizes.maximum(y, 1), lambda x, y: x // max(y, 1)),
    "%": (lambda x, y: x % sizes.maximum(y, 1), lambda x, y: x % max(y, 1)),
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
}
FORMULAS = st.recursive(
    st.sampled_from(["b", "n"]) | st.integers(-4, 8),
    lambda inner: st.tuples(st.sampled_from(list(OPS)), inner, inner),
    max_leaves=7,
)


def value(formula, side, b, n):
    if isinstance(formula, tuple):
        return OPS[formula[0]][side](*(value(each, side, b, n) for each in formula[1:]))
    return {"b": b, "n": n}.get(formula, formula)


@settings(max_examples=150)
@given(FORMULAS)
def test_a_size_has_the_value_and_the_range_of_its_formula(formula):
    size, expected = value(formula, 0, B, N), [value(formula, 1, *call) for call in CALLS]
    for each in (size, parse_size(size_text(size), SYMBOLS)):
        assert [sizes.evaluate(each, call) for call in CALLS] == expected
    assert sizes.least(size) <= min(expected) and max(expected) <= sizes.most(size)


def test_one_size_has_one_formula():
    assert ((N - 1) // 2 + 1 - 1) // 2 + 1 == (N + 3) // 4
    assert (B * N * 6 + B * 12) // (B * 3) == 2 * N + 4


@pytest.mark.parametrize(
    "use", [int, float, range, np.arange, lambda n: n < 5, lambda n: n / 2, lambda n: bool(n - 3)]
)
def test_what_needs_the_very_value_is_refused(use):
    with pytest.raises(RangeError, match=r"cannot take a range of sizes, and n.* is -?\d\.\.\d"):
        use(N)


EXTENTS = [
    Extent.of(digits)
    for digits in (
        [(3, B), (12, N), (2, 2)],
        [(6, 6), (12, N)],
        [(72, B * N)],
        [(3, 3), (2, 1), (12, (N + 1) // 2)],
        [(8, B + 1), (9, 9 - B)],
    )
]


@pytest.mark.parametrize("first", EXTENTS)
def test_an_extent_never_loses_an_index(first):
    for call in CALLS[::5]:
        own = first.at(call).as_array()
        for second in EXTENTS:
            other = second.at(call).as_array()
            assert ((first | second).at(call).as_array() >= (own | other)).all()
            for both in (first & second, first.under(second)):
                assert (both.at(call).as_array() >= (own & other)).all()
        assert (first.runs(4).at(call).as_array() >= own.reshape(-1, 4).any(1)).all()
        assert (first.within_runs(8).at(call).as_array() >= own.reshape(-1, 8).any(0)).all()
