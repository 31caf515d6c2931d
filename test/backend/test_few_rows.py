"""Linears of few rows on a GPU: the `vector` kernel against numpy, and the variants for short calls."""

import numpy as np
import pytest
import torch

import pipeline
from backend.harness import compiled, dispatches, imported, run
from backend.stored import FORMATS, layers, random_matrix, rounded
from backend.targets import as_gpu
from pipeline._frontends import import_model
from pipeline._frontends.llm import weights
from pipeline._tensor_ops.arithmetic import multiply
from pipeline._tensor_ops.norms import rms_norm
from pipeline._tensor_ops.tensor import constant
from pipeline_kernels._analysis.variants import variants_of
from pipeline_kernels._kernels.selection import configs_of
from pipeline_kernels._passes.common.calls import dispatch_functions
from support.cases import relative_error
from support.marks import repeats
from support.tools import validate_shaders

RANDOM = np.random.default_rng(0)


def computed(body, x, device, profile, config=None, **options):
    artifact = compiled(layers(body, x), as_gpu(device, profile), config, **options)
    validate_shaders(artifact.shaders)
    assert 'pipeline.config = "vector ' in artifact.manifest.problems
    return artifact, run(artifact, x, device=device)


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q5_1"]))
@pytest.mark.parametrize("rows", repeats([1, 2, 3, 7], quick=[1]))
def test_partners_after_a_norm_with_few_registers(kind, rows, device):
    (gate, gates), (up, ups) = (random_matrix(kind, 24, 256, seed) for seed in (0, 1))
    x, gain = RANDOM.normal(size=(rows, 256)).astype("f4"), RANDOM.normal(size=256).astype("f4")

    def body(x):
        normal = rms_norm(x, constant(gain), 1, 1e-6)
        return [multiply(weights.linear(normal, gate), weights.linear(normal, up))]

    artifact, result = computed(body, x, device, "mali")
    normal = x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + 1e-6) * gain
    assert len(dispatches(artifact)) == 1
    assert relative_error(result, (normal @ gates.T) * (normal @ ups.T)) < 1e-5


@pytest.mark.models
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_rows_go_to_neighbours_and_then_to_further_blocks(precision, device):
    (matrix, values), x = random_matrix("Q6_K", 19, 512), RANDOM.normal(size=(7, 512)).astype("f4")
    config = {"rows": 3, "down": 2, "columns": 1, "across": 2, "workgroup": 128}
    _, result = computed(lambda x: [weights.linear(x, matrix)], x, device, "amd", config, precision=precision)
    assert relative_error(result, (rounded(x) if precision == "int8" else x.astype(float)) @ values.T) < 1e-5


@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q4_0"]))
@pytest.mark.parametrize("profile", repeats(["intel", "amd", "nvidia"], quick=["intel"]))
def test_inputs_of_any_size_and_those_that_are_not_finite(kind, profile, device):
    (matrix, values), x = random_matrix(kind, 8, 256), RANDOM.normal(size=(1, 256)).astype("f4")
    artifact, _ = computed(lambda x: [weights.linear(x, matrix)], x, device, profile)
    for size in np.float32([1e-30, 1e30]):
        assert (
            relative_error(run(artifact, x * size, device=device) / size, x.astype(float) @ values.T) < 1e-5
        )
    for special in (np.inf, np.nan):
        x[0, 77] = special
        assert not np.isfinite(run(artifact, x, device=device)).any()


def test_floats_are_centred_before_they_are_summed(device):
    class Centred(torch.nn.Module):
        def forward(self, x, points, centres):
            return x @ (points - centres).flatten(1).T

    shapes = {(1, 128): 3, (12, 4, 32): 1e4, (12, 4, 1): 1e4}
    x, points, centres = arrays = [RANDOM.normal(mean, size=x).astype("f4") for x, mean in shapes.items()]
    artifact = compiled(imported(Centred(), *map(torch.tensor, arrays)), as_gpu(device, "amd"))
    expected = x.astype(float) @ (points - centres).reshape(12, 128).T
    assert relative_error(run(artifact, *arrays, device=device), expected) < 1e-5


def ranged_linear(columns, target, **options):
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, columns)
    module = import_model(layer, example_inputs=[torch.ones(5, 64)], shapes=[{"input": [(2, 512), 64]}])
    return layer, compiled(module, target, **options), module


def test_calls_of_up_to_32_rows_share_the_vector_kernel(device):
    layer, artifact, module = ranged_linear(70, as_gpu(device, "mali"))
    (dispatch,) = dispatch_functions(module)
    assert variants_of(dispatch)[0].row_limit == 32
    assert variants_of(dispatch)[0].configuration.family == "vector"
    with pipeline.load(artifact, device, cache=False) as model:
        for rows in (2, 9, 32, 33):
            x = torch.randn(rows, 64)
            assert relative_error(model(x.numpy()), layer(x).detach()) < 1e-5


def test_short_calls_get_short_blocks_of_matrices():
    *_, module = ranged_linear(8192, "navi31", precision="f16")
    (dispatch,) = dispatch_functions(module)
    heights = {
        variant.row_limit: 16 * config.rows * config.row_tiles
        for variant, config in zip(variants_of(dispatch), configs_of(dispatch), strict=True)
        if config.family == "matrix"
    }
    for rows, most in ((9, 32), (32, 32), (33, 64), (64, 64)):
        assert next(height for limit, height in heights.items() if limit >= rows) <= most, heights
    assert heights[0] > 64
