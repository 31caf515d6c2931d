"""Decoders that keep their past on the device, against ONNX Runtime with the past fed back."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from onnx import helper

import pipeline
from onnx_import.graphs import Graph, floats, reseed, run_onnx_runtime
from support.command import command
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
    start, end = (g.Gather(g.Shape(tensor), [2]) for tensor in (before, key))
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


def convolved(g, query, key, value, mask):
    """A hybrid: a short convolution's last inputs are a past of a fixed size."""
    window = g.Concat(past(g, "recent", ["batch_size", 2, HEADS * WIDTH]), query, axis=1)
    result, presents = grouped(g, g.Add(query, g.Slice(window, [0], [-2], [1])), key, value, mask)
    return result, presents | {"recent": g.Slice(window, [-2], [2**31], [1])}


def decoder(attention):
    g = Graph()
    tokens = g.input(np.int64([[0]]), "input_ids", ["batch_size", "sequence_length"])
    mask = g.input(np.int64([[0]]), "attention_mask", ["batch_size", "total_sequence_length"])
    result, presents = attention(g, *(g.Gather(floats(50, HEADS * WIDTH), tokens) for _ in "qkv"), mask)
    for name, value in presents.items():
        g.Identity(value)
        g.proto.node[-1].output[0] = f"present.0.{name}"
    return g.model(result, *(f"present.0.{name}" for name in presents))


class Sequences:
    """Calls the model, and checks each sequence against ONNX Runtime on that sequence alone."""

    def __init__(self, model, loaded):
        self.model, self.loaded, self.random = model, loaded, np.random.default_rng(0)
        shapes = {
            x.name: x.type.tensor_type.shape.dim for x in model.graph.input if x.name.startswith("past")
        }
        self.empty = {
            name: np.zeros([x.dim_value or int(x.dim_param == "batch_size") for x in shape], np.float32)
            for name, shape in shapes.items()
        }
        self.pasts = defaultdict(lambda: self.empty)

    def call(self, mask, count):
        """The mask covers the past that is kept, and `count` new tokens."""
        tokens = self.random.integers(0, 50, (len(mask), count))
        results, kept = self.loaded(tokens, np.int64(mask)), len(mask[0]) - count
        names = [output.name.replace("present", "past_key_values") for output in self.model.graph.output[1:]]
        for row, result in enumerate(results):
            feeds = {"input_ids": tokens[[row]], "attention_mask": np.int64(mask)[[row]]}
            for name, rows in (self.pasts[row] if kept else self.empty).items():
                feeds[name] = with_length(rows, kept) if self.empty[name].size == 0 else rows
            expected, *presents = run_onnx_runtime(self.model, feeds)
            np.testing.assert_allclose(result, expected[0], 0, 2e-5 * np.abs(expected).max(), strict=True)
            self.pasts[row] = dict(zip(names, presents, strict=True))

    def decode(self, *steps):
        """Each step has so many sequences, keeps so many tokens of their past, and adds so many."""
        for batch, kept, count in steps:
            self.call(np.ones((batch, kept + count)), count)


def with_length(rows, length):
    missing = max(length - rows.shape[-2], 0)
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 2), (0, missing), (0, 0)])[..., :length, :]


NOT_WRITTEN = "keeps more of a sequence's past than earlier calls have written"
STYLES = {style.__name__: style for style in (concatenated, grouped, multi_head, stacked)}
each_style = pytest.mark.parametrize("style", repeats(list(STYLES), quick=("concatenated", "grouped")))


@cache
def compiled(style):
    """For one to three sequences."""
    reseed()
    model = decoder(STYLES[style])
    return model, pipeline.compile(model, context=CONTEXT, dims={"batch_size": (1, 3)})


@pytest.mark.parametrize("style", repeats(list(STYLES), quick=("concatenated",)))
def test_the_past_stays_on_the_device(style, driver):
    model = decoder(STYLES[style])
    with pipeline.load(pipeline.compile(model, context=CONTEXT)) as loaded:
        steps = [(0, 5), (5, 1), (6, 3), (2, 1), (3, 21), (0, 1)]
        Sequences(model, poison(loaded)).decode(*((1, *step) for step in steps))
        assert all(array.shape[-2] == CONTEXT for array in loaded.state().values())
        with pytest.raises(pipeline.InputError, match=r"total_sequence_length is 25, outside .* 1\.\.24"):
            loaded(np.int64([[1]]), np.ones((1, CONTEXT + 1), np.int64))
        with pytest.raises(pipeline.InputError, match="attention_mask must cover"):
            loaded(np.int64([[1, 2]]), np.int64([[1]]))


@pytest.mark.models
@each_style
def test_a_smaller_batch_leaves_the_other_sequences_alone(style, driver, runtime):
    model, artifact = compiled(style)
    with runtime.load(artifact) as loaded:
        Sequences(model, loaded).decode((3, 0, 4), (1, 0, 6), (2, 4, 1), (1, 2, 3), (3, 4, 2), (3, 6, 1))


@each_style
def test_no_call_reads_the_past_of_an_earlier_text(style, driver, runtime):
    model, artifact = compiled(style)
    a_gap, a_shorter_text = [(1, 0, 1), (1, 2, 1)], [(1, 0, 9), (1, 0, 3), (1, 4, 1)]
    one_row_after_two = [(2, 0, 9), (2, 0, 4), (1, 4, 1), (2, 5, 1)]
    with runtime.load(artifact) as loaded:
        for *steps, too_much in (a_gap, a_shorter_text, one_row_after_two):
            (sequences := Sequences(model, loaded)).decode(*steps)
            with pytest.raises(pipeline.InputError, match=NOT_WRITTEN):
                sequences.decode(too_much)
            loaded.reset()
        # The past starts as zeros.
        Sequences(model, loaded).decode((1, 7, 1), (1, 7, 2), (2, 5, 1), (2, 6, 1))


@pytest.mark.parametrize("style", repeats(["concatenated", "multi_head", "stacked"], quick=["concatenated"]))
def test_a_sequence_may_join_a_batch_behind_its_mask(style, driver):
    model, artifact = compiled(style)
    with pipeline.load(artifact) as loaded:
        (sequences := Sequences(model, poison(loaded))).decode((2, 0, 9), (2, 0, 1), (1, 1, 2))
        sequences.call([[1, 1, 1, 1], [1, 0, 0, 1]], 1)
        sequences.call([[1, 1, 1, 1, 1], [1, 0, 0, 1, 1]], 1)
        with pytest.raises(pipeline.InputError, match=NOT_WRITTEN):
            sequences.decode((2, 5, 1))
        loaded.reset()
        sequences.decode((2, 0, 9), (2, 0, 1))
        with pytest.raises(pipeline.InputError, match=NOT_WRITTEN):
            sequences.call(np.zeros((1, 9)), 1)


def test_a_past_of_a_fixed_size_starts_anew_with_each_text(driver):
    model = decoder(convolved)
    with pipeline.load(pipeline.compile(model, context=CONTEXT, dims={"batch_size": (1, 2)})) as loaded:
        sequences = Sequences(model, poison(loaded))
        sequences.decode((2, 0, 3), (2, 3, 1), (1, 0, 1), (1, 1, 3), (2, 4, 2))
        with pytest.raises(pipeline.InputError, match="must keep all of a sequence's past or none"):
            sequences.decode((1, 5, 1))


@each_style
def test_a_benchmark_needs_no_earlier_calls(style, driver, tmp_path):
    compiled(style)[1].save(path := tmp_path / "decoder.vkm")
    command("bench", path, "--seconds", "0").succeeded()


def test_a_past_that_nothing_fills_is_refused():
    def crossed(g, query, key, value, mask):
        result, presents = concatenated(g, query, key, value, mask)
        return result, presents | {"encoder": past(g, "encoder", ["batch_size", 4])}

    with pytest.raises(pipeline.CompileError, match=r"'present.0.encoder' only repeats"):
        pipeline.lower(decoder(crossed), "imported", context=CONTEXT)


def test_a_merged_decoder_takes_its_branch_with_a_past():
    model = decoder(concatenated)
    graph, outputs = model.graph, [output.name for output in model.graph.output]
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
        Sequences(model, loaded).decode((1, 0, 3), (1, 3, 1))


def test_a_model_without_a_past_takes_no_context():
    graph = Graph()
    with pytest.raises(pipeline.UsageError, match="no input and output named like past_key_values"):
        pipeline.lower(graph.model(graph.Relu(graph.input(floats(2)))), "imported", context=8)
