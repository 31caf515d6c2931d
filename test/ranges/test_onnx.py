"""ONNX graphs with ranges, against ONNX Runtime at each size."""

from functools import partial

import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, floats, run_onnx_runtime
from support.marks import repeats
from support.ranges import drawn_sizes, poison

DIMS = {"batch": (1, 3), "length": (2, 20)}
CODES = np.arange(8 * 12).reshape(8, 12).astype(np.int8) % 50


def size(g, x, axis):
    return g.Gather(g.Shape(x), [axis])


def count(g, x, axis):
    return g.Gather(g.Shape(x), np.int64(axis))


def image(g, x):
    return g.Transpose(g.Reshape(x, [0, 0, 2, 4]), perm=[0, 2, 1, 3])


def dynamic_linear(g, x):
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    return g.Mul(g.Cast(g.MatMulInteger(codes, CODES, zero), to=1), scale)


def total(g, x):
    return g.Cast(count(g, x, 1), to=6)


def grouped(g, x):
    lengths = g.Expand(g.Sub(total(g, x), np.int32(1)), size(g, x, 0))
    query, key = g.Tile(x, [1, 1, 4]), g.Tile(x, [1, 1, 2])
    operands = (query, key, key, None, None, lengths, total(g, x))
    return g.microsoft("GroupQueryAttention", *operands, num_heads=2, kv_num_heads=1, outputs=3)[0]


def padded_by_size(g, x):
    """As PyTorch exports it, with the amounts in pairs that are then transposed."""
    pairs = g.Reshape(g.Concat([0, 0, 1], size(g, x, 0), [0, 0], axis=0), [-1, 2])
    return g.Pad(x, g.Reshape(g.Transpose(pairs), [-1]))


def resized(g, x, **options):
    """By a scale, to a fixed size, and to a range."""
    y = g.Resize(image(g, x), None, np.float32([1, 1, 1.5, 1]), **options)
    y = g.Resize(y, None, None, g.Concat(size(g, x, 0), [2, 7, 4], axis=0), **options)
    return g.Resize(
        y, None, None, g.Concat(size(g, x, 0), [2], size(g, x, 1), size(g, x, 0), axis=0), **options
    )


# Each takes [batch, length, 8].
CASES = {
    "shapes": {
        "reshape": lambda g, x: g.Reshape(x, g.Concat(size(g, x, 1), [-1], axis=0)),
        "flatten": lambda g, x: g.Flatten(x, axis=2),
        "last": lambda g, x: g.Gather(x, np.int64(-1), axis=1),
        "reversed": lambda g, x: g.Slice(x, [-1], [-(2**62)], [1], [-1]),
        "half": lambda g, x: g.Slice(x, g.Div(size(g, x, 1), [2]), size(g, x, 1), [1]),
        "table": lambda g, x: g.Add(x, g.Slice(floats(32, 8), [0], size(g, x, 1))),
        "concat": lambda g, x: g.Concat(x, g.Neg(x), axis=1),
        "split": lambda g, x: g.Split(x, axis=2, num_outputs=2, outputs=2)[1],
        "pad": lambda g, x: g.Pad(x, [0, 1, 0, 1, 2, 0], np.float32(3)),
        "pad by a size": padded_by_size,
        "tile": lambda g, x: g.Tile(x, [2, 2, 1]),
        "range": lambda g, x: g.Range(np.int64(1), count(g, x, 1), np.int64(2)),
        "shape": lambda g, x: g.Cast(g.Shape(x), to=1),
        "size": lambda g, x: g.Size(x),
        "causal": lambda g, x: g.Trilu(g.Expand(np.float32(1), g.Gather(g.Shape(x), [1, 1])), upper=0),
        "eye": lambda g, x: g.EyeLike(g.Flatten(x, axis=1), k=1),
        "zeros": lambda g, x: g.ConstantOfShape(g.Shape(x)),
    },
    "sums": {
        "mean": lambda g, x: g.ReduceMean(x, [1]),
        "log of sums": lambda g, x: g.ReduceLogSumExp(x, [0, 1]),
        "product": lambda g, x: g.ReduceProd(x, [0]),
        "argmax": lambda g, x: g.ArgMax(x, axis=1, select_last_index=1),
        "softmax": lambda g, x: g.Softmax(x, axis=1),
        "norm": lambda g, x: g.LayerNormalization(x, floats(8), floats(8)),
        "unit length": lambda g, x: g.LpNormalization(x, axis=1),
        "einsum": lambda g, x: g.Einsum(x, x, equation="bnd,bne->de"),
        "gemm": lambda g, x: g.Gemm(g.Flatten(x, axis=2), floats(5, 8), floats(5), transB=1),
        "dynamic linear": dynamic_linear,
    },
    "indices": {
        "cumsum": lambda g, x: g.CumSum(x, np.int64(1), reverse=1),
        "top": lambda g, x: g.TopK(x, [2], axis=1, outputs=2)[1],
        "gather": lambda g, x: g.GatherElements(x, g.ArgMin(x, axis=1), axis=1),
        "scatter": lambda g, x: g.ScatterElements(x, g.ArgMin(x, axis=1), g.ReduceMax(x, [1]), axis=1),
        "one hot": lambda g, x: g.OneHot(g.ArgMax(x, axis=2), np.int64(8), np.float32([0, 1])),
    },
    "images": {
        "conv": lambda g, x: g.Conv(image(g, x), floats(4, 2, 3, 3), pads=[1] * 4, strides=[2, 2]),
        "transposed": lambda g, x: g.ConvTranspose(image(g, x), floats(2, 3, 2, 2), strides=[2, 2]),
        "dilated": lambda g, x: g.ConvTranspose(
            image(g, x), floats(2, 3, 3, 2), strides=[3, 2], dilations=[2, 1], pads=[1, 0, 1, 1]
        ),
        "max": lambda g, x: g.MaxPool(image(g, x), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
        "average": lambda g, x: g.AveragePool(image(g, x), kernel_shape=[3, 3], pads=[1] * 4),
        "global": lambda g, x: g.GlobalAveragePool(image(g, x)),
        "instance": lambda g, x: g.InstanceNormalization(image(g, x), floats(2), floats(2)),
        "resize": lambda g, x: g.Resize(image(g, x), None, np.float32([1, 1, 2, 2]), mode="linear"),
    },
    "resizes": {
        f"{mode} {transform}": partial(resized, mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear", "cubic")
        for transform in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    }
    | {"symmetric": partial(resized, mode="linear", coordinate_transformation_mode="half_pixel_symmetric")},
    "attention": {
        "standard": lambda g, x: g.Attention(x, x, x, q_num_heads=2, kv_num_heads=2, is_causal=1),
        "heads": lambda g, x: g.microsoft("MultiHeadAttention", x, x, x, num_heads=2, unidirectional=1),
        "projected": lambda g, x: g.microsoft("Attention", x, floats(8, 24), floats(24), num_heads=2),
        "grouped": grouped,
    },
}


def build(*cases):
    graph = Graph(23)
    x = graph.input(floats(1, 1, 8), "x", [*DIMS, 8])
    return graph.model(*(case(graph, x) for case in cases))


def assert_matches(loaded, model, x):
    results = poison(loaded)(x)
    results = results if isinstance(results, tuple) else [results]
    for output, actual, expected in zip(
        model.graph.output, results, run_onnx_runtime(model, {"x": x}), strict=True
    ):
        scale = np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, 0, 2e-5 * scale, err_msg=output.name, strict=True)


@pytest.mark.parametrize("group", repeats(list(CASES), quick=("shapes",)))
def test_every_size_matches_onnx_runtime(group, driver):
    model = build(*CASES[group].values())
    with pipeline.load(pipeline.compile(model, dims=DIMS)) as loaded:
        for sizes in drawn_sizes(list(DIMS.values()), 6):
            assert_matches(loaded, model, floats(*sizes, 8))


@pytest.mark.parametrize("length", [14, (2, 14)])
def test_a_position_just_off_a_half_is_a_tie(length, driver):
    graph = Graph()
    x = graph.input(floats(1), "x", ["length"])
    rounded = ((19, "round_prefer_floor"), (1, "round_prefer_ceil"))
    model = graph.model(*(graph.Resize(x, None, None, [n], nearest_mode=mode) for n, mode in rounded))
    with pipeline.load(pipeline.compile(model, dims={"length": length})) as loaded:
        assert_matches(loaded, model, floats(14))


def test_an_axis_that_may_be_empty_can_be_reversed():
    graph = Graph()
    x = graph.input(floats(3), "x", ["length"])
    model = graph.model(graph.Slice(graph.Slice(x, [1], [99]), [-1], [-99], [0], [-1]))
    reference = pipeline.load(pipeline.lower(model, "imported", dims={"length": (1, 5)}), "reference")
    for x in map(floats, (1, 2, 5)):
        np.testing.assert_array_equal(reference(x), x[:0:-1])


def test_a_scatters_indices_may_have_a_wider_range_than_its_data(driver):
    graph = Graph()
    x, places = floats(3, 5), np.int64([[4, 4], [0, 2]])
    data, indices = graph.input(x, "x", ["rows", 5]), graph.input(places, "places", ["count", 2])
    model = graph.model(
        graph.ScatterElements(data, indices, graph.Cast(indices, to=1), axis=1, reduction="add")
    )
    with pipeline.load(pipeline.compile(model, dims={"rows": (1, 3), "count": (1, 6)})) as loaded:
        (expected,) = run_onnx_runtime(model, {"x": x, "places": places})
        np.testing.assert_array_equal(loaded(x, places), expected)


@pytest.mark.models
def test_a_recurrent_layer_stops_at_the_true_length(driver):
    graph = Graph()
    x = graph.input(floats(1, 1, 8), "x", ["length", "batch", 8])
    weights = (floats(2, 16, 8), floats(2, 16, 4))
    model = graph.model(*graph.LSTM(x, *weights, hidden_size=4, direction="bidirectional", outputs=3))
    with pipeline.load(pipeline.compile(model, dims={"length": (1, 3), "batch": (1, 2)})) as loaded:
        for sizes in ((1, 2), (3, 2), (2, 1)):
            assert_matches(loaded, model, floats(*sizes, 8))


def test_an_op_that_cannot_take_a_range_is_named():
    model = build(lambda g, x: g.MaxPool(image(g, x), kernel_shape=[2, 2], outputs=2)[1])
    with pytest.raises(pipeline.CompileError, match=r"\(MaxPool\).*length.* is \d\.\.\d"):
        pipeline.lower(model, "imported", dims=DIMS)
