"""The tuned kernels other than the plain linear, against PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pipeline
from backend.harness import compiled, dispatches, imported, kinds, run, size_of, target_of
from pipeline_ir.editing import clone_module
from pipeline_kernels._targets import PROFILES
from support.cases import relative_error
from support.drivers import LAVAPIPE_22
from support.marks import repeated_rows


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def targets(device):
    """This driver's own, one with a GPU's choices, and one with no optional feature."""
    own = target_of(device)
    return own, replace(own, simd_lanes=0, parallelism=4096), PROFILES["portable"]


def check(function, *inputs, device):
    module = imported(Function(function), *inputs)
    artifacts = [compiled(clone_module(module), target) for target in targets(device)]
    for artifact in artifacts:
        assert relative_error(run(artifact, *inputs, device=device), function(*inputs)) < 1e-5
    return artifacts[0]


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


@pytest.mark.parametrize(
    ("kind", "image", "weights", "options"),
    repeated_rows(
        [
            ("conv", (2, 16, 9, 8), (12, 16, 3, 3), {"padding": 1}),
            ("conv", (1, 3, 17, 15), (5, 3, 5, 4), {"padding": (2, 1), "stride": (2, 1)}),
            ("conv", (1, 24, 40, 41), (40, 12, 3, 3), {"padding": 2, "dilation": 2, "groups": 2}),
            ("conv", (2, 9, 31), (7, 9, 4), {"padding": 3, "stride": 3}),
            ("linear", (1, 20, 7, 7), (9, 20, 1, 1), {"stride": 2}),
            ("depthwise", (2, 10, 9, 9), (10, 1, 3, 3), {"padding": 1, "groups": 10}),
        ],
        quick=[1, 5],
    ),
)
def test_a_quantized_convolution_is_one_integer_dispatch(kind, image, weights, options, device):
    w, scales, bias = (
        codes(*weights),
        torch.rand(weights[0], *[1] * (len(weights) - 1)),
        torch.randn(weights[0]),
    )
    convolve = F.conv2d if len(image) == 4 else F.conv1d

    def layer(x):
        return convolve((x.float() - 5) * 0.1, w.float() * scales, bias, **options).relu()

    assert kinds(check(layer, codes(*image), device=device)) == {f"{kind}_w8a8": 1}


def test_activations_between_convolutions_are_bytes_with_channels_last():
    w = codes(8, 8, 3, 3)

    def layers(x):
        for _ in range(2):
            x = F.conv2d(x.float() * 0.1, w.float() * 0.01, padding=1).round().clamp(-128, 127).to(torch.int8)
        return x

    module = imported(Function(layers), codes(1, 8, 6, 6))
    artifact = compiled(module)
    assert {value.dtype for value in artifact.manifest.entry_points[0].values} == {"int8"}
    assert "[d0, d2, d3, d1]" in str(module)


@pytest.mark.models
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(-1),
        lambda x: x.log_softmax(1),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        lambda x: F.rms_norm(x, x.shape[-1:]),
        lambda x: F.group_norm(x, 2),
        lambda x: x / (x.amax(-1, keepdim=True) - x.amin(-1, keepdim=True)),
    ],
    ids=["softmax", "log softmax", "layer norm", "rms norm", "group norm", "range"],
)
def test_a_normalization_is_one_dispatch(function, device):
    assert kinds(check(function, torch.randn(3, 6, 203), device=device)) == {"rows": 1}


@pytest.mark.parametrize(
    ("queries", "keys", "features"), repeated_rows([(1, 45, 64), (19, 19, 12), (43, 99, 16)], quick=[0, 2])
)
def test_attention_is_one_dispatch_with_no_scores_in_memory(queries, keys, features, device):
    q, (k, v) = torch.randn(2, 4, queries, features), torch.randn(2, 2, 2, keys, features)
    artifact = check(lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True), q, k, v, device=device)
    assert kinds(artifact) == {"attention": 1}
    assert size_of(artifact, "arena") <= 2 * (q.nbytes + k.nbytes) + 1024


@pytest.mark.models
@pytest.mark.parametrize(
    "attend",
    [
        F.scaled_dot_product_attention,
        lambda q, k, v, mask: (q @ k.mT).masked_fill(~mask, torch.finfo().min).softmax(-1) @ v,
    ],
    ids=["guarded", "finite"],
)
def test_attention_follows_any_mask_and_reads_no_key_past_the_last_shown(attend, device):
    q, k, v = torch.randn(3, 2, 3, 10, 8)
    mask = torch.rand(2, 1, 10, 10) < 0.6
    mask[0, 0, 3] = False
    artifact = check(attend, q, k, v, mask, device=device)
    assert kinds(artifact)["attention"] == 1
    mask[..., 0], mask[..., 6:] = True, False
    expected = attend(q, k, v, mask)
    v[:, :, 6:] = torch.nan
    assert relative_error(run(artifact, q, k, v, mask, device=device), expected) < 1e-5


def test_a_dynamic_quantize_with_more_rows_than_depth(device):
    w, x = codes(6, 8), torch.randn(50, 8)

    def layer(x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return ((x / scale).round().to(torch.int8).float() * scale) @ w.float().T

    artifact = check(layer, x, device=device)
    assert kinds(artifact) == {"rows": 1, "linear_w8a8": 1}


@pytest.mark.models
def test_a_residual_block_gives_the_same_bits_on_every_run(each_device):
    w, x = torch.randn(32, 32) / 6, torch.randn(9, 32)

    def blocks(x):
        for _ in range(4):
            x = x + F.layer_norm(x @ w, [32]) @ w
        return x

    artifact = compiled(imported(Function(blocks), x), target_of(each_device))
    assert len(artifact.shaders) < len(dispatches(artifact))
    with pipeline.load(artifact, each_device) as model:
        first, *others = (model(x.numpy()) for _ in range(10))
    assert relative_error(first, blocks(x)) < 1e-5
    assert all(np.array_equal(first, other) for other in others)


def attention_with_its_weights(q, k, v):
    weights = (q @ k.mT).softmax(-1)
    return torch.cat([weights @ v, weights], -1)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (attention_with_its_weights, [torch.randn(2, 5, 8) for _ in range(3)]),
        (lambda q, k: q @ k.expand(4, 8, 5).float(), [torch.randn(4, 3, 8), torch.randn(1, 8, 5).half()]),
        (lambda x: x.var(-1) + x.logsumexp(-1), [torch.randn(64, 4096)]),
        (lambda x: x.mean(-1), [torch.full((64, 65_536), 0.1)]),
        (lambda x: (x // 7 - 157_073_089_680)[:1] + (x // -7)[1:], [torch.tensor([2**40 + 3, 15])]),
    ],
    ids=["shared weights", "converted broadcast", "chained reductions", "long sum", "floor division"],
)
def test_graphs_that_strain_fusion_and_precision(function, inputs, use_driver):
    use_driver(LAVAPIPE_22)
    artifact = compiled(imported(Function(function), *inputs), "software")
    assert relative_error(run(artifact, *inputs), function(*inputs)) < 1e-5
