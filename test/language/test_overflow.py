"""Models whose activations pass f16's range, at the default precision, against transformers in f32."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pipeline
from language import tiny
from pipeline.runtime import Device
from support.cases import relative_error
from support.marks import repeats

SIZES = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 48, "head_dim": 8}
TOKENS = np.random.default_rng(0).integers(tiny.VOCABULARY, size=27).tolist()


def rescale(before, after, factor, features=slice(None)):
    """Makes some features between two layers larger, and leaves the model's function as it is."""
    for parameter in before.parameters():
        parameter[features] *= factor
    for layer in after:
        layer.weight[:, features] /= factor


def large_hidden(layer, factor):
    layer.mlp.gate_proj.weight[7] *= factor**0.5
    layer.mlp.up_proj.weight[7] *= factor**0.5
    layer.mlp.down_proj.weight[:, 7] /= factor


def large_values(layer, factor):
    rescale(layer.self_attn.v_proj, [layer.self_attn.o_proj], factor)


def large_normed(layer, factor):
    rescale(layer.post_attention_layernorm, [layer.mlp.gate_proj, layer.mlp.up_proj], factor, 3)


def large_keys(layer, factor):
    """One pair of features in each head, which the queries make up for."""
    attention, kind = layer.self_attn, "norm" if hasattr(layer.self_attn, "k_norm") else "proj"
    for part, by in (("k", factor), ("q", 1 / factor)):
        rescale(getattr(attention, f"{part}_{kind}"), [], by, slice(1, None, SIZES["head_dim"] // 2))


def large_queries(layer, factor):
    """The scores are large too, and so the softmax picks one key."""
    rescale(layer.self_attn.q_proj, [], factor)


def large_bias(layer, factor):
    layer.self_attn.v_proj.bias[5] = factor
    layer.self_attn.o_proj.weight[:, [5, 13]] /= factor


# The family, the changes, their factor, and the types of the keys' cache and the values'.
CASES = {
    "scaled caches": ("llama", [large_keys, large_values, large_hidden], 1e5, ["float16", "float16"]),
    "wide caches": ("llama", [large_keys, large_values, large_hidden], 1e9, ["float32", "float32"]),
    "tiny values": ("llama", [large_values], 1e-6, ["float16", "float32"]),
    "hidden": ("qwen3", [large_hidden], 1e7, ["float16", "float16"]),
    "head norm": ("qwen3", [large_keys], 1e5, ["float16", "float16"]),
    "norm": ("llama", [large_normed], 1e7, ["float16", "float16"]),
    "queries": ("llama", [large_queries], 1e6, ["float16", "float16"]),
    "bias": ("qwen2", [large_bias], 1e8, ["float16", "float32"]),
}


@torch.no_grad()
def check(name, device, target, folder):
    family, changes, factor, cache_types = CASES[name]
    network = tiny.network(family, **SIZES)
    for change in changes:
        change(network.model.layers[0], factor)
    artifact = pipeline.compile(tiny.save_folder(network, folder), target=target, context=32)
    assert [state.dtype for state in artifact.manifest.state if "blk" in state.name] == cache_types
    expected = tiny.logits_of(network, TOKENS)
    with pipeline.LanguageModel(artifact, device, cache=False) as model:
        # A prompt, a few tokens and one token each have kernels of their own.
        for count in (21, 26, 27):
            assert relative_error(model.logits(TOKENS[:count]), expected[count - 1]) < 5e-3
    return artifact


@pytest.mark.parametrize("name", repeats(list(CASES), quick=[]))
def test_on_any_device(name, device, tmp_path):
    check(name, device, device.info, tmp_path)


@pytest.mark.models
@pytest.mark.parametrize("name", CASES)
def test_on_matrices(name, matrix_driver, tmp_path):
    device = Device()
    artifact = check(name, device, replace(device.info, kind="discrete", vendor_id=0x10DE), tmp_path)
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.models
def test_an_ordinary_layer_has_a_fallback_only_after_its_hidden_features(matrix_driver, tmp_path):
    target = replace(Device().info, kind="discrete", vendor_id=0x10DE)
    folder = tiny.save_folder(tiny.network(**SIZES), tmp_path)
    text = str(pipeline.lower(folder, "dispatches", target=target, context=32))
    assert text.count("pipeline.split_halves") == text.count("pipeline.join_halves") == 1
