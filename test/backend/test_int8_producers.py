"""The dispatch that computes a linear's input also rounds it to int8, in every family of kernels."""

import numpy as np
import pytest
import torch

from backend.harness import compiled, dispatches, kinds, run, target_of
from backend.stored import layers, random_matrix, rounded, with_outliers
from backend.targets import as_gpu, opcodes
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.layers import gated
from pipeline._tensor_ops.attention import attention
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.norms import rms_norm
from pipeline._tensor_ops.tensor import constant
from pipeline.runtime import Device
from support.marks import repeats
from support.tools import validate_shaders

LINEARS = {
    "default": None,
    "staged": {"variant": "staged", "rows": 3, "columns": 3, "row_tiles": 16, "workgroup": 32, "stage": 4},
    "registers": {"variant": "registers", "rows": 2, "columns": 2, "lanes": 4},
    "square": {"variant": "registers", "rows": 2, "columns": 8, "lanes": 1, "square_grid": True},
    "vector": {"variant": "vector", "rows": 3, "columns": 2, "across": 4},
}
ATTENTIONS = {
    "staged": {"variant": "staged_attention", "workgroup": 64, "row_tiles": 4, "lanes": 2, "rows": 3},
    "teams": {"variant": "attention", "team": 8, "run": 8, "rows": 2, "lanes": 1},
    "small teams": {"variant": "attention", "team": 2, "run": 3, "rows": 1, "lanes": 2},
    "subgroups": {"variant": "attention", "team": 8, "run": 4, "rows": 2, "lanes": 4},
}


def identity(width):
    """Weights that show a linear's input as it was rounded."""
    return weights.quantized(np.eye(width, dtype=np.float32) * 127, "int8")


def assert_rounded(result, exact):
    """A near-tie may go either way, so this allows half a step of each block, and no other scale."""
    blocks = (result / 127).reshape(*exact.shape[:-1], -1, 32)
    steps = np.abs(exact).reshape(blocks.shape).max(-1, keepdims=True) / 127
    assert np.abs(blocks / steps - np.rint(blocks / steps)).max() < 0.01
    assert np.abs((blocks - exact.reshape(blocks.shape)) / steps).max() < 0.51


def results(body, arrays, device, target, config=None):
    artifact = compiled(layers(lambda *x: [body(*x)], *arrays), target, config, precision="int8")
    validate_shaders(artifact.shaders, "cooperative_matrix" in artifact.manifest.features)
    return run(artifact, *arrays, device=device), artifact


@pytest.mark.parametrize(("profile", "width"), [("software", 96), ("amd", 576)])
def test_a_norm(profile, width, device):
    x, gain = with_outliers(11, width), np.linspace(0.5, 2, width, dtype=np.float32)

    def body(x):
        return weights.linear(rms_norm(x, constant(gain), -1, 1e-5), identity(width))

    target = target_of(device) if profile == "software" else as_gpu(device, profile)
    result, artifact = results(body, [x], device, target)
    assert_rounded(result, x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True) + 1e-5) * gain)
    assert kinds(artifact) == {"rows": 1, "linear_w8a8": 1}


def check_gated_linear(device, target, config):
    matrices, values = zip(*(random_matrix("Q4_1", 96, 64, seed, 0.1) for seed in (0, 1)), strict=True)
    x = with_outliers(37, 64)

    def body(x):
        return weights.linear(gated("silu", *(weights.linear(x, m) for m in matrices)), identity(96))

    result, artifact = results(body, [x], device, target, config)
    gate, up = (rounded(x) @ value.T for value in values)
    assert_rounded(result, gate / (1 + np.exp(-gate)) * up)
    assert kinds(artifact) == {"rows": 1, "linear_w4a8": 1, "linear_w8a8": 1}
    return artifact


@pytest.mark.parametrize("name", repeats(LINEARS, quick=["registers", "vector"]))
def test_a_gated_linear(name, device):
    check_gated_linear(device, as_gpu(device, "amd"), LINEARS[name])


@pytest.mark.models
@pytest.mark.parametrize("name", ["default", "staged", "registers"])
def test_a_gated_linear_where_shuffles_are_slow(name, device):
    artifact = check_gated_linear(device, as_gpu(device, "mali"), LINEARS[name])
    gated_kernel = [kernel.kind for kernel in artifact.manifest.kernels].index("linear_w4a8")
    assert name != "staged" or not opcodes(artifact.shaders[gated_kernel])["OpGroupNonUniformShuffleXor"]


@pytest.mark.models
def test_a_gated_linear_on_matrices(matrix_driver):
    device = Device()
    artifact = check_gated_linear(device, as_gpu(device), {"variant": "matrix", "rows": 1, "workgroup": 16})
    assert all(kernel.subgroup for kernel in artifact.manifest.kernels if kernel.kind.startswith("linear"))


@pytest.mark.parametrize("name", repeats(ATTENTIONS, quick=["subgroups"]))
@pytest.mark.parametrize("width", repeats([64, 96], quick=[96]))
def test_attention(name, width, device):
    arrays = list(np.random.default_rng(0).normal(size=(3, 2, 19, width)).astype(np.float32))

    def body(*operands):
        mixed = move_axis(attention(*operands, [], scale=width**-0.5), 0, 1)
        return weights.linear(reshape(mixed, (19, 2 * width)), identity(2 * width))

    target = as_gpu(device, "amd", matrices=())
    result, artifact = results(body, arrays, device, target, ATTENTIONS[name])
    exact = torch.nn.functional.scaled_dot_product_attention(*(torch.tensor(x).double() for x in arrays))
    assert_rounded(result, exact.numpy().transpose(1, 0, 2).reshape(19, -1))
    assert len(dispatches(artifact)) == 2
