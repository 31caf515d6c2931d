"""Encoder-decoders with the structure of Optimum's exports, against ONNX Runtime on each whole text."""

from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper

import pipeline
from onnx_import.graphs import Graph, floats, named_outputs, reseed, run_onnx_runtime
from support.command import command

CONTEXT, WIDTH, WORDS = 8, 4, 20
SOURCE, NEW = ["batch_size", "encoder_sequence_length"], ["batch_size", "decoder_sequence_length"]
RANDOM = np.random.default_rng(0)


def encoder():
    g = Graph()
    tokens, _ = (g.input(np.int64(0), name, SOURCE) for name in ("input_ids", "attention_mask"))
    return named_outputs(g, {"last_hidden_state": g.Gather(floats(WORDS, WIDTH), tokens)})


def attend(g, query, key, value, is_visible=None):
    scores = g.MatMul(query, g.Transpose(key, perm=[0, 1, 3, 2]))
    scores = g.Where(is_visible, scores, np.float32(-1e9)) if is_visible else scores
    return g.Add(query, g.MatMul(g.Softmax(scores), value))


def decoder(has_past):
    """One head. With a past it has no causal mask, as where it was traced on one token."""
    reseed()
    g, weights = (
        Graph(),
        {
            f"{side}.{part}": floats(WIDTH, WIDTH)
            for side in ("decoder", "encoder")
            for part in ("key", "value")
        },
    )
    mask, tokens = (
        g.input(np.int64(0), "encoder_attention_mask", SOURCE),
        g.input(np.int64(0), "input_ids", NEW),
    )
    count = g.Gather(g.Shape(tokens), np.int64(1))
    places = (
        g.input(np.int64(0), "cache_position", NEW[1:])
        if has_past
        else g.Range(np.int64(0), count, np.int64(1))
    )
    x = g.Unsqueeze(
        g.Add(g.Gather(floats(WORDS, WIDTH), tokens), g.Gather(floats(CONTEXT, WIDTH), places)), [1]
    )
    hidden = None if has_past else g.input(floats(), "encoder_hidden_states", [*SOURCE, WIDTH])
    kept = {}
    for name, matrix in weights.items():
        is_cross = name.startswith("encoder")
        shape = ["batch_size", 1, SOURCE[1] if is_cross else "past_decoder_sequence_length", WIDTH]
        past = has_past and g.input(np.float32(0), f"past_key_values.0.{name}", shape)
        if is_cross:
            kept[name] = past or g.Unsqueeze(g.MatMul(hidden, matrix), [1])
        else:
            kept[name] = g.Concat(past, g.MatMul(x, matrix), axis=-2) if past else g.MatMul(x, matrix)
    causal = None if has_past else g.GreaterOrEqual(g.Unsqueeze(places, [1]), places)
    x = attend(g, x, kept["decoder.key"], kept["decoder.value"], causal)
    x = attend(g, x, kept["encoder.key"], kept["encoder.value"], g.Cast(g.Unsqueeze(mask, [1, 2]), to=9))
    presents = {f"present.0.{name}": y for name, y in kept.items() if not has_past or "decoder" in name}
    return named_outputs(g, {"logits": g.Squeeze(x, [1])} | presents)


def merged(first, later):
    """The branch with a past gives empty tensors for the cross-attention's keys."""
    g, names = Graph(), [output.name for output in first.graph.output]
    g.proto.input.extend({port.name: port for port in (*first.graph.input, *later.graph.input)}.values())
    empty = onnx.numpy_helper.from_array(np.zeros((0, 1, 1, WIDTH), np.float32))
    fillers = [helper.make_node("Constant", [], [name], value=empty) for name in names if ".encoder." in name]
    branches = {
        key: helper.make_graph([*x.graph.node, *more], key, [], first.graph.output, x.graph.initializer)
        for key, x, more in (("then_branch", later, fillers), ("else_branch", first, []))
    }
    g.proto.node.append(helper.make_node("If", [g.input([True], "use_cache_branch")], names, **branches))
    return g.model(*names)


@cache
def exported():
    first, later = decoder(False), decoder(True)
    return {
        "encoder_model": encoder(),
        "decoder_model": first,
        "decoder_with_past_model": later,
        "decoder_model_merged": merged(first, later),
    }


def chosen(*names):
    return [exported()[name] for name in names]


def check_texts(encode, decode, *sizes):
    """Each text has a batch size and a source length, and follows the last with no reset."""
    for batch, length in sizes:
        source, text = RANDOM.integers(0, WORDS, (batch, length)), RANDOM.integers(0, WORDS, (batch, CONTEXT))
        mask = np.int64(np.arange(length) <= RANDOM.integers(0, length, (batch, 1)))
        (hidden,) = run_onnx_runtime(
            exported()["encoder_model"], {"input_ids": source, "attention_mask": mask}
        )
        feeds = {"input_ids": text, "encoder_hidden_states": hidden, "encoder_attention_mask": mask}
        expected = run_onnx_runtime(exported()["decoder_model"], feeds)[0]
        assert encode(source, mask, hidden) == ()
        logits = [decode(tokens) for tokens in np.split(text, [3, 4, 5], 1)]
        np.testing.assert_allclose(np.concatenate(logits, 1), expected, atol=1e-4, strict=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for name, model in exported().items():
        onnx.save(model, tmp_path / f"{name}.onnx")
    return tmp_path


@cache
def compiled():
    files = chosen("encoder_model", "decoder_model_merged")
    return pipeline.compile(files, context=CONTEXT, dims={"batch_size": (1, 2)})


def test_each_text_attends_to_its_own_input(driver, runtime):
    with runtime.load(compiled()) as model:
        check_texts(lambda *x: model["encode"](*x[:2]), model["decode"], (2, 8), (1, 3), (2, 1))


def test_a_step_computes_no_cross_attention_key_and_copies_no_cache():
    (decode,) = (entry for entry in compiled().manifest.entry_points if entry.name == "decode")
    state = {tensor.span: tensor.name for tensor in compiled().manifest.state if tensor.shape}
    writes = [state.get(x.span) for dispatch in decode.dispatches for x in dispatch.bindings if x.writes]
    assert {*writes} == {None, "past_key_values.0.decoder.key", "past_key_values.0.decoder.value"}
    assert not any(x.shape == (2, 1, CONTEXT, WIDTH) and x.span not in state for x in decode.values)


def test_a_text_needs_an_encoded_input_and_room(driver):
    tokens = np.ones((2, 5), np.int64)
    with pipeline.load(compiled()) as model:
        with pytest.raises(pipeline.InputError, match="call the encoder first"):
            model.fork()["decode"](tokens)
        model["encode"](tokens, tokens)
        with pytest.raises(pipeline.InputError, match="of the same batch size"):
            model.fork()["decode"](tokens[:1])
        logits = model["decode"](tokens)
        with pytest.raises(pipeline.InputError, match="past the context of 8 tokens"):
            model.fork()["decode"](tokens)
        model.set_state({"past_key_values.length": 2})
        np.testing.assert_allclose(model["decode"](tokens[:, 2:]), logits[:, 2:], atol=1e-6)


@pytest.mark.models
def test_a_benchmark_goes_on_when_the_text_is_full(driver, tmp_path):
    compiled().save(path := tmp_path / "model.vkm")
    timed = command("bench", path, "--seconds", "0", "--json").json()["entry_points"]
    assert [entry["name"] for entry in timed] == ["encode", "decode"]


def on_reference(source, **options):
    return pipeline.load(pipeline.lower(source, "imported", context=CONTEXT, **options), "reference")


def test_a_dict_names_the_entry_points_and_may_hold_both_decoders():
    models = chosen("encoder_model", "decoder_model", "decoder_with_past_model")
    model = on_reference(dict(zip(("listen", "write", "with_past"), models, strict=True)))
    check_texts(lambda *x: model["listen"](*x[:2]), model["write"], (1, 5), (1, 2))


def test_a_decoder_alone_takes_the_encoders_result():
    model = on_reference(exported()["decoder_model_merged"], dims={"encoder_sequence_length": (1, 6)})
    check_texts(lambda _, mask, hidden: model["encode"](mask, hidden), model["decode"], (1, 5))


def test_the_command_takes_a_folder_or_its_files(folder):
    assert "Verified" in command("verify", folder, "--context", "4", "--device", "reference").succeeded()
    files = [folder / f"{name}.onnx" for name in ("encoder_model", "decoder_model_merged")]
    text = command("compile", *files, "--context", "4", "--emit", "imported").succeeded()
    assert "@encode(" in text and "@decode(" in text
    command("compile", *files, "--context", "4", "-o", files[1]).refused("it is an input of this command")
    command("compile", folder, "--emit", "imported").refused("holds an encoder-decoder", "--context")
    command("compile", *files, "--emit", "imported").refused("needs --context")


@pytest.mark.parametrize("names", [["decoder_with_past_model"], ["encoder_model", "decoder_model"]])
def test_a_missing_part_is_refused(names):
    with pytest.raises(pipeline.UsageError, match=r"both decoder_model\.onnx and decoder_with_past_model"):
        on_reference(chosen(*names))
