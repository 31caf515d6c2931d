"""Ops that select as many elements as the data says, against ONNX Runtime and numpy."""

import numpy as np
import pytest

from loops.harness import built, check, models_of
from loops.onnx_models import compare_calls, graph_of, measured_count
from pipeline._tensor_ops import selection
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.unique import unique
from pipeline_errors import InputError
from support.marks import repeats

RANDOM = np.random.default_rng(0)
ZERO = np.float32(0)


def sparse(share, *shape):
    return (RANDOM.standard_normal(shape) * (RANDOM.random(shape) < share)).astype(np.float32)


def test_a_mask_is_measured_once_however_often_it_is_computed():
    def define(g, x):
        found = g.NonZero(g.Greater(x, ZERO))
        rows = g.Transpose(g.NonZero(g.Greater(x, ZERO)))
        return found, g.ScatterND(x, rows, g.Neg(g.GatherND(x, rows)))

    calls = [
        [sparse(share, b, 3, n)] for share, b, n in ((0.5, 2, 900), (0, 1, 1), (0.01, 1, 333), (1, 2, 16))
    ]
    calls += [[np.ones((2, 3, 900), np.float32)], [np.ones((1, 3, 0), np.float32)]]
    model = graph_of(define, calls[0], {0: ["b", 3, "n"]})
    module, _ = compare_calls(model, calls, dims={"b": (1, 2), "n": (0, 900)})
    assert measured_count(module) == 1


def reductions(g, rows):
    return [g.node(f"Reduce{name}", rows, [0]) for name in ("Sum", "Max", "Min", "Prod", "Mean")]


def moves(g, rows):
    count = g.Gather(g.Shape(rows), [0])
    return [
        g.Concat(rows, np.ones((2, 4), np.float32), rows, axis=0),
        g.Reshape(rows, [-1, 2]),
        g.Reshape(g.Reshape(rows, [-1]), g.Concat(count, [2, 2], axis=0)),
        g.Sub(g.Slice(rows, [1], [99]), g.Slice(rows, [0], g.Sub(count, [1]))),
        g.Gather(rows, [3, 0], axis=1),
        g.Pad(rows, [1, 0, 2, 0]),
        g.Tile(rows, [2, 1]),
    ]


def orders(g, rows):
    column, count = g.Gather(rows, np.int64(0), axis=1), g.Gather(g.Shape(rows), [0])
    best = g.TopK(column, g.Min(count, [3]), outputs=2)[1]
    return [
        g.Gather(rows, best),
        g.CumSum(column, np.int64(0)),
        g.Compress(column, g.Less(column, np.float32(1))),
    ]


def layers(g, rows):
    products = g.MatMul(rows, g.Transpose(rows))
    return [g.MatMul(g.Softmax(products), rows), g.MatMul(g.Transpose(rows), rows), g.ArgMax(rows, axis=1)]


@pytest.mark.parametrize("later", repeats([orders, reductions, moves, layers], quick=[]))
def test_an_empty_result_flows_on(later):
    def define(g, x, mask):
        return later(g, g.Compress(x, mask, axis=0))

    calls = [(sparse(1, 9, 4), np.arange(9) % 3 < n) for n in (0, 1, 3)] + [
        (sparse(1, 9, 4), np.arange(9) == 8)
    ]
    compare_calls(graph_of(define, calls[0]), calls, tolerance=1e-5)


@pytest.mark.models
def test_compress_takes_a_mask_of_any_length_and_nonzero_any_type():
    def define(g, x, mask):
        flat, columns, rows = (g.Compress(x, mask, **axis) for axis in ({}, {"axis": -1}, {"axis": 0}))
        known = g.Compress(x, [True, False, True], axis=1), g.NonZero(np.float32([[0, 2], [1, 0]]))
        return (
            flat,
            columns,
            rows,
            *known,
            g.NonZero(x),
            g.NonZero(mask),
            g.NonZero(g.Gather(mask, np.int64(0))),
        )

    x = np.float32([[0, -0.0, np.nan, 1, 2], [3, 0, np.inf, 0, 4]])
    calls = [(x, np.array(mask)) for mask in ([True, False, True], [False, True, False])]
    compare_calls(graph_of(define, calls[0]), calls)


@pytest.mark.parametrize(
    "form",
    repeats(
        [
            ((2,), {"sorted": 0}),
            ((), {}),
            ((3,), {"axis": 0}),
            ((2, 2), {"axis": 0, "sorted": 0}),
            ((2,), {"axis": 1}),
            ((300,), {"axis": 0}),
        ],
        quick=[],
    ),
)
def test_unique(form):
    shape, options = form

    def rows(count, kinds):
        choices = RANDOM.integers(-2, 3, (kinds, *shape))
        if shape == (300,):
            choices[:, :270] = 1
        return choices[RANDOM.integers(0, kinds, count)]

    calls = [[rows(*counts)] for counts in ((20, 7), (1, 1), (9, 1), (13, 99))]
    model = graph_of(lambda g, x: g.Unique(x, outputs=4, **options), calls[0], {0: ["n", *shape]})
    compare_calls(model, calls, dims={"n": (1, 20)})


@pytest.mark.models
def test_runs_of_equal_neighbours_and_nans():
    module = built(
        lambda x: [*unique(x, None, "runs", "consecutive"), unique(x, 0, "all").counts], x=("f4", (0, 8))
    )
    models, nan = models_of(module), np.nan
    expected = [[2, nan, nan, 0, 2], [0, 2, 3, 4, 6], [0, 0, 1, 2, 3, 3, 4], [2, 1, 1, 2, 1], [2, 3, 1, 1]]
    check(models, [np.float32([2, 2, nan, nan, 0, -0.0, 2])], expected)
    check(models, [np.float32([])], [[]] * 5)


@pytest.mark.models
def test_writing_under_a_mask_measures_nothing():
    def body(x, mask, values):
        return [selection.put_under_mask(x, 1, mask, values), selection.masked_scatter(x, mask, values)]

    module = built(body, x=("f4", 2, (1, 70)), mask=("?", (1, 70)), values=("f4", 2, (0, 70)))
    models = models_of(module)
    assert measured_count(module) == 0
    for length, share in ((70, 0.5), (33, 1), (5, 0)):
        x, mask = sparse(1, 2, length), RANDOM.random(length) < share
        expected, values = x.copy(), sparse(1, 2, mask.sum())
        expected[:, mask] = values
        check(models, [x, mask, values], [expected, expected])
    for model in models:
        with pytest.raises(InputError, match="mask"):
            model(sparse(1, 2, 4), np.ones(4, bool), sparse(1, 2, 3))


@pytest.mark.models
def test_repeats():
    def body(x, counts):
        return [take(x, selection.repeated_positions(counts, "frames"), 0)]

    models = models_of(built(body, {"frames": 20}, x=("f4", (0, 6)), counts=("i8", (0, 6))))
    for counts in ([0, 3, 0, 0, 16, 1], [0, 0], [], [4]):
        x = sparse(1, len(counts))
        check(models, [x, np.int64(counts)], [x.repeat(np.int64(counts))])
    for model in models:
        for counts, message in (
            ([20, 1], "frames is past its bound"),
            ([2**32, 1], "frames"),
            ([3, -1], "negative"),
        ):
            with pytest.raises(InputError, match=message):
                model(sparse(1, 2), np.int64(counts))


@pytest.mark.models
def test_a_sort_and_a_top_k_at_every_kind_of_length():
    models = models_of(built(lambda x: [sort(x, 1, False)[1], sort(x, 1, True, 3)[1]], x=("f4", 2, (3, 700))))
    for length in (3, 4, 5, 127, 128, 129, 513, 700):
        x = RANDOM.integers(0, 40, (2, length)).astype(np.float32)
        check(models, [x], [x.argsort(1, kind="stable"), (-x).argsort(1, kind="stable")[:, :3]])


@pytest.mark.models
def test_a_mask_of_a_million():
    calls = [[sparse(share, 1000, 1000)] for share in (1, 0.001, 0)]
    compare_calls(graph_of(lambda g, x: g.NonZero(x), calls[0]), calls)


@pytest.mark.models
def test_rows_under_a_mask_split_into_a_sequence_by_a_vector_of_ones():
    def define(g, x, mask):
        rows = g.Compress(x, mask, axis=0)
        parts = g.SplitToSequence(rows, g.Expand([1], g.Shape(rows, end=1)))
        return g.ConcatFromSequence(parts, axis=1)

    calls = [(sparse(1, 5, 2), np.arange(5) % 3 < n) for n in (1, 2)]
    compare_calls(graph_of(define, calls[0]), calls)
