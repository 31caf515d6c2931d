"""Tensors that are larger than a binding, on a target whose bindings are tiny."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import pipeline
import pipeline_kernels
from backend.harness import compiled, dispatches, run, target_of
from backend.linears import Linear, check
from backend.random_graphs import DecoderGraph, Graph, random_graph
from backend.targets import as_gpu
from frontends.harness import Function, assert_close, floats
from pipeline_ir.layout import power_of_two
from support.marks import repeats
from support.ranges import last_call, poison

LIMIT = 1 << 15
FILTERS, WIDE, MIX = floats(8, 2, 3, 3) / 3, floats(8, 8, 3, 3) / 8, floats(16, 96) / 4


def tiny(model, *inputs, target=None, precision="f32", **options):
    """Checks that it needs no more than such a target has."""
    target = replace(target or pipeline_kernels.resolve_target("portable"), max_buffer_bytes=LIMIT)
    artifact = compiled(pipeline.lower(model, "optimized", inputs, **options), target, precision=precision)
    for dispatch in artifact.manifest.entry_points[0].dispatches:
        assert len(dispatch.bindings) <= target.max_bindings
        assert max(binding.span.size for binding in dispatch.bindings) <= LIMIT
    return artifact


def convolutions(x):
    first = functional.conv2d(x, FILTERS, padding=1).relu()
    second = functional.conv2d(first, WIDE, padding=1) + first
    return functional.max_pool2d(second, 4)


def speech(x):
    """As wav2vec2 begins."""
    frames = functional.conv1d(x[:, None], MIX[:, None, :4], stride=2)
    frames = functional.gelu(functional.group_norm(frames, 16, MIX[:, 0], MIX[:, 1]))
    return functional.conv1d(frames, MIX.view(2, 16, 48)[..., :9], stride=8)


def scores(x):
    weights = (x @ x.mT).softmax(-1)
    return weights @ x, weights.amax(1)


def attention(x):
    heads = (x @ MIX).unflatten(2, (6, 16)).transpose(1, 2)
    keys = heads[:, :3, :40].contiguous()
    mixed = functional.scaled_dot_product_attention(heads, keys, keys, enable_gqa=True)
    return mixed.transpose(1, 2).flatten(2) @ MIX.T


def gated(x):
    hidden = functional.silu(x @ MIX) * (x @ MIX.flip(0))
    return functional.rms_norm(hidden, [96]) @ MIX.T / 4


def written(x):
    y = x * 2
    y[:, 3:-5] = x[:, :-8].sin()
    y[:, x[0, :4, 0].argsort() * 37] = 7
    return y


def looped(x):
    def step(number, y):
        return number + 1, y.roll(1, 1) * 0.5 + x

    return torch.while_loop(lambda number, y: number < 3, step, (torch.tensor(0), x * 2))[1].sum(2)


# Each with the shape of its input, where a pair is a range that some tests take.
MODELS = {
    "convolutions": (convolutions, [1, 2, (5, 44), 36]),
    "batch of images": (convolutions, [(1, 3), 2, (5, 26), (5, 22)]),
    "speech": (speech, [1, (40, 1060)]),
    "scores": (scores, [(1, 2), (1, 66), 4]),
    "attention": (attention, [1, (40, 90), 16]),
    "gated": (gated, [1, (1, 180), 16]),
    "logits": (lambda x: (x @ MIX).log_softmax(-1), [(1, 2), (1, 45), 16]),
    "long rows": (lambda x: (x.softmax(1), x.argmax(1), x.mean()), [1, (1, 9001)]),
    "running sum": (lambda x: x.cumsum(0) / 100, [(1, 9001)]),
    "gram": (lambda x: x.mT @ x / 99, [(1, 3000), 4]),
    "moves": (lambda x: torch.cat([x.flip(1), x.tanh()], 2).transpose(1, 2), [1, (1, 105), 40]),
    "bytes": (lambda x: (x[:, None] * MIX[0, :41] * 9).to(torch.int8) + 1, [(1, 901)]),
    "resized": (
        lambda x: functional.interpolate(x, scale_factor=3, mode="bilinear"),
        [1, 1, (2, 40), (2, 30)],
    ),
    "picked": (lambda x: (x.exp()[x[:5, 0].argsort() * 50], x[-1]), [(250, 300), 32]),
    "written": (written, [1, (120, 210), 40]),
    "looped": (looped, [1, (1, 210), 40]),
}


def at(shape, share):
    return [x if isinstance(x, int) else round(x[0] + (x[1] - x[0]) * share) for x in shape]


@pytest.mark.models
@pytest.mark.parametrize("name", MODELS)
def test_fixed_sizes_match_pytorch(name, driver):
    function, shape = MODELS[name]
    x = floats(*at(shape, 1))
    with pipeline.load(tiny(Function(function), x)) as loaded:
        assert_close(poison(loaded)(x), function(x), 5e-5)


@pytest.mark.parametrize("name", repeats(list(MODELS), quick=("resized",)))
def test_ranges_match_pytorch(name, driver):
    function, shape = MODELS[name]
    with pipeline.load(tiny(Function(function), floats(*at(shape, 1)), shapes={"arr_0": shape})) as loaded:
        for share in (0, 0.3, 0.55, 1):
            x = floats(*at(shape, share))
            assert_close(poison(loaded)(x), function(x), 5e-5)


@pytest.mark.parametrize("seed", [4, 10, 13, 15, 23, 25, 31, 36, 39, 76, 112, 124])
@pytest.mark.models
def test_a_random_graph_whose_largest_tensor_passes_a_binding(seed, device):
    module, inputs, expected = random_graph(seed, DecoderGraph if seed % 2 else Graph)
    limit = power_of_two(max(array.nbytes for array in inputs + expected) - 1)
    target = as_gpu(device) if seed // 2 % 2 else pipeline_kernels.resolve_target("portable")
    results = run(compiled(module, replace(target, max_buffer_bytes=limit)), *inputs, device=device)
    for result, array in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.models
def test_work_follows_the_size_of_a_call(driver):
    function, shape = MODELS["convolutions"]
    with pipeline.load(tiny(Function(function), floats(*at(shape, 1)), shapes={"arr_0": shape})) as loaded:
        groups = []
        for share in (0, 1):
            loaded(floats(*at(shape, share)))
            groups.append(sum(math.prod(dispatch.grid) for dispatch in last_call(loaded)))
    assert groups[0] < groups[1] / 3


@pytest.mark.models
@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("name", ["convolutions", "attention", "gated"])
def test_the_kernels_of_a_gpu(name, precision, device):
    function, shape = MODELS[name]
    x, target = floats(*at(shape, 1)), as_gpu(device, "apple")
    result = run(tiny(Function(function), x, target=target, precision=precision), x, device=device)
    assert_close(result, function(x), 5e-5 if precision == "f32" else 3e-2)


@pytest.mark.models
@pytest.mark.parametrize("scheme", ["w4 asymmetric", "w8a8 asymmetric"])
@pytest.mark.parametrize("sizes", [(140, 32, 64), (6, 32, 1400)], ids=["rows", "columns"])
def test_a_quantized_linear(scheme, sizes, device):
    target = replace(target_of(device), max_buffer_bytes=LIMIT)
    assert len(dispatches(check(Linear(scheme, *sizes), device, target=target))) > 4


@pytest.mark.models
def test_state_may_be_larger_than_a_binding(driver):
    def step(x, at, table):
        table.index_copy_(0, at, x)
        return table.sum(1)

    model, x = Function(step, floats(300, 40)), floats(3, 40)
    with pipeline.load(tiny(copy.deepcopy(model), x, torch.arange(3))) as loaded:
        for places in torch.tensor([[0, 299, 150], [201, 202, 7]]):
            assert_close([loaded(x, places), loaded.state()["buffer0"]], [model(x, places), model.buffer0])


@pytest.mark.models
def test_an_index_past_a_large_table_is_an_error(driver):
    table, places = floats(300, 40), torch.tensor([299, 0])
    with pipeline.load(tiny(Function(lambda x, at: x[at]), table, places)) as loaded:
        assert_close(loaded(table, places), table[places])
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded(table, places + 1)


@pytest.mark.models
def test_parts_can_be_verified_and_compiled_on_from_text(device, tmp_path):
    def step(x):
        y = x * 2
        y[5:-5] = 1 - x[10:]
        return y

    model, x = Function(step), floats(210, 40)
    options = {"target": replace(device.info, max_binding_range=LIMIT), "shapes": {"arr_0": [(11, 210), 40]}}
    assert pipeline.verify(model, x, **options).passed
    (tmp_path / "parts.mlir").write_text(str(pipeline.lower(model, "dispatches", x, **options)))
    assert "pipeline.span" in (tmp_path / "parts.mlir").read_text()
    assert_close(run(pipeline.compile(tmp_path / "parts.mlir"), x[:150], device=device), step(x[:150]))
