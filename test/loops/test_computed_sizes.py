"""ONNX operands that give a size and depend on the data: the results, the waits and the bounds."""

from functools import partial

import numpy as np
import onnx
import pytest

import pipeline
from loops.harness import built, check, models_of
from loops.onnx_models import compare_calls, graph_of, measured_count
from pipeline._tensor_ops.arithmetic import add, multiply
from pipeline._tensor_ops.computed_slices import computed_slice
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.tensor import constant
from pipeline_errors import CompileError, InputError, UsageError
from pipeline_ir.ranges import symbols_in
from pipeline_ir.signature import entry_points
from support.command import command
from support.marks import repeats

X = np.arange(24, dtype=np.float32).reshape(6, 4)
ZERO, ONE = np.int64(0), np.int64(1)
HUGE = 2**63 - 1


def pairs(*values):
    return [(X, np.int64([a]), np.int64([b])) for a, b in values]


def up_to(g, limit):
    return g.Range(ZERO, g.Reshape(limit, np.int64([])), ONE)


def one_value_in_many_ops(g, x, a, b):
    twice = g.Add(g.Mul(a, [2]), [1])
    ones = g.ConstantOfShape(
        g.Concat(twice, [4], axis=0), value=onnx.numpy_helper.from_array(np.float32([1]))
    )
    spread = g.Expand(g.Slice(x, [0], [1]), g.Concat(g.Add(g.Mul(a, [2]), [1]), [1], axis=0))
    return g.Add(ones, spread), up_to(g, a), g.Tile(x, g.Concat([1], a, axis=0)), g.Slice(x, [0], a)


def fixed_length(g, x, a, b):
    start = g.Clip(a, ZERO, np.int64(3))
    return g.Slice(x, start, g.Add(start, [3]), [0], [2]), g.Slice(x, b, g.Add(b, [1]), [1])


def pads(g, x, a, b, **options):
    return g.Pad(x, g.Concat(a, [1], b, [0], axis=0), **options)


# Each has its graph, its calls, and how many sizes it measures.
CASES = {
    "range": (
        lambda g, x, a, b: g.Range(g.Squeeze(a), g.Squeeze(b), np.int64(2)),
        [(0, 7), (3, 3), (5, 1), (-4, 4)],
        1,
    ),
    "range by steps": (
        lambda g, x, a, b: g.Range(np.int64(3), g.Squeeze(a), g.Squeeze(b)),
        [(9, 2), (-4, -3), (9, -1)],
        1,
    ),
    "range of floats": (
        lambda g, x, a, b: g.Range(np.float32(0.5), g.Cast(g.Squeeze(a), to=1), np.float32(0.75)),
        [(2, 0), (0, 0), (5, 0)],
        1,
    ),
    "range of a fixed length": (
        lambda g, x, a, b: g.Range(g.Squeeze(a), g.Squeeze(g.Add(a, [3])), ONE),
        [(-9, 0)],
        0,
    ),
    "range before a shape": (
        lambda g, x, a, b: g.Add(up_to(g, a), g.Expand(b, a)),
        [(0, 1), (5, 2)],
        1,
    ),
    "slice": (lambda g, x, a, b: g.Slice(x, a, b), [(1, 4), (-2, HUGE), (4, 2), (-HUGE, -1), (7, 9)], 1),
    "slice backwards": (
        lambda g, x, a, b: g.Slice(x, a, b, [0], [-2]),
        [(5, 0), (-1, -HUGE), (-9, -9), (9, HUGE), (1, 3)],
        1,
    ),
    "slice by steps": (lambda g, x, a, b: g.Slice(x, [4], a, [0], b), [(9, 1), (-9, -3), (6, HUGE)], 1),
    "slice that may be cut short": (
        lambda g, x, a, b: g.Slice(x, a, g.Add(a, [4])),
        [(0, 0), (4, 0), (-3, 0)],
        1,
    ),
    "slices of fixed lengths": (fixed_length, [(0, 0), (9, 3), (2, -2)], 0),
    "slices at either end of a measured size": (
        lambda g, x, a, b: (g.Expand(b, a), g.Slice(x, g.Neg(a), [HUGE]), g.Slice(x, [0], g.Sub(a, [1]))),
        [(0, 0), (1, 0), (4, 0), (9, 0)],
        1,
    ),
    "one value in many ops": (one_value_in_many_ops, [(0, 0), (3, 0)], 1),
    "reshape": (
        lambda g, x, a, b: g.Reshape(x, g.Concat(a, [2], b, axis=0)),
        [(3, 4), (0, 2), (-1, 3), (12, -1), (0, -1)],
        2,
    ),
    "reshape with one unknown": (
        lambda g, x, a, b: g.Reshape(x, g.Concat([2], a, axis=0)),
        [(12, 0), (-1, 0)],
        0,
    ),
    "reshape with the rest": (
        lambda g, x, a, b: g.Reshape(x, g.Concat(a, [-1], axis=0)),
        [(8, 0), (0, 0)],
        1,
    ),
    "expand": (
        lambda g, x, a, b: g.Expand(g.Unsqueeze(x, [1]), g.Concat(a, b, [1], axis=0)),
        [(1, 3), (6, 0)],
        1,
    ),
    "pad": (pads, [(2, 1), (-2, 3), (0, -6)], 1),
    "pad to a fixed length": (lambda g, x, a, b: pads(g, x, a, g.Sub([3], a)), [(0, 0), (2, 0), (5, 0)], 0),
    **{
        f"pad by {mode}": (lambda *given, mode=mode: pads(*given, mode=mode), [(2, 3), (0, 0), (-1, 2)], 1)
        for mode in ("edge", "reflect", "wrap")
    },
    "top-k": (lambda g, x, a, b: g.TopK(g.Sin(x), a, axis=0, outputs=2)[1], [(0, 0), (2, 0), (6, 0)], 1),
    "split": (
        lambda g, x, a, b: g.Split(x, g.Concat(a, [1], b, axis=0), outputs=3),
        [(2, 3), (0, 5), (5, 0)],
        1,
    ),
    "one-hot": (lambda g, x, a, b: g.OneHot([0, 2, -1], a, np.float32([0, 1])), [(3, 0), (7, 0)], 1),
}


@pytest.mark.parametrize(
    "name", repeats(CASES, quick=["slice", "slices of fixed lengths", "one value in many ops"])
)
def test_sizes_from_the_data(name):
    define, values, measures = CASES[name]
    calls = pairs(*values)
    module, _ = compare_calls(graph_of(define, calls[0]), calls, bounds=16)
    assert measured_count(module) == measures


def total(g, x):
    return g.Cast(g.ReduceSum(x, keepdims=0), to=7)


@pytest.mark.parametrize(
    ("count", "span"),
    [
        (lambda g, x, a: g.Min(a, [9]), (0, 9)),
        (lambda g, x, a: g.Clip(a, np.int64(2), np.int64(7)), (2, 7)),
        (lambda g, x, a: total(g, g.Cast(g.Greater(x, np.float32(3)), to=1)), (0, 24)),
        (lambda g, x, a: g.Add(g.ArgMax(g.Reshape(x, [-1])), [1]), (1, 24)),
        (lambda g, x, a: total(g, g.Ceil(g.Mul(g.Sigmoid(x), np.float32(3)))), (0, 72)),
        (lambda g, x, a: g.Gather([3, 11, 5], a), (3, 11)),
        (lambda g, x, a: g.Cast(g.Cast(a, to=2), to=7), (0, 255)),
        (lambda g, x, a: g.Where(g.Less(a, [0]), [4], [6]), (4, 6)),
    ],
)
def test_a_bound_follows_from_the_model(count, span):
    model = graph_of(lambda g, x, a, b: up_to(g, count(g, x, a)), pairs((0, 0))[0])
    (symbol,) = symbols_in(entry_points(pipeline.lower(model, "imported"))[0])
    assert (symbol.least, symbol.most) == span


def test_a_size_keeps_its_formula_through_floats():
    def define(g, x):
        size = g.Cast(g.Size(x), to=1)
        whole_windows = g.Mul(g.Ceil(g.Div(size, np.float32(7))), np.float32(7))
        scaled = g.Cast(g.Mul(size, np.float32(0.7)), to=7)
        return (
            g.Add(g.Range(np.float32(0), size, np.float32(1)), x),
            up_to(g, g.Cast(whole_windows, to=7)),
            up_to(g, scaled),
        )

    calls = [[np.ones(n, np.float32)] for n in (1, 7, 10, 50, 90, 170, 199)]
    module, _ = compare_calls(graph_of(define, calls[0], {0: ["n"]}), calls, dims={"n": (1, 199)})
    assert measured_count(module) == 0


def by_scales(g, x, a, b, **options):
    return g.Resize(
        x, None, g.Concat(np.float32([1]), g.Div(g.Cast(a, to=1), np.float32(8)), axis=0), **options
    )


@pytest.mark.models
@pytest.mark.parametrize(
    "define",
    [
        lambda g, x, a, b: g.Resize(x, None, None, g.Concat(a, b, axis=0), mode="linear"),
        lambda g, x, a, b: g.Resize(
            x, None, None, g.Concat(a, b, axis=0), keep_aspect_ratio_policy="not_larger"
        ),
        lambda g, x, a, b: g.Resize(
            x, None, None, g.Concat(b, b, axis=0), mode="linear", keep_aspect_ratio_policy="not_smaller"
        ),
        by_scales,
        partial(by_scales, mode="cubic"),
        partial(by_scales, mode="linear", antialias=1),
        lambda g, x, a, b: g.DFT(g.Unsqueeze(x, [2]), g.Squeeze(a), np.int64(1)),
    ],
)
def test_resizing_to_sizes_from_the_data(define):
    calls = pairs((6, 4), (3, 9), (8, 2), (13, 5), (9, 1))
    compare_calls(graph_of(define, calls[0]), calls, tolerance=1e-4, bounds=16)


@pytest.mark.models
def test_operands_that_do_not_fit_are_errors():
    def define(g, x, a, b):
        return g.Reshape(x, g.Concat([2], a, axis=0)), g.Slice(x, b, g.Add(b, [1])), g.Tile([1], b)

    _, models = compare_calls(graph_of(define, pairs((0, 0))[0]), pairs((12, 2)), bounds=8)
    for model in models:
        for values, message in (
            ((11, 2), "cannot be reshaped"),
            ((12, 6), "outside its axis"),
            ((12, -2), "under 0"),
        ):
            with pytest.raises(InputError, match=message):
                model(*pairs(values)[0])


def two_ranges():
    model = graph_of(lambda g, x, a, b: (up_to(g, a), up_to(g, b)), pairs((0, 0))[0])
    model.graph.node[1].name, model.graph.node[3].name = "/encoder/Range", "$(odd name)"
    return model


def test_one_error_shows_every_missing_bound():
    with pytest.raises(CompileError, match=r"--bound encoder\.Range=1024 --bound odd\.name=1024"):
        pipeline.lower(two_ranges(), "imported")
    with pytest.raises(CompileError, match=r"as in: --bound odd\.name=1024$"):
        pipeline.lower(two_ranges(), "imported", bounds={"encoder.Range": 4})


def test_passing_a_bound_is_an_error_that_names_it():
    _, models = compare_calls(two_ranges(), pairs((4, 9)), bounds={"/encoder/Range": 4, None: 9})
    for model in models:
        with pytest.raises(
            InputError, match=r"encoder\.Range is past its bound of 4.*--bound encoder\.Range=N"
        ):
            model(*pairs((5, 1))[0])


def test_a_tensor_too_large_for_its_bounds_shows_the_flags():
    model = graph_of(lambda g, x, a, b: g.Add(g.Unsqueeze(up_to(g, a), [1]), up_to(g, a)), pairs((0, 0))[0])
    with pytest.raises(CompileError, match=r"Lower a bound: --bound Range\w+=N for under 100,000"):
        pipeline.lower(model, "imported", bounds=100_000)


@pytest.mark.parametrize("bounds", [0, -1, 2**40, 1.5, True, "8", {"odd.name": None}, {3: 3}, {"": 3}])
def test_a_bad_bound_is_refused(bounds):
    with pytest.raises(UsageError, match="bound"):
        pipeline.lower(two_ranges(), "imported", bounds=bounds)


def test_the_flag(tmp_path):
    onnx.save(two_ranges(), path := tmp_path / "model.onnx")
    np.savez(inputs := tmp_path / "in.npz", *pairs((2, 3))[0])
    run = ("run", path, "--device", "reference", "--inputs", inputs, "--json")
    outputs = command(*run, "--bound", "2", "--bound", "odd.name=3").json()["outputs"]
    assert [output["values"] for output in outputs] == [[0, 1], [0, 1, 2]]
    command(*run, "--bound", "Range=3").refused("Range", "no such size", "encoder.Range, odd.name")
    command(*run, "--bound", "3", "--bound", "4").refused("already given as 3")
    for flag in ("", "=3", "a=", "-1", "1..8", "1e3"):
        command(*run, f"--bound={flag}").refused("write a number")


@pytest.mark.parametrize("steps_of", repeats(["whole", "ragged"], quick=["whole"]))
def test_a_loop_measures_its_slice_only_if_it_may_be_cut_short(steps_of):
    def body(x):
        def step(number, carried):
            start = multiply(number, 4)
            chunk = computed_slice(x, 0, start, add(start, 4), 1, "chunk")
            return [add(multiply(carried[0], 2), reduce(chunk, [0], "add", 0))], []

        count = x.size // 4 if steps_of == "whole" else (x.size + 3) // 4
        return repeat(count, [constant(0, np.float32)], step, "chunks")[0]

    module = built(body, x=("f4", (1, 20)))
    assert measured_count(module) == (steps_of == "ragged")
    chunks = [6, 22, 38, 12] if steps_of == "ragged" else [6, 22, 38]
    check(models_of(module), [np.arange(13, dtype=np.float32)], [np.polyval(chunks, 2)])
