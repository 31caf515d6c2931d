"""Decoders that keep their past on the device, against ONNX Runtime with the past fed back."""

import numpy as np
import pytest
from onnx import helper

import pipeline
from onnx_import.graphs import Graph, floats, run_onnx_runtime
from support.marks import repeats
from support.ranges import poison

CONTEXT, HEADS, WIDTH = 24, 2, 16
PAST = ["batch_size", HEADS, "past_sequence_length", WIDTH]


def past(g, name, dimensions=PAST):
    return g.input(floats(1), f"past_key_values.0.{name}", dimensions)


def as_heads(g, x):
    return g.Transpose(g.Reshape(x, [0, 0, HEADS, WIDTH]), perm=[0, 2, 1, 3])


def concatenated(g, query, key, value, mask):
    """As Optimum exports it, with a slice of a constant causal mask."""
    before = past(g, "key")
    key, value = (
        g.Concat(before, as_heads(g, key), axis=-2),
        g.Concat(past(g, "value"), as_heads(g, value), axis=2),
    )
    start, end = (g.Gather(g.Shape(each), [2]) for each in (before, key))
    causal = g.Slice(np.tri(32, dtype=bool), g.Concat(start, [0], axis=0), g.Concat(end, end, axis=0))
    visible = g.And(causal, g.Cast(g.Unsqueeze(mask, [1, 2]), to=9))
    scores = g.MatMul(as_heads(g, query), g.Transpose(key, perm=[0, 1, 3, 2]))
    return g.MatMul(g.Softmax(g.Where(visible, scores, np.float32(-1e9))), value), {
        "key": key,
        "value": value,
    }


def grouped(g, query, key, value, mask):
    lengths = g.Cast(g.Sub(g.ReduceSum(mask, [1], keepdims=0), np.int64(1)), to=6)
    total = g.Cast(g.Gather(g.Shape(mask), np.int64(1)), to=6)
    operands = (
        query,
        key,
        value,
        past(g, "key"),
        past(g, "value"),
        lengths,
        total,
        floats(32, 8),
        floats(32, 8),
    )
    result, key, value = g.microsoft(
        "GroupQueryAttention", *operands, num_heads=HEADS, kv_num_heads=HEADS, do_rotary=1, outputs=3
    )
    return result, {"key": key, "value": value}


def multi_head(g, query, key, value, mask):
    operands = (query, key, value, None, g.Cast(mask, to=6), None, past(g, "key"), past(g, "value"))
    result, key, value = g.microsoft(
        "MultiHeadAttention", *operands, num_heads=HEADS, unidirectional=1, outputs=3
    )
    return result, {"key": key, "value": value}


def stacked(g, query, key, value, mask):
    size = HEADS * WIDTH
    operands = (
        query,
        floats(size, 3 * size) / 8,
        floats(3 * size),
        g.Cast(mask, to=6),
        past(g, "both", [2, *PAST]),
    )
    result, both = g.microsoft("Attention", *operands, num_heads=HEADS, unidirectional=1, outputs=2)
    return result, {"both": both}


def decoder(attention):
    g = Graph()
    tokens = g.input(np.int64([[0]]), "input_ids", ["batch_size", "sequence_length"])
    mask = g.input(np.int64([[0]]), "attention_mask", ["batch_size", "total_sequence_length"])
    result, presents = attention(g, *(g.Gather(floats(50, HEADS * WIDTH), tokens) for _ in "qkv"), mask)
    for name, value in presents.items():
        g.Identity(value)
        g.proto.node[-1].output[0] = f"present.0.{name}"
    return g.model(result, *(f"present.0.{name}" for name in presents))


def assert_decodes(model, loaded, batch, steps):
    """Each step keeps so many tokens of the past, and adds so many."""
    random, pasts = np.random.default_rng(0), {}
    for each in model.graph.input:
        if each.name.startswith("past"):
            shape = [x.dim_value or batch for x in each.type.tensor_type.shape.dim]
            pasts[each.name] = np.zeros(shape, np.float32)
    for kept, count in steps:
        feeds = {"input_ids": random.integers(0, 50, (batch, count))}
        feeds["attention_mask"] = np.ones((batch, kept + count), np.int64)
        expected, *presents = run_onnx_runtime(model, feeds | {x: y[..., :kept, :] for x, y in pasts.items()})
        np.testing.assert_allclose(loaded(**feeds), expected, 0, 2e-5 * np.abs(expected).max(), strict=True)
        pasts = dict(zip(pasts, presents, strict=True))


STYLES = {each.__name__: each for each in (concatenated, grouped, multi_head, stacked)}


@pytest.mark.parametrize("style", repeats(list(STYLES), quick=("concatenated", "grouped")))
def test_the_past_stays_on_the_device(style, driver):
    model = decoder(STYLES[style])
    with pipeline.load(pipeline.compile(model, context=CONTEXT)) as loaded:
        assert_decodes(model, poison(loaded), 1, [(0, 5), (5, 1), (6, 3), (2, 1), (3, 21), (0, 1)])
        assert all(each.shape[-2] == CONTEXT for each in loaded.state().values())
        with pytest.raises(pipeline.InputError, match=r"total_sequence_length is 25, outside .* 1\.\.24"):
            loaded(np.int64([[1]]), np.ones((1, CONTEXT + 1), np.int64))
        with pytest.raises(pipeline.InputError, match="attention_mask must cover"):
            loaded(np.int64([[1, 2]]), np.int64([[1]]))


@pytest.mark.models
@pytest.mark.parametrize("attention", [concatenated, grouped])
def test_a_batch_may_have_a_range(attention, driver):
    model = decoder(attention)
    with pipeline.load(pipeline.compile(model, context=CONTEXT, dims={"batch_size": (1, 3)})) as loaded:
        for batch in (3, 2):
            assert_decodes(model, poison(loaded), batch, [(0, 4), (4, 1), (5, 1)])


def test_a_merged_decoder_takes_its_branch_with_a_past():
    model = decoder(concatenated)
    graph, outputs = model.graph, [each.name for each in model.graph.output]
    merged = Graph()
    merged.proto.input.extend(graph.input)
    branch = helper.make_graph(graph.node, "branch", [], graph.output, graph.initializer)
    first = helper.make_graph(
        [helper.make_node("Identity", ["input_ids"], [x]) for x in outputs], "first", [], graph.output
    )
    condition = merged.input([True], "use_cache_branch")
    merged.proto.node.append(
        helper.make_node("If", [condition], outputs, then_branch=branch, else_branch=first)
    )
    with pipeline.load(
        pipeline.lower(merged.model(*outputs), "imported", context=CONTEXT), "reference"
    ) as loaded:
        assert_decodes(model, loaded, 1, [(0, 3), (3, 1)])


def test_a_model_without_a_past_takes_no_context():
    graph = Graph()
    with pytest.raises(pipeline.UsageError, match="no input and output named like past_key_values"):
        pipeline.lower(graph.model(graph.Relu(graph.input(floats(2)))), "imported", context=8)
