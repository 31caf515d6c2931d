"""Formulas of sizes, and the extents made of them, against Python's own integers."""

import functools
import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.context import create_context
from pipeline_ir.sizes import Extent, RangeError, Symbol, extent_text, parse_extent, parse_size, size_text
from pipeline_ir.sizes.dynamic import DYNAMIC, sizes_of, type_shape
from pipeline_ir.sizes.extent import reshaped_extents
from pipeline_ir.traversal import returned_values

SYMBOLS = (Symbol(0, "b", 0, 3), Symbol(1, "n", 1, 12))
B, N = (symbol.size for symbol in SYMBOLS)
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
        return OPS[formula[0]][side](*(value(operand, side, b, n) for operand in formula[1:]))
    return {"b": b, "n": n}.get(formula, formula)


@settings(max_examples=150)
@given(FORMULAS)
def test_a_size_has_the_value_and_the_range_of_its_formula(formula):
    size, expected = value(formula, 0, B, N), [value(formula, 1, *call) for call in CALLS]
    for read in (size, parse_size(size_text(size), SYMBOLS)):
        assert [sizes.evaluate(read, call) for call in CALLS] == expected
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
    Extent.of(subaxes)
    for subaxes in (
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
        assert sizes.evaluate(first.end, call) > max(np.flatnonzero(own), default=-1)
        for second in EXTENTS:
            other = second.at(call).as_array()
            assert ((first | second).at(call).as_array() >= (own | other)).all()
            for both in (first & second, first.under(second)):
                assert (both.at(call).as_array() >= (own & other)).all()
        assert (first.runs(4).at(call).as_array() >= own.reshape(-1, 4).any(1)).all()
        assert (first.within_runs(8).at(call).as_array() >= own.reshape(-1, 8).any(0)).all()


@pytest.mark.parametrize("extent", [*EXTENTS, Extent.whole(5)])
def test_an_extent_reads_back_from_its_text(extent):
    assert parse_extent(extent_text(extent), SYMBOLS) == extent


@pytest.mark.parametrize("text", ["s2", "n", "s0 / 2", "s0 +", "abs(s0)", "min(s0)", "1.5", ""])
def test_other_text_is_not_a_size(text):
    with pytest.raises(ValueError, match=r"is not a size, whose symbols here are \[s0, s1\]"):
        parse_size(text, SYMBOLS)


@pytest.mark.parametrize("shape", [[B * N * 4], [B * N, 2, 2], [B, N * 2, 2], [1, B, N, 4]], ids=str)
def test_a_reshape_leaves_the_padding_where_numpy_would(shape):
    extents = reshaped_extents(sizes.extents_of([B, N, 4]), shape)
    for call in CALLS[::5]:
        before = np.zeros((3, 12, 4), bool)
        before[: call[0], : call[1]] = True
        after = functools.reduce(np.logical_and.outer, [extent.at(call).as_array() for extent in extents])
        assert np.array_equal(after, before.reshape(after.shape))


def test_a_reshape_that_would_move_elements_has_no_extents():
    assert reshaped_extents(sizes.extents_of([B, N]), [N, B]) is None


DYNAMIC_SHAPES = """
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>,
                                                            tensor<?xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %count = arith.muli %columns, %rows : index
  %empty = tensor.empty(%count) : tensor<?xf32>
  %quads = tensor.expand_shape %y [[0, 1]] output_shape [%rows, 4] : tensor<?xf32> into tensor<?x4xf32>
  %again = tensor.collapse_shape %quads [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
  %one = tensor.empty(%c1) : tensor<?xf32>
  return %flat, %empty, %y, %again, %one
      : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>, tensor<?xf32>
}
"""


def test_dynamic_sizes_are_equal_however_the_ir_spells_them():
    module = ir.Module.parse(DYNAMIC_SHAPES, create_context())
    [flat], [empty], [y], [again], [one] = map(sizes_of, returned_values(module.body.operations[0].operation))
    assert flat == empty != y == again
    assert str(flat + y) == "dim(%arg0, 0) * dim(%arg0, 1) + dim(%arg1, 0)"
    assert one == 1 and type_shape([one]) == [DYNAMIC]
    assert sizes.is_at_most(y, y + flat) and not sizes.is_at_most(y, flat)
