"""GroupQueryAttention: its caches, positions and sinks."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnx_import.graphs import Graph, floats, run_onnx_runtime, run_ours
from pipeline_errors import InputError

pytestmark = pytest.mark.usefixtures("driver")

OPTIONAL = {"position_ids": 9, "bias": 10, "sink": 11, "valid": 16}


def attention(graph, past, count, lengths, total=None, rows=None, **options):
    """`rows` is what the model declares of the cache's size."""
    batch, operands = len(lengths), [None] * 17
    operands[:3] = [graph.input(floats(batch, count, 16 * heads)) for heads in (4, 2, 2)]
    operands[3:5] = [
        graph.input(floats(batch, 2, past, 16), None, [batch, 2, rows or past, 16]) for _ in "kv"
    ]
    operands[5:7] = graph.input(np.int32(lengths) - 1), total or np.int32(max(lengths))
    operands[7:9] = floats(16, 8), floats(16, 8)
    for name in OPTIONAL.keys() & options.keys():
        operands[OPTIONAL[name]] = options.pop(name)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **options}
    return graph.microsoft("GroupQueryAttention", *operands, **attributes)


CASES = {
    "prompt": (0, 5, [5], {}),
    "ragged batch": (4, 1, [5, 3], {}),
    "window": (4, 3, [7], {"local_window_size": 2, "softcap": 2.0}),
    "first position id": (0, 4, [4, 4], {"position_ids": [[3, 7, 1, 9], [2, 2, 0, 5]]}),
    "later position ids": (2, 3, [5], {"position_ids": [[3, 7, 1]]}),
    "padded prompt in a fixed cache": (8, 4, [4, 2], {}),
    "fixed cache": (8, 1, [3, 6], {"bias": np.linspace(-2, 2, 24, dtype="f4").reshape(1, 4, 1, 6)}),
    "sink": (8, 3, [5], {"sink": np.float32([-1, 0, 1, 3]), "local_window_size": 3}),
    "smooth and bidirectional": (2, 3, [5], {"smooth_softmax": 1, "causal": 0}),
}
RARE = ("later position ids", "padded prompt in a fixed cache", "smooth and bidirectional")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.models) if case in RARE else case for case in CASES]
)
def test_attention(case):
    graph, (*sizes, options) = Graph(), CASES[case]
    graph.check(*attention(graph, *sizes, **options), tolerance=1e-5)


@pytest.mark.models
def test_a_padded_chunk_is_right_in_its_valid_rows():
    graph = Graph()
    result, keys, _ = attention(graph, 8, 3, [4, 6], valid=graph.input(np.int32([2, 2])))
    graph.check(graph.Slice(result, [0], [2], [1]), graph.Slice(keys, [0], [4], [2]), tolerance=1e-5)


@pytest.mark.parametrize(
    ("before", "after", "total"),
    [
        (8, None, 5),
        *(
            pytest.param(*sizes, marks=pytest.mark.models)
            for sizes in [(8, 9, 9), ("past", "past", 5), ("past", None, 9)]
        ),
    ],
)
def test_declared_shapes_size_the_cache_where_the_total_comes_at_run_time(before, after, total):
    graph = Graph()
    ids, given = graph.input([[6]]), graph.input(np.int32(total), "total")
    model = graph.model(*attention(graph, 8, 1, [total], given, before, position_ids=ids))
    if after:
        declared = helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 2, after, 16])
        model.graph.output[1].type.CopyFrom(declared)
    for ours, expected in zip(
        run_ours(model, graph.feeds), run_onnx_runtime(model, graph.feeds), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-5, strict=True)


def test_a_cache_too_small_for_the_run_is_an_error():
    graph = Graph()
    model = graph.model(*attention(graph, 8, 1, [9], graph.input(np.int32(9))))
    with pytest.raises(InputError, match=r"total_sequence_length does not give|seqlens_k is out of range"):
        run_ours(model, graph.feeds)
