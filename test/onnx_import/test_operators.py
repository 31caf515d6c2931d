"""The other ops that real models use, against ONNX Runtime. Attributes are drawn from a seeded generator."""

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_import.graphs import Graph, codes, floats, run_ours, scales
from pipeline_errors import InputError
from support.marks import repeated_rows, repeats

pytestmark = pytest.mark.usefixtures("driver")

F32 = np.float32
SEEDS = range(3)


def draw_window(rng, rank):
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        # ONNX Runtime wants the kernel to cover the stride here.
        strides = np.minimum(attributes["strides"], kernel).tolist()
        return attributes | {
            "auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])),
            "strides": strides,
        }
    dilations = rng.integers(1, 3, rank).tolist()
    return attributes | {"pads": rng.integers(0, np.tile(kernel, 2)).tolist(), "dilations": dilations}


@pytest.mark.parametrize("seed", repeats(SEEDS, quick=[0]))
def test_convolutions(seed):
    graph, rng, outputs = Graph(), np.random.default_rng(seed), []
    for rank in (1, 2, 3):
        x, window = graph.input(floats(2, 4, *rng.integers(5, 9, rank))), draw_window(rng, rank)
        groups, kernel = int(rng.choice([1, 2, 4])), window["kernel_shape"]
        per_group = int(rng.integers(1, 3))
        weights, bias = floats(groups * per_group, 4 // groups, *kernel), floats(groups * per_group)
        outputs.append(graph.Conv(x, weights, bias, group=groups, **window))
        extra = rng.integers(0, window["strides"]).tolist() if "pads" in window else None
        weights = floats(4, per_group, *kernel)
        outputs.append(graph.ConvTranspose(x, weights, bias, group=groups, output_padding=extra, **window))
    graph.check(*outputs, tolerance=1e-5)


@pytest.mark.parametrize("seed", repeats(SEEDS, quick=[0]))
def test_pools(seed):
    graph, rng, outputs = Graph(), np.random.default_rng(seed), []
    for rank in (1, 2, 3):
        x, window = graph.input(floats(2, 3, *rng.integers(5, 9, rank)) - 2), draw_window(rng, rank)
        window["ceil_mode"] = int(rng.integers(2)) if "pads" in window else 0
        outputs += [graph.MaxPool(x, **window), graph.AveragePool(x, **window)]
        outputs.append(graph.AveragePool(x, count_include_pad=1, **window | {"dilations": None}))
    graph.check(*outputs, graph.GlobalAveragePool(x), graph.GlobalMaxPool(x), tolerance=1e-6)


@pytest.mark.parametrize("seed", repeats(SEEDS, quick=[0]))
def test_resize(seed):
    graph, rng, outputs = Graph(), np.random.default_rng(seed), []
    x = graph.input(floats(1, 2, *rng.integers(3, 12, 2)))
    for mode in ("nearest", "nearest", "linear", "cubic"):
        scale, sizes = F32([1, 1, *rng.choice([0.5, 0.7, 1.5, 2, 3], 2)]), [1, 2, *rng.integers(1, 20, 2)]
        transform = rng.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
        rounding = rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": str(transform),
            "nearest_mode": str(rounding),
        }
        outputs.append(
            graph.Resize(x, None, *([scale] if rng.random() < 0.5 else [None, sizes]), **attributes)
        )
    graph.check(*outputs, tolerance=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_data_movement_is_exact(seed):
    graph, rng = Graph(), np.random.default_rng(seed)
    x = graph.input(codes([np.uint8, np.int64, np.int32, np.int8][seed % 4], 4, 5, 6))
    bounds = [rng.integers(-8, 9, 2), rng.integers(-8, 9, 2), [2, -3], rng.choice([-2, -1, 1, 3], 2)]
    graph.check(
        graph.Slice(x, *bounds),
        graph.Slice(x, [-1], [-(2**63)], [1], [-1]),
        graph.Pad(x, rng.integers(-1, 3, 6)),
        *(graph.Pad(x, rng.integers(0, 4, 6), mode=mode) for mode in ("reflect", "edge", "wrap")),
        graph.Tile(x, rng.integers(1, 3, 3)),
        graph.Expand(graph.Reshape(x, [0, 1, -1]), [2, 1, 3, 1]),
        *graph.Split(graph.Transpose(x, perm=rng.permutation(3).tolist()), outputs=2, num_outputs=2, axis=1),
        graph.Gather(x, graph.input(rng.integers(-5, 5, (2, 3))), axis=1),
        graph.GatherElements(x, graph.input(rng.integers(-6, 6, (4, 5, 2))), axis=2),
        graph.GatherND(x, graph.input(rng.integers(-4, 4, (4, 3, 1))), batch_dims=1),
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    graph = Graph()
    operands = graph.input(floats(2, 3, 4, 5)), graph.input(floats(2, 6, 3, 2))
    modes = [{"mode": mode, "align_corners": corners} for mode in ("linear", "nearest") for corners in (0, 1)]
    graph.check(
        *(graph.GridSample(*operands, padding_mode=padding, **mode) for mode in modes), tolerance=1e-5
    )


def test_fourier_transforms():
    graph = Graph()
    real, pairs = graph.input(floats(2, 50, 1)), graph.input(floats(2, 12, 2))
    graph.check(
        graph.STFT(real, 7, floats(16), 16),
        graph.DFT(real, 64, 1, onesided=1),
        graph.DFT(pairs, 10, 1, inverse=1),
        tolerance=1e-5,
    )


def test_real_bins_have_the_phases_that_they_have_in_onnx_runtime():
    graph = Graph()
    levels = graph.input(np.repeat(floats(1, 500, 1), 20, 1))
    spectra = graph.STFT(levels, 20, np.hanning(21)[:20].astype(np.float32), 20)
    real, imaginary = graph.Split(graph.Gather(spectra, 10, axis=2), axis=2, num_outputs=2, outputs=2)
    is_above = graph.Greater(graph.Gather(graph.Gather(spectra, 0, axis=2), 1, axis=2), np.float32(0))
    graph.check(graph.IsNaN(graph.Div(imaginary, real)), is_above)


def test_scatters():
    graph = Graph()
    x, repeated = graph.input(floats(4, 5)), graph.input([[1, -1, 1], [0, 0, 2]])
    graph.check(
        graph.ScatterND(x, graph.input([[3], [-4]]), graph.input(floats(2, 5))),
        graph.ScatterElements(x, graph.input([[1, -1], [0, 2]]), floats(2, 2), axis=1),
        *(
            graph.ScatterElements(x, repeated, floats(2, 3), axis=1, reduction=reduction)
            for reduction in ("add", "mul", "max")
        ),
    )


def test_an_index_out_of_range_is_an_error():
    graph = Graph()
    model = graph.model(graph.Gather(floats(10, 4), graph.input([2, 10])))
    with pytest.raises(InputError, match="out of range"):
        run_ours(model, graph.feeds)


def test_unsigned_integers_keep_their_sign():
    graph = Graph()
    a, b = graph.input(codes(np.uint8, 40)), graph.input(codes(np.uint8, 40) | 1)
    binary = [graph.node(op, a, b) for op in ("Div", "Mod", "Max", "Min", "Less", "GreaterOrEqual", "Sub")]
    casts = [graph.Cast(a, to=to) for to in (onnx.TensorProto.FLOAT, onnx.TensorProto.INT64)]
    graph.check(
        *binary, *casts, graph.ReduceMax(a), graph.ArgMax(a), graph.Clip(a, np.uint8(20), np.uint8(200))
    )


def test_selection_and_scans():
    graph = Graph()
    ties = graph.input(np.round(floats(3, 17) * 2))
    graph.check(
        *graph.TopK(ties, [4], outputs=2),
        *graph.TopK(ties, [2], outputs=2, axis=0, largest=0),
        graph.ArgMax(ties, axis=1, select_last_index=1),
        graph.ArgMin(ties, keepdims=0),
        graph.CumSum(ties, 1),
        graph.CumSum(graph.input(codes(np.int32, 9).astype(np.int64)), 0, exclusive=1, reverse=1),
        graph.Trilu(ties, 2, upper=0),
    )


def test_norms_and_products():
    graph = Graph()
    x, channel, row = graph.input(floats(2, 6, 8) + 3), (floats(6), floats(6)), (floats(8), floats(8))
    graph.check(
        graph.LayerNormalization(x, *row),
        graph.LayerNormalization(x, floats(6, 8), axis=1),
        graph.SimplifiedLayerNormalization(x, row[0], epsilon=1e-3),
        graph.InstanceNormalization(x, *channel),
        graph.GroupNormalization(x, *channel, num_groups=3),
        graph.BatchNormalization(x, *channel, floats(6), scales(6)),
        graph.LogSoftmax(x, axis=1),
        graph.Einsum(x, floats(2, 5, 8), equation="...ij,...kj"),
        graph.MatMul(floats(3, 1, 4, 6), x),
        graph.MatMul(floats(6), x),
        graph.MatMul(x, floats(8)),
        graph.Pow(graph.Neg(x), F32(3)),
        tolerance=2e-5,
    )


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12])
def test_older_opsets(opset):
    graph, twice = Graph(opset), F32([1, 1, 2, 1.5])
    x = graph.input(floats(1, 3, 4, 6))
    outputs = [
        graph.Softmax(x, axis=2),
        graph.Squeeze(graph.Unsqueeze(x, axes=[4]), axes=[0]),
        graph.ReduceSum(x, axes=[1, 3], keepdims=0),
        *graph.Split(x, outputs=2, axis=1, split=[1, 2]),
        graph.Dropout(x),
    ]
    if opset < 11:
        outputs += [graph.Clip(x, min=-0.5), graph.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0)]
    if opset < 10:
        outputs.append(graph.Slice(x, starts=[1], ends=[-1], axes=[3]))
        outputs.append(graph.Upsample(x, twice) if opset == 9 else graph.Upsample(x, scales=twice.tolist()))
    if opset == 10:
        outputs += [graph.Resize(x, twice, mode="linear"), graph.Resize(x, F32([1, 1, 0.6, 0.4]))]
    graph.check(*outputs, tolerance=1e-6)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    repeated_rows(
        [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
        quick=[2, 3],
    ),
)
def test_recurrent_layers(op, gates, attributes):
    graph, width = Graph(), 4 * gates
    weights = floats(2, width, 5), floats(2, width, 4), floats(2, 2 * width)
    operands = (
        graph.input(floats(3, 2, 5)),
        *weights,
        graph.input(np.int32([3, 2])),
        graph.input(floats(2, 2, 4)),
    )
    outputs = graph.node(op, *operands, outputs=2, hidden_size=4, direction="bidirectional", **attributes)
    graph.check(*outputs, tolerance=1e-5)


def subgraph(nodes, inputs, outputs):
    declared = [helper.make_tensor_value_info(name, *type_) for name, type_ in inputs.items()]
    return helper.make_graph(nodes, "body", declared, [onnx.ValueInfoProto(name=name) for name in outputs])


def test_branches_loops_and_sequences():
    graph, kinds = Graph(), onnx.TensorProto
    x = graph.input(floats(4, 3))
    branches = {
        f"{name}_branch": subgraph([helper.make_node(op, [x], [name])], {}, [name])
        for name, op in (("then", "Neg"), ("else", "Abs"))
    }
    body = subgraph(
        [
            helper.make_node("Mul", ["carried", x], ["next"]),
            helper.make_node("Identity", ["going"], ["still"]),
        ],
        {"step": (kinds.INT64, []), "going": (kinds.BOOL, []), "carried": (kinds.FLOAT, [4, 3])},
        ["still", "next"],
    )
    rows = graph.SplitToSequence(x, [1, 3])
    graph.check(
        graph.If(graph.input(True), **branches),
        graph.If(graph.Equal(graph.Size(x), 5), **branches),
        graph.Loop(3, True, x, body=body),
        graph.ConcatFromSequence(graph.SequenceInsert(rows, graph.SequenceAt(rows, -1), 0), axis=0),
    )


def test_local_functions():
    graph = Graph()
    inner = helper.make_node("LeakyRelu", ["x"], ["y"])
    inner.attribute.append(
        helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    )
    model = graph.model(graph.node("local.Leak", graph.input(F32([-2, 3])), slope=0.25))
    model.functions.append(
        helper.make_function("local", "Leak", ["x"], ["y"], [inner], model.opset_import, ["slope"])
    )
    assert run_ours(model, graph.feeds)[0].tolist() == [-0.5, 3]
