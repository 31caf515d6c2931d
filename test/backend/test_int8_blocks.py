"""Linears whose input is rounded to int8 in blocks, against the same rounding in numpy."""

import numpy as np
import pytest

from backend.harness import compiled, dispatches, kinds, run, target_of
from backend.stored import FORMATS, layers, random_matrix, rounded, with_outliers
from backend.targets import as_gpu
from pipeline._frontends.llm import weights
from pipeline.runtime import Device
from pipeline_ir.attributes import INT8_IF_FASTER
from support.cases import relative_error
from support.marks import repeats
from support.tools import validate_shaders

QUANTIZED = [kind for kind in FORMATS if kind not in ("F32", "F16", "BF16")]
CONFIGS = {
    "default": None,
    "staged": {"variant": "staged", "rows": 4, "columns": 2, "row_tiles": 4, "workgroup": 32, "stage": 6},
    "staged input": {"variant": "staged", "rows": 3, "columns": 3, "row_tiles": 1, "depth": 8, "stage": 4},
    "staged weights": {"variant": "staged", "row_tiles": 16, "workgroup": 16, "depth": 32, "stage": 3},
    "registers": {"variant": "registers", "rows": 3, "columns": 2, "lanes": 4, "depth": 8},
    "vector": {"variant": "vector", "rows": 2, "columns": 2, "depth": 16},
}


def check(device, target, formats, shape, config=None):
    """`shape` is the rows, the columns and the steps. Each format is a linear of the same input."""
    rows, columns, depth = shape
    matrices, values = zip(*(random_matrix(kind, columns, depth) for kind in formats), strict=True)
    x = with_outliers(rows, depth)
    module = layers(lambda x: [weights.linear(x, matrix) for matrix in matrices], x)
    artifact = compiled(module, target, config, precision="int8")
    validate_shaders(artifact.shaders, "cooperative_matrix" in artifact.manifest.features)
    results = run(artifact, x, device=device)
    for result, value in zip(results if len(formats) > 1 else [results], values, strict=True):
        assert relative_error(result, rounded(x) @ value.T) < 1e-5
    return artifact


@pytest.mark.models
@pytest.mark.parametrize("kind", repeats(QUANTIZED, quick=["Q2_K"]))
@pytest.mark.parametrize("profile", repeats(["adreno", "amd", "mali", "software"], quick=["adreno"]))
def test_every_format_on_a_ragged_shape(kind, profile, device):
    target = target_of(device) if profile == "software" else as_gpu(device, profile)
    artifact = check(device, target, [kind], (70, 72, 256))
    assert any(kind.endswith("a8") for kind in kinds(artifact))


@pytest.mark.parametrize("name", repeats(CONFIGS, quick=["staged input"]))
def test_formats_with_different_groups_share_a_dispatch_in_every_family(name, device):
    artifact = check(device, as_gpu(device, "amd"), ["Q4_K", "Q6_K"], (13, 21, 512), CONFIGS[name])
    assert len(dispatches(artifact)) == 2


@pytest.mark.parametrize(
    ("formats", "changes", "config"),
    [
        pytest.param(["Q4_K", "Q6_K"], {}, None, marks=pytest.mark.models),
        pytest.param(
            ["Q2_K"],
            {"scales_matrices": False},
            {"rows": 3, "row_tiles": 2, "workgroup": 32, "stage": 3},
            marks=pytest.mark.models,
        ),
        *(pytest.param([kind], {}, None, marks=pytest.mark.models) for kind in QUANTIZED),
    ],
)
def test_on_matrices(formats, changes, config, matrix_driver):
    device = Device()
    artifact = check(device, as_gpu(device, **changes), formats, (37, 24, 256), config)
    assert "cooperative_matrix" in artifact.manifest.features


@pytest.mark.models
def test_on_matrices_with_no_packed_dot_product(matrix_driver):
    device = Device()
    artifact = check(device, as_gpu(device).without(frozenset({"int8_dot"})), ["Q4_1"], (9, 8, 96))
    assert "cooperative_matrix" in artifact.manifest.features and "int8_dot" not in artifact.manifest.features


@pytest.mark.parametrize(
    ("chip", "kind"), [("ad102", "w4a8"), ("h100", "w4"), ("navi31", "w4"), ("lnl", "w4")]
)
def test_a_prompt_is_in_int8_only_where_that_beats_f16_matrices(chip, kind):
    module = layers(lambda x: [weights.linear(x, random_matrix("Q4_0", 16, 32)[0])], with_outliers(16, 32))
    with module.context:
        INT8_IF_FASTER.set(module.operation, True)
    artifact = compiled(module, chip, precision="f16")
    assert f"linear_{kind}" in kinds(artifact) and "cooperative_matrix" in artifact.manifest.features


def test_no_block_overflows_or_vanishes_and_none_hides_a_nan(device):
    (matrix, values), x = random_matrix("Q4_1", 8, 64, largest=1), with_outliers(12, 64)
    x[0] *= 1e30
    x[1] *= 1e-30
    x[2], x[3, :32], x[4, 40], x[5, 0] = 0, 0, np.nan, -np.inf
    artifact = compiled(layers(lambda x: [weights.linear(x, matrix)], x), as_gpu(device), precision="int8")
    result, finite = run(artifact, x, device=device), [0, 1, 3, *range(6, 12)]
    assert max(relative_error(result[row], rounded(x[row]) @ values.T) for row in finite) < 1e-5
    assert not result[2].any() and not np.isfinite(result[4:6]).any()
