"""Norms, rotary embeddings and cache writes run inside their neighbours' dispatches."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pipeline
import pipeline_kernels
from backend.decoders import Decoder, Design
from backend.harness import compiled, imported, kinds, parsed, run
from backend.random_graphs import DecoderGraph, random_graph
from backend.targets import H100, as_gpu, opcodes
from frontends.harness import Function
from pipeline_ir.attributes import KERNEL
from pipeline_ir.traversal import functions_by_name
from support.cases import relative_error

GPUS = [H100, *(pipeline_kernels.PROFILES[name] for name in ("nvidia", "amd", "intel", "adreno", "mali"))]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.models)


def dispatch_kinds(text, target):
    module = parsed(text)
    pipeline_kernels.run_through("plan-memory", module, pipeline_kernels.KernelOptions(target))
    return Counter(filter(None, map(KERNEL.get, functions_by_name(module).values())))


def check_calls(model, artifact, calls, device):
    """Each call's result, and the state that it leaves."""
    with pipeline.load(artifact, device, cache=False) as loaded, torch.no_grad():
        for inputs in calls:
            assert relative_error(loaded(*(tensor.numpy() for tensor in inputs)), model(*inputs)) < 1e-4
            state = loaded.state()
            assert state
            for name, array in state.items():
                assert relative_error(array, model.get_buffer(name)) < 1e-4


@pytest.mark.models
@pytest.mark.parametrize(
    ("design", "tokens", "norms"),
    [
        (Design(), 1, 0),
        slow(Design(norm="layer", rotary="pairs", head_norms=True, bias=True), 1, 1),
        slow(Design(weights="w4", heads=4, kv_heads=2), 1, 0),
        slow(Design(weights="w8", rotary="strides", joined=True, cache="index_put", batch=3), 1, 0),
        slow(Design(weights="w4", rotary="products of halves", rotated=8, cache="scatter", bias=True), 1, 0),
        slow(Design(norm="layer", parallel=True, rotary="strides", rotated=8), 2, 0),
        slow(Design(post_norms=True, cache_type=torch.float16), 1, 1),
        slow(Design(weights="w8", rotary="pairs"), 11, 2),
        slow(Design(head_norms=True, kv_heads=3), 11, 3),
    ],
)
def test_a_layer_is_four_linears_and_attention(design, tokens, norms, device):
    """`norms` keep a dispatch. Two more, which layers would share, go through the positions and the mask."""
    model = Decoder(design)
    calls = [model.example(tokens, start) for start in (5, design.context - tokens)]
    artifact = compiled(imported(model, *calls[0]), as_gpu(device))
    found = kinds(artifact)
    assert found[f"linear_{design.weights.replace('float', 'f32')}"] == 4 and found["attention"] == 1
    assert (found["rows"], found.total()) == (norms, 7 + norms)
    check_calls(model, artifact, calls, device)


@pytest.mark.models
@pytest.mark.parametrize("weights", ["float", "w8", "w4"])
def test_a_layer_with_a_long_cache_takes_six_dispatches_on_every_gpu(weights):
    design = Design(weights=weights, width=576, heads=9, kv_heads=3, head=64, rotated=64, context=4096)
    models = [Decoder(design, layers) for layers in (1, 2)]
    texts = [str(imported(layer, *layer.example(1, 0))) for layer in models]
    for target in GPUS:
        one, two = (dispatch_kinds(text, target).total() for text in texts)
        assert two - one <= 6, target.name


@pytest.mark.parametrize("norm", [nn.RMSNorm, nn.LayerNorm])
def test_a_norm_adds_one_barrier_to_a_thin_linear_and_no_dispatch(norm):
    text = str(imported(nn.Sequential(norm(4096), nn.Linear(4096, 8)), torch.randn(1, 4096)))
    assert all(dispatch_kinds(text, target) == {"linear_f32": 1} for target in GPUS)
    (shader,) = compiled(parsed(text), H100).shaders
    assert opcodes(shader)["OpControlBarrier"] == 2


@pytest.mark.models
@pytest.mark.parametrize("config", [None, {"variant": "staged", "rows": 2}], ids=["default", "tuned"])
def test_a_linear_stores_its_norm_for_later_readers(config, device):
    x, first, second = torch.randn(3, 333), torch.randn(333, 7), torch.randn(7, 333)

    def block(x):
        normed = F.layer_norm(x, [333])
        return normed @ first @ second + normed

    artifact = compiled(imported(Function(block), x), as_gpu(device), config)
    assert kinds(artifact) == {"linear_f32": 2}
    assert relative_error(run(artifact, x, device=device), block(x)) < 1e-5


def test_a_norm_keeps_its_dispatch_where_repeating_it_would_cost_more():
    w = torch.randn(16, 8)

    def branches(many_rows, costly, long_sum, few):
        return (
            F.rms_norm(many_rows, [16]) @ w,
            F.rms_norm(costly, [16]).tanh().erf() @ w,
            (few / long_sum.sum()) @ w,
        )

    inputs = (torch.randn(9, 16), torch.randn(1, 16), torch.randn(4096), torch.randn(1, 16))
    found = dispatch_kinds(str(imported(Function(branches), *inputs)), H100)
    assert found["rows"] == 2 and found["reduction"] == 1


def test_paired_and_plain_columns_take_turns_in_workgroup_memory():
    first, second = torch.randn(2, 128, 128)

    def linears(x):
        left, right = (x @ first).chunk(2, -1)
        return left * right, x @ second

    module = imported(Function(linears), torch.randn(64, 128))
    config = {"variant": "matrix", "rows": 2, "columns": 2, "workgroup": 128, "row_tiles": 2, "stage": 2}
    artifact = compiled(module, replace(H100, max_shared_memory=32768), config, precision="f16")
    assert kinds(artifact).total() == 1 and 'pipeline.config = "matrix ' in str(module)
    assert int(re.search(r"shared_memory = (\d+)", str(module))[1]) <= 32768


class Recurrence(nn.Module):
    """Writes a linear's result over its own input."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(150, 150)
        self.register_buffer("rows", torch.randn(2, 150))

    def forward(self, at):
        new = self.linear(F.rms_norm(self.rows.sum(0, keepdim=True) * self.rows[:1], [150]))
        self.rows.index_copy_(0, at, new)
        return self.rows * 2


def test_a_write_waits_for_those_who_read_what_it_overwrites(device):
    model, calls = Recurrence(), [(torch.tensor([at]),) for at in (0, 1, 0)]
    artifact = compiled(imported(model, *calls[0]), as_gpu(device))
    assert kinds(artifact)["scatter"] == 1
    check_calls(model, artifact, calls, device)


class Keys(nn.Module):
    """The path from a layer's input to its cache."""

    def __init__(self):
        super().__init__()
        self.layer = Decoder(Design(width=40)).layers[0]

    def forward(self, x, angles, positions):
        layer = self.layer
        new = layer.rotate(layer.qkv[1](layer.before[0](x)), angles.cos(), angles.sin())
        layer.store(layer.keys, new, positions)
        return new


def keys_inputs(position):
    return torch.randn(1, 1, 1, 40), torch.randn(1, 10), torch.tensor([position])


def test_a_fused_write_past_the_cache_is_refused_and_writes_nothing(device):
    model = Keys()
    artifact = compiled(imported(model, *keys_inputs(0)), as_gpu(device))
    assert "scatter" not in kinds(artifact)
    with pipeline.load(artifact, device, cache=False) as loaded:
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded(*(tensor.numpy() for tensor in keys_inputs(24)))
        # The runtime cannot know that the state is still whole.
        loaded._program.is_state_torn = False
        np.testing.assert_array_equal(loaded.state()["layer.keys"], model.layer.keys)


def test_verify_checks_a_fused_dispatch(device):
    result = pipeline.verify(Keys(), keys_inputs(3), "mali", device=device)
    assert result.verified and result.steps[-1].stage == "model"
    checked = {step.kind for step in result.steps if step.stage == "dispatch"}
    assert "linear_f32" in checked and not checked & {"rows", "scatter"}


@pytest.mark.parametrize("seed", [38, 135, 237, *map(slow, [198, 214, 257, *range(300, 400)])])
def test_a_random_graph_of_such_steps_matches_numpy(seed, device):
    module, inputs, expected = random_graph(seed, DecoderGraph)
    results = run(compiled(module, as_gpu(device, "mali" if seed % 2 else "nvidia")), *inputs, device=device)
    for result, array in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_array_equal(result, array, strict=True)
