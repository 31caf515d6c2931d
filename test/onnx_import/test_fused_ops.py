"""The ops that ONNX Runtime's transformer optimiser and its model builder write."""

import numpy as np
import pytest

from onnx_import.graphs import Graph, codes, floats, scales

pytestmark = pytest.mark.usefixtures("driver")

MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


def test_activations_and_norms():
    graph = Graph()
    x, skip, row = graph.input(floats(2, 5, 8)), graph.input(floats(2, 5, 8)), floats(8)
    full = graph.microsoft("SkipLayerNormalization", x, skip, row, floats(8), floats(8), outputs=4)
    simplified = graph.microsoft("SkipSimplifiedLayerNormalization", x, skip, row, outputs=4)
    graph.check(
        *(graph.microsoft(op, x, row) for op in ("BiasGelu", "FastGelu")),
        *(graph.microsoft(op, x) for op in ("Gelu", "QuickGelu")),
        graph.microsoft("FusedMatMul", x, skip, transB=1, alpha=0.3),
        *full[::3],
        *simplified[::3],
        tolerance=1e-5,
    )


def test_embedding_and_norm():
    graph, shapes = Graph(), [(9, 8), (6, 8), (2, 8), (8,), (8,)]
    ids, mask = (
        (graph.input(np.int32([[1, 8, 0, 3, 3], [2, 5, 7, 0, 0]])), graph.input(1 - MASK)),
        graph.input(MASK),
    )
    quantized = [*(codes(np.uint8, *shape) for shape in shapes), mask, *scales(5), *codes(np.uint8, 5)]
    graph.check(
        *graph.microsoft(
            "EmbedLayerNormalization", *ids, *(floats(*shape) for shape in shapes), mask, outputs=2
        ),
        graph.microsoft("QEmbedLayerNormalization", *ids, *quantized, outputs=2)[0],
        tolerance=1e-5,
    )


@pytest.mark.parametrize(("mask", "causal"), [(MASK, 0), (MASK.sum(1, np.int32), 0), (MASK, 1)])
def test_attention(mask, causal):
    graph, attributes = Graph(), {"num_heads": 2, "unidirectional": causal}
    x, mask, bias = graph.input(floats(2, 5, 8)), graph.input(mask), floats(24)
    quantized = (
        graph.input(codes(np.uint8, 2, 5, 8)),
        codes(np.uint8, 8, 24),
        bias,
        scales() / 9,
        scales(24) / 9,
    )
    graph.check(
        graph.microsoft("Attention", x, floats(8, 24) / 3, bias, mask, **attributes),
        graph.microsoft("QAttention", *quantized, mask, np.uint8(120), codes(np.uint8, 24), **attributes),
        graph.microsoft("MultiHeadAttention", x, floats(2, 5, 8), floats(2, 5, 8), bias, mask, **attributes),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    graph, tables = Graph(), (floats(12, 4), floats(12, 4))
    graph.check(
        graph.microsoft(
            "RotaryEmbedding",
            graph.input(floats(2, 3, 16)),
            graph.input([4]),
            *tables,
            interleaved=interleaved,
        ),
        graph.microsoft(
            "RotaryEmbedding",
            graph.input(floats(2, 2, 3, 12)),
            graph.input([[0, 1, 2], [7, 8, 9]]),
            *tables,
            interleaved=interleaved,
            rotary_embedding_dim=8,
            num_heads=2,
        ),
        tolerance=1e-6,
    )


def test_causal_masks_start_at_the_past_and_padding_may_be_on_the_left():
    graph, attributes = Graph(), {"num_heads": 2, "unidirectional": 1}
    x, keys, past = graph.input(floats(2, 3, 8)), (floats(2, 6, 8), floats(2, 6, 8)), floats(2, 2, 2, 4, 4)
    graph.check(
        graph.microsoft("MultiHeadAttention", x, *keys, **attributes),
        graph.microsoft("MultiHeadAttention", graph.input(floats(2, 1, 8)), *keys, **attributes),
        *graph.microsoft("MultiHeadAttention", x, *keys, None, None, None, *past, outputs=3, **attributes),
        *graph.microsoft("Attention", x, floats(8, 24) / 3, floats(24), None, past, outputs=2, **attributes),
        graph.microsoft("Attention", x, floats(8, 24) / 3, floats(24), np.int32([3, 2, 1, 0]), num_heads=2),
        tolerance=1e-5,
    )


def test_products_with_an_activation():
    graph = Graph()
    image, kernel, rows = graph.input(floats(1, 2, 4, 4)), floats(3, 2, 3, 3), graph.input(floats(3, 4))
    convolutions = {"Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4], "LeakyRelu": [0.2], "Relu": None}
    parameters = {"activation_alpha": 0.7, "activation_beta": 0.4, "activation_gamma": 1.3}
    names = ("Elu", "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu")
    graph.check(
        *(
            graph.microsoft(
                "FusedConv",
                image,
                kernel,
                floats(3),
                floats(1, 3, 2, 2),
                activation=name,
                activation_params=values,
            )
            for name, values in convolutions.items()
        ),
        *(
            graph.microsoft("FusedGemm", rows, floats(4, 5), floats(5), activation=name, **parameters)
            for name in names
        ),
        graph.microsoft("FusedMatMul", image, floats(4, 1, 2, 3), transBatchB=1),
        graph.microsoft("FusedMatMul", image, floats(2, 4, 1, 3), transBatchA=1, transA=1),
        graph.microsoft("TransposeMatMul", graph.input(floats(4)), rows, transA=1, transB=1),
        tolerance=1e-5,
    )


def test_quantized_experts():
    graph, swiglu = Graph(), {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
    layers = [operand for n in (32, 16) for operand in (codes(np.uint8, 4, n, 8), scales(4, n), None)]
    operands = graph.input(floats(3, 16)), graph.input(floats(3, 4)), *layers
    graph.check(graph.microsoft("QMoE", *operands, **swiglu), tolerance=1e-5)


@pytest.mark.models
@pytest.mark.parametrize("tokens", [1, 5, 70])
def test_mixtures_of_experts(tokens):
    graph, swiglu = Graph(), {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
    x, router = graph.input(floats(1, tokens, 32)), graph.input(floats(tokens, 4))
    limited = {"swiglu_limit": 1.0, "activation_alpha": 1.7, "activation_beta": 1.0, **swiglu}

    def plain(inner, **attributes):
        layers = floats(4, inner, 32) / 4, floats(4, inner), floats(4, 32, 8), floats(4, 32)
        return graph.microsoft("MoE", x, router, *layers, **attributes)

    def packed(bits, blocks, *more, **attributes):
        layers = [
            (codes(np.uint8, 4, n, 4 * bits), scales(4, n, *blocks) / bits**2, floats(4, n)) for n in (64, 32)
        ]
        return graph.microsoft(
            "QMoE", x, router, *layers[0], *layers[1], *more, expert_weight_bits=bits, **attributes
        )

    zeros = (None, None, None, codes(np.uint8, 4, 64, 1), codes(np.uint8, 4, 32, 1))
    graph.check(
        *(plain(8, activation_type=name, k=2) for name in ("relu", "gelu", "silu", "identity")),
        plain(16, normalize_routing_weights=1, **limited),
        *(packed(bits, (), **limited) for bits in (2, 4, 8)),
        packed(4, [2], *zeros, block_size=16, **swiglu),
        *(
            packed(4, (), *[None] * 6, scales(tokens, 4), normalize_routing_weights=normalizes, **swiglu)
            for normalizes in (0, 1)
        ),
        tolerance=1e-5,
    )
