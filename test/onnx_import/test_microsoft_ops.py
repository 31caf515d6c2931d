"""Where ONNX Runtime alone says what an op means, and what its own ops may be given."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import pipeline
from onnx_import.graphs import Graph, codes, floats, scales
from pipeline._frontends.onnx.microsoft import SIGNATURES, attribute_type
from pipeline._frontends.onnx.ops import LOWERINGS
from pipeline_errors import CompileError, ModelError


def test_scales_broadcast_against_the_product(driver):
    graph = Graph()
    a, b, zero = graph.input(codes(np.uint8, 4, 8)), codes(np.uint8, 8, 4), np.uint8(9)
    pairs = [
        (scales(4), scales()),
        (scales(4), scales(4)),
        (scales(4, 1), scales(4)),
        (scales(), scales(4, 1)),
    ]
    graph.check(
        *(graph.microsoft("MatMulIntegerToFloat", a, b, *pair, zero) for pair in pairs),
        graph.microsoft("MatMulIntegerToFloat", a, b, *pairs[0], None, None, floats(4)),
        graph.microsoft("QGemm", a, scales(), zero, b, scales(), zero, None, scales()),
        graph.microsoft("QGemm", a, scales(), zero, b, scales(), zero, None, None, zero),
        graph.microsoft("MatMulInteger16", graph.input(codes(np.int16, 2, 8)), b.astype(np.int16)),
        tolerance=1e-6,
    )


def test_f16_scales_give_a_factor_in_f32(driver):
    graph, zero, (first, second, result) = Graph(), np.uint8(128), np.float16([4e-4, 2e-4, 7e-5])
    a, b = graph.input(codes(np.uint8, 6, 32)), codes(np.uint8, 32, 8)
    graph.check(graph.QLinearMatMul(a, first, zero, b, second, zero, result, zero))


def test_a_quantized_average_counts_all_of_its_last_window(driver):
    graph, parameters = Graph(), (np.float32(0.11), np.uint8(7), np.float32(0.13), np.uint8(3))
    x, window = graph.input(codes(np.uint8, 1, 2, 6, 8)), {"kernel_shape": [3, 3], "strides": [2, 2]}
    graph.check(
        *(
            graph.microsoft(
                "QLinearAveragePool",
                x,
                *parameters,
                ceil_mode=1,
                count_include_pad=counts,
                pads=[pad] * 4,
                channels_last=last,
                **{**window, "kernel_shape": [2, 3] if last else [3, 3]},
            )
            for counts, pad, last in [(1, 0, 0), (1, 1, 0), (0, 1, 0), (1, 1, 1)]
        )
    )


@pytest.mark.parametrize(
    ("depth", "kind"),
    [(24, 1), *(pytest.param(*values, marks=pytest.mark.models) for values in [(64, 0), (7, 1)])],
)
def test_bitsandbytes_weights(depth, kind, driver):
    graph, count = Graph(), 5 * depth
    weights = codes(np.uint8, -(-count // 2)), scales(-(-count // 16))
    sizes = {"K": depth, "N": 5, "block_size": 16, "quant_type": kind}
    graph.check(
        graph.microsoft("MatMulBnb4", graph.input(floats(2, 3, depth)), *weights, **sizes), tolerance=1e-6
    )


def test_bitsandbytes_weights_stay_packed():
    graph, weights = Graph(), (codes(np.uint8, 256 * 128), scales(256 * 4))
    sizes = {"K": 256, "N": 256, "block_size": 64, "quant_type": 1}
    model = graph.model(graph.microsoft("MatMulBnb4", graph.input(floats(1, 256)), *weights, **sizes))
    assert sum(map(len, pipeline.compile(model).data.values())) < 1.2 * sum(
        weight.nbytes for weight in weights
    )


@pytest.mark.parametrize(
    ("op", "gates", "states"),
    [
        ("LSTM", 4, 2),
        *(pytest.param(*values, marks=pytest.mark.models) for values in [("RNN", 1, 1), ("GRU", 3, 1)]),
    ],
)
def test_empty_sequences_and_activations_with_parameters(op, gates, states, driver):
    graph, names = Graph(), {"RNN": ["LeakyRelu"], "GRU": ["HardSigmoid", "Tanh"]}
    activations = names.get(op, ["Sigmoid", "LeakyRelu", "ScaledTanh"]) * 2
    weights, initial = [floats(2, 3 * gates, 3) for _ in "WR"], [floats(2, 3, 3) for _ in range(states)]
    operands = graph.input(floats(2, 3, 3)), *weights, None, graph.input(np.int32([0, 2, 1])), *initial
    parameters = {"activation_alpha": [0.1, 0.3, 0.5, 0.7], "activation_beta": [0.4, 0.6]}
    options = {"direction": "bidirectional", "hidden_size": 3, "activations": activations, **parameters}
    graph.check(*graph.node(op, *operands, outputs=1 + states, **options), tolerance=1e-5)


def test_signatures_agree_with_onnx_runtimes_schemas():
    domains = {
        name: "" if name in LOWERINGS and "Simplified" in name else "com.microsoft" for name in SIGNATURES
    }
    schemas = {
        schema.name: schema
        for schema in get_all_operator_schema()
        if domains.get(schema.name) == schema.domain
    }
    assert {f"{domain}.{name}" for name, domain in domains.items() if domain} == {
        name for name in LOWERINGS if name.startswith("com.microsoft")
    }
    for op, (_, attributes) in SIGNATURES.items():
        for name in attributes.split():
            assert attribute_type(op, name) == schemas[op].attributes[name].type.name, (op, name)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "message"),
    [
        (
            "com.microsoft.QuickGelu",
            "x",
            {"alpha": "2"},
            ModelError,
            "'alpha' must be of type FLOAT, not STRING",
        ),
        ("com.microsoft.Gelu", "x", {"approximate": "tanh"}, CompileError, "attribute 'approximate' is not"),
        ("com.microsoft.Gelu", "xx", {}, CompileError, "its input 1, 'x', is not supported"),
        ("com.microsoft.BiasGelu", "xx", {}, ModelError, r"'x' cannot be of type float32\[1, 2, 4\]"),
        ("com.microsoft.MatMulInteger16", "xx", {}, ModelError, "'x' cannot be of type float32"),
        ("com.microsoft.MultiHeadAttention", "xxx", {"num_heads": 0}, ModelError, "must be positive"),
        ("com.microsoft.FusedConv", "xx", {"activation": "Mish"}, CompileError, "activation 'Mish'"),
        ("SimplifiedLayerNormalization", "xx", {"axis": 1.0}, ModelError, "'axis' must be of type INT"),
        ("Conv", "xx", {"auto_pad": "same"}, CompileError, "auto_pad 'same' is not supported"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(op, operands, attributes, error, message):
    graph = Graph()
    graph.input(floats(1, 2, 4), "x")
    with pytest.raises(error, match=message):
        pipeline.lower(graph.model(graph.node(op, *operands, **attributes)), "imported")


@pytest.mark.parametrize(
    ("shape", "past", "attributes"),
    [
        ((2, 4, 5), (2, 4, 2), {"activation": "silu"}),
        ((1, 4, 1), None, {"dilation": 2}),
        ((2, 3, 2, 2), (2, 2, 2, 2), {"channels_last": 1}),
    ],
)
def test_a_causal_convolution_gives_its_next_past(shape, past, attributes):
    g = Graph()
    operands = g.input(floats(*shape)), floats(4, 1, 3), floats(4), past and g.input(floats(*past))
    g.check(*g.microsoft("CausalConvWithState", *operands, outputs=2, **attributes), tolerance=1e-6)
