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
    quantized = [*(codes(np.uint8, *each) for each in shapes), mask, *scales(5), *codes(np.uint8, 5)]
    graph.check(
        *graph.microsoft(
            "EmbedLayerNormalization", *ids, *(floats(*each) for each in shapes), mask, outputs=2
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


@pytest.mark.parametrize(
    ("past", "count", "lengths", "attributes"),
    [(0, 5, [5], {}), (4, 1, [5, 3], {}), (4, 3, [7], {"local_window_size": 2, "softcap": 2.0})],
)
def test_group_query_attention(past, count, lengths, attributes):
    graph, batch = Graph(), len(lengths)
    new = [graph.input(floats(batch, count, 16 * heads)) for heads in (4, 2, 2)]
    cache = [graph.input(floats(batch, 2, past, 16)) for _ in range(2)]
    operands = (
        *new,
        *cache,
        graph.input(np.int32(lengths) - 1),
        np.int32(past + count),
        floats(9, 8),
        floats(9, 8),
    )
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **attributes}
    graph.check(*graph.microsoft("GroupQueryAttention", *operands, **attributes), tolerance=1e-5)
