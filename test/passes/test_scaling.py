"""Work is counted in function calls, which a busy machine does not change. The benchmark has times."""

import cProfile
import pstats

import pytest

from dialect_passes import FoldQdq, optimize
from passes.deep_graphs import SHAPES, clamps_and_moves, copies, deep_graph, shape_chain
from support.marks import repeats

each_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.__name__)
# Both are past Python's limit on recursion.
each_length = pytest.mark.parametrize("length", repeats([2000, 20_000], quick=[2000]))


def calls(shape, ops):
    g, profile = deep_graph(shape, ops), cProfile.Profile()
    profile.runcall(optimize, g.module)
    return pstats.Stats(profile).total_calls


@each_shape
def test_work_grows_linearly(shape):
    assert calls(shape, 600) < 4.6 * calls(shape, 150)


@each_shape
def test_deep_graphs_stay_exact_and_settle(shape, jit):
    g = deep_graph(shape, 80)
    optimize(g.module)
    g.check(jit)
    assert not any(remark.fired for remark in optimize(g.module).remarks)


def test_passes_that_must_take_turns_finish_the_job():
    g = deep_graph(clamps_and_moves, 200)
    optimize(g.module)
    assert list(g.ops()) == ["quant.qcast", "quant.scast", "func.return"]


@each_length
def test_a_long_chain_of_copies_overflows_no_stack(length):
    g = deep_graph(copies, length)
    optimize(g.module)
    assert list(g.ops()) == ["func.return"]


@each_length
def test_a_long_chain_of_shape_ops_is_replayed(length):
    g = deep_graph(shape_chain, length)
    pads = g.ops()["tensor.pad f32"]
    FoldQdq().run(g.module)
    assert g.ops()["tensor.pad i8"] == pads and not g.ops()["quant.qcast"]
