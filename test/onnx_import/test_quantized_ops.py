"""Each quantized op against ONNX Runtime, or against numpy for the types that it lacks."""

import ml_dtypes
import numpy as np
import pytest

import pipeline
from onnx_import.graphs import Graph, codes, floats, op_names, quantized_kernels, run_ours, scales
from pipeline_errors import ModelError
from support.marks import repeated_rows, repeats

pytestmark = pytest.mark.usefixtures("driver")

F32 = np.float32
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]
# The scales' shape and the attributes, for a tensor of 6 × 20.
GRANULARITIES = {
    "tensor": ((), {}),
    "rows": ((6,), {"axis": 0}),
    "columns": ((20,), {"axis": -1}),
    "blocks": ((6, 5), {"axis": 1, "block_size": 4}),
    "ragged_blocks": ((2, 20), {"axis": 0, "block_size": 4}),
}


@pytest.mark.parametrize("granularity", GRANULARITIES)
@pytest.mark.parametrize("scales_are", ["constant", "negative", "inputs"])
def test_quantize_and_dequantize_are_exact(granularity, scales_are):
    graph, (shape, attributes), outputs = Graph(), GRANULARITIES[granularity], []
    x, scale = graph.input(floats(6, 20) * 9), scales(*shape) * F32(-1 if scales_are == "negative" else 1)
    scale = graph.input(scale) if scales_are == "inputs" else scale
    for dtype in INTEGERS:
        zero = codes(dtype, *shape)
        quantized = graph.QuantizeLinear(x, scale, zero, **attributes)
        outputs.append(graph.DequantizeLinear(quantized, scale, zero, **attributes))
    graph.check(*outputs)


@pytest.mark.parametrize("granularity", ["tensor", "rows", "blocks"])
def test_static_parameters_become_quant_ops(granularity):
    graph, (shape, attributes) = Graph(), GRANULARITIES[granularity]
    parameters = scales(*shape), codes(np.int8, *shape)
    quantized = graph.QuantizeLinear(graph.input(floats(6, 20)), *parameters, **attributes)
    module = pipeline.lower(
        graph.model(graph.DequantizeLinear(quantized, *parameters, **attributes)), "imported"
    )
    assert [name for name in op_names(module) if name != "quant.scast"] == [
        "quant.qcast",
        "quant.dcast",
        "func.return",
    ]


def test_ties_round_to_even_and_a_vector_may_have_blocks():
    graph = Graph()
    ties = graph.QuantizeLinear(graph.input(F32([0.25, 0.75, 1.25])), F32(0.5), np.int8(0))
    blocked = graph.DequantizeLinear(graph.input(np.ones(8, np.int8)), F32([1, 2]), axis=0, block_size=4)
    results = run_ours(graph.model(ties, blocked), graph.feeds)
    assert [result.tolist() for result in results] == [[0, 2, 2], [1, 1, 1, 1, 2, 2, 2, 2]]


@pytest.mark.parametrize("at_run_time", [False, True])
def test_near_ties_are_divided_not_multiplied_by_the_reciprocal(at_run_time):
    graph, scale = Graph(), F32(5 / 255)
    x = (np.arange(-128, 127, dtype=F32) + 0.5) * scale
    x = np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])
    assert (np.rint(x / scale) != np.rint(x * (1 / scale))).any()
    graph.check(
        graph.QuantizeLinear(graph.input(x), graph.input(scale) if at_run_time else scale, np.int8(0))
    )


def test_half_precision_and_integer_biases():
    graph, scale = Graph(), scales().astype(np.float16)
    quantized = graph.QuantizeLinear(graph.input(floats(50).astype(np.float16)), scale, np.uint8(120))
    bias = graph.DequantizeLinear(graph.input(codes(np.int32, 7)), scales(7), np.zeros(7, np.int32), axis=0)
    graph.check(quantized, graph.DequantizeLinear(quantized, scale, np.uint8(120)), bias)


def test_float_weights_before_a_quantize_are_stored_as_codes():
    graph, weights, parameters = Graph(), floats(64, 24), (scales(24), codes(np.int8, 24))
    weights[0, :2] = 3e38, -3e38
    restored = graph.DequantizeLinear(graph.QuantizeLinear(weights, *parameters), *parameters)
    model = graph.check(graph.MatMul(graph.input(floats(5, 64)), restored), tolerance=1e-6)
    assert "quant.qcast" not in op_names(pipeline.lower(model, "imported"))
    assert quantized_kernels(model) == 1


@pytest.mark.parametrize("depth", repeats([128, 100], quick=[100]))
@pytest.mark.parametrize(
    "storage",
    [
        ml_dtypes.int2,
        ml_dtypes.uint4,
        ml_dtypes.float4_e2m1fn,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        np.int16,
    ],
)
def test_blocked_weights_of_every_type_stay_packed(storage, depth):
    graph, x = Graph(opset=25), floats(3, depth)
    weights = (
        (floats(depth, 40) * 2).astype(storage) if "float" in storage.__name__ else codes(storage, depth, 40)
    )
    scale = scales(4, 40) * np.sign(floats(4, 40))
    model = graph.model(
        graph.MatMul(graph.input(x), graph.DequantizeLinear(weights, scale, axis=0, block_size=32))
    )
    expected = x @ (weights.astype(F32) * scale.repeat(32, 0)[:depth])
    np.testing.assert_allclose(run_ours(model, graph.feeds)[0], expected, atol=1e-5 * np.abs(expected).max())
    assert quantized_kernels(model) == 1


def test_bfloat16_model():
    graph, bf16 = Graph(), ml_dtypes.bfloat16
    x, weights, scale = floats(3, 64).astype(bf16), codes(np.int8, 64, 8), scales(8).astype(bf16)
    model = graph.model(graph.MatMul(graph.input(x), graph.DequantizeLinear(weights, scale)))
    expected = x.astype(F32) @ (weights * scale.astype(F32)).astype(bf16).astype(F32)
    (actual,) = run_ours(model, graph.feeds)
    assert actual.dtype == bf16
    np.testing.assert_allclose(actual.astype(F32), expected, atol=2**-7 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("bits", "depth", "zeros", "dtype"),
    repeated_rows(
        [
            (4, 96, None, F32),
            (4, 70, "packed", F32),
            (4, 96, "floats", F32),
            (8, 70, None, F32),
            (8, 96, "packed", F32),
            (2, 96, "packed", F32),
            (4, 96, "packed", np.float16),
        ],
        quick=[0, 1, 3, 5],
    ),
)
def test_matmul_nbits(bits, depth, zeros, dtype):
    graph, columns = Graph(), 13
    zero = {
        None: None,
        "packed": codes(np.uint8, columns, -(-3 * bits // 8)),
        "floats": floats(columns, 3) + 8,
    }[zeros]
    scale = (scales(columns, 3) * np.sign(floats(columns, 3))).astype(dtype)
    operands = codes(np.uint8, columns, 3, 4 * bits), scale, zero, None, floats(columns).astype(dtype)
    x = graph.input(floats(2, 5, depth).astype(dtype))
    y = graph.microsoft("MatMulNBits", x, *operands, K=depth, N=columns, bits=bits, block_size=32)
    assert quantized_kernels(graph.check(y, tolerance=1e-5 if dtype == F32 else 2e-3)) == 1


def test_matmul_nbits_with_reordered_rows():
    graph, groups = Graph(), np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 16)
    x, weights, scale = floats(3, 64), codes(np.uint8, 8, 4, 16), scales(8, 4)
    operands = graph.input(x), weights, scale, None, groups
    model = graph.model(graph.microsoft("MatMulNBits", *operands, K=64, N=8, bits=8, block_size=16))
    expected = x @ ((weights.reshape(8, 64) - F32(128)) * scale[:, groups]).T
    np.testing.assert_allclose(run_ours(model, graph.feeds)[0], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("table", "scale", "zero", "attributes"),
    [
        (codes(ml_dtypes.int4, 10, 40), scales(10, 3), None, {}),
        (codes(ml_dtypes.uint4, 10, 32), scales(10, 2), codes(ml_dtypes.uint4, 10, 2), {}),
        (codes(ml_dtypes.int4, 32, 6), scales(2, 6), codes(ml_dtypes.int4, 2, 6), {"quantize_axis": 0}),
        (codes(np.uint8, 10, 24), scales(10, 3), codes(np.uint8, 10, 2), {"bits": 4}),
        (codes(np.uint8, 10, 32), scales(10, 2), None, {"bits": 8}),
    ],
)
def test_gather_block_quantized(table, scale, zero, attributes):
    graph = Graph()
    indices = graph.input([[3, -1, 0], [9, 2, 2]])
    graph.check(
        graph.microsoft("GatherBlockQuantized", table, indices, scale, zero, block_size=16, **attributes)
    )


@pytest.mark.parametrize("weight_type", [np.uint8, np.int8])
def test_integer_matmuls_are_exact(weight_type):
    graph = Graph()
    # Seven bits, since ONNX Runtime's kernels for some processors saturate a pair of products.
    a, b, zero = (
        graph.input(codes(np.uint8, 2, 9, 70)),
        codes(weight_type, 70, 11) // 2,
        codes(weight_type, 11) // 2,
    )
    left, right, result = (a, scales(), np.uint8(131)), (b, scales(11), zero), (F32(9), np.uint8(99))
    outputs = [
        graph.MatMulInteger(a, b, np.uint8(131), zero),
        graph.QLinearMatMul(*left, *right, *result),
        graph.microsoft("MatMulIntegerToFloat", a, b, scales(), scales(11), np.uint8(131), zero),
    ]
    graph.check(*outputs)
    assert all(quantized_kernels(graph.model(output)) == 1 for output in outputs)


@pytest.mark.parametrize("output", [(), (F32(9), np.uint8(99))])
def test_qgemm(output):
    graph = Graph()
    left = graph.input(codes(np.uint8, 9, 70)), scales(), np.uint8(131)
    right = codes(np.int8, 11, 70) // 2, scales(11), np.zeros(11, np.int8)
    y = graph.microsoft(
        "QGemm", *left, *right, codes(np.int16, 11).astype(np.int32), *output, transB=1, alpha=0.5
    )
    assert quantized_kernels(graph.check(y)) == 1


@pytest.mark.parametrize(
    ("sizes", "weights", "attributes"),
    repeated_rows(
        [
            ((9, 8), (6, 8, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
            ((9, 8), (8, 1, 3, 3), {"group": 8, "auto_pad": "SAME_UPPER"}),
            ((9, 8), (12, 8, 1, 1), {}),
            ((17,), (6, 4, 3), {"group": 2, "dilations": [2], "pads": [2, 2]}),
        ],
        quick=[0, 1],
    ),
)
def test_integer_convolutions_are_exact(sizes, weights, attributes):
    graph, count = Graph(), weights[0]
    x, w = graph.input(codes(np.uint8, 2, 8, *sizes)), codes(np.int8, *weights) // 2
    parameters = (
        w,
        scales(count),
        np.zeros(count, np.int8),
        F32(5),
        np.uint8(99),
        codes(np.int16, count).astype(np.int32),
    )
    outputs = [
        graph.QLinearConv(x, scales(), np.uint8(131), *parameters, **attributes),
        graph.ConvInteger(x, codes(np.uint8, *weights), np.uint8(131), np.uint8(120), **attributes),
    ]
    assert quantized_kernels(graph.check(*outputs)) == 2


def test_dynamic_quantization():
    graph = Graph()
    inputs = [
        graph.input(array)
        for array in (floats(7, 33), np.abs(floats(5)), -np.abs(floats(5)), np.zeros(3, F32))
    ]
    graph.check(*(output for value in inputs for output in graph.DynamicQuantizeLinear(value, outputs=3)))
    y = graph.microsoft(
        "DynamicQuantizeMatMul", inputs[0], codes(np.uint8, 33, 5), scales(5), codes(np.uint8, 5), floats(5)
    )
    assert quantized_kernels(graph.check(y, tolerance=1e-6)) == 1


def test_operator_form_between_the_contractions():
    """ONNX Runtime folds the scales of these in its own order, which may move a near-tie by one code."""
    graph, result = Graph(), (F32(0.09), np.uint8(110))
    a, b = ((graph.input(codes(np.uint8, 2, 4, 6, 6)), scales(), codes(np.uint8)) for _ in range(2))
    pool = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    graph.check(
        graph.microsoft("QLinearAdd", *a, *b, *result),
        graph.microsoft("QLinearMul", *a, *b, *result),
        graph.microsoft("QLinearConcat", *result, *a, *b, axis=1),
        graph.microsoft("QLinearWhere", graph.input(floats(2, 4, 6, 6) > 0), *a, *b, *result),
        graph.microsoft("QLinearLeakyRelu", *a, *result, alpha=0.2),
        graph.microsoft("QLinearSigmoid", *a, F32(1 / 256), np.uint8(0)),
        graph.microsoft("QLinearSoftmax", *a, F32(1 / 256), np.uint8(0), axis=1, opset=13),
        graph.microsoft("QLinearAveragePool", *a, *result, **pool),
        graph.microsoft("QLinearAveragePool", *a, *result, channels_last=1, **pool),
        graph.microsoft("QLinearGlobalAveragePool", *a, *result),
        graph.MaxPool(a[0], **pool),
        tolerance=1,
    )


def test_dynamically_quantized_lstm():
    graph = Graph()
    weights = codes(np.int8, 2, 6, 20) // 2, codes(np.int8, 2, 5, 20) // 2, floats(2, 40), *[None] * 4
    parameters = (scales(2, 20) / 9, np.zeros((2, 20), np.int8)) * 2
    x, attributes = graph.input(floats(3, 2, 6)), {"hidden_size": 5, "direction": "bidirectional"}
    graph.check(
        *graph.microsoft("DynamicQuantizeLSTM", x, *weights, *parameters, outputs=3, **attributes),
        tolerance=1e-5,
    )


def test_scales_of_the_wrong_shape_are_refused():
    graph = Graph()
    y = graph.DequantizeLinear(graph.input(codes(np.int8, 4, 6)), scales(4), name="restore")
    with pytest.raises(
        ModelError, match=r"restore \(DequantizeLinear\): .*needs scales of shape \(6,\), not \(4,\)"
    ):
        pipeline.lower(graph.model(y), "imported")
