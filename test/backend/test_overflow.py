"""Operands past f16's range, in the kernels that round their operands to f16."""

import numpy as np
import pytest
import torch.nn.functional as F

import dialect_passes
import pipeline
from backend.attentions import Attention, check, uses_matrices
from backend.harness import compiled, imported, kinds, run
from backend.stored import FORMATS, random_matrix
from backend.targets import as_gpu
from frontends.harness import Function, floats
from pipeline._frontends import import_model
from pipeline._frontends.llm import weights
from pipeline.runtime import Device
from pipeline_ir.context import create_context
from support.marks import repeats
from support.ranges import poison
from support.tools import validate_shaders

# lavapipe takes long to compile a deep slab.
SHALLOW = {"stage": 1}


@pytest.fixture
def device(matrix_driver):
    return Device()


def assert_rows_close(result, expected):
    """Each by itself, so that the huge ones hide no other."""
    result, expected = np.asarray(result), expected.double().numpy()
    assert (np.linalg.norm(result - expected, axis=-1) <= 2e-3 * np.linalg.norm(expected, axis=-1)).all()


@pytest.mark.parametrize("rows", repeats([1, 3, 4], quick=[3]))
def test_an_input_or_a_weight_past_the_range(rows, device):
    config = SHALLOW | {"rows": rows, "row_tiles": 2}
    x, w = floats(70, 21), floats(30, 21)
    x[3, 20], x[35, 0], x[69, 5:7], w[29, 9] = 1e5, -65520, 1e30, 7e4
    x[:, 9] *= 1e-3

    def layer(x):
        return F.linear(x, w).relu() + 1

    artifact = compiled(imported(Function(layer), x), as_gpu(device), config, precision="f16")
    validate_shaders(artifact.shaders, uses_matrices(artifact))
    assert uses_matrices(artifact)
    assert_rows_close(run(artifact, x, device=device), layer(x))


@pytest.mark.models
def test_an_activation_that_is_stored_as_f16_keeps_what_overflows(device):
    gate, up, down = floats(24, 16), floats(24, 16, seed=1), floats(16, 24)
    gate[7], up[7], down[:, 7] = gate[7] * 100, up[7] * 100, down[:, 7] / 1000

    def hidden(x):
        return F.silu(F.linear(x, gate)) * F.linear(x, up)

    model = Function(lambda x: F.linear(hidden(x), down))
    module = import_model(model, example_inputs=floats(5, 16), shapes=[{"arr_0": [(1, 40), 16]}])
    dialect_passes.optimize(module)
    artifact = compiled(module, as_gpu(device), SHALLOW, precision="f16")
    assert "float16" in {value.dtype for value in artifact.manifest.entry_points[0].values}
    with pipeline.load(artifact, device, cache=False) as loaded:
        # Few rows take the matrix-vector kernel. No call may see what the one before left.
        for rows in (37, 6, 40):
            x = floats(rows, 16).half().float()
            assert 0 < (hidden(x).abs().amax(1) > 65504).sum() < rows
            assert_rows_close(poison(loaded)(x), model(x))


@pytest.mark.parametrize("large", repeats(["queries", "keys", "values"], quick=["keys"]))
def test_attention(large, device):
    attention = Attention(2, 2, 19, 40, 16, 12, "causal", valid=37)
    queries, keys, values, _ = attention.inputs
    if large == "values":
        values[1, 30, 3] = 1e6
    else:
        # The scores stay as they were.
        scaled, other = (queries[2:], keys[1:]) if large == "queries" else (keys[1:], queries[2:])
        scaled[..., 5] *= 2.0**24
        other[..., 5] /= 2.0**24
    assert uses_matrices(check(attention, device, as_gpu(device), precision="f16"))


@pytest.mark.models
def test_attention_whose_keys_are_split(device):
    attention = Attention(1, 1, 12, 600, 8, 8, "causal", valid=590)
    attention.inputs[2][0, 70, 3] = 1e6
    artifact = check(attention, device, as_gpu(device), precision="f16")
    assert uses_matrices(artifact) and kinds(artifact)["reduction"]


@pytest.mark.parametrize("kind", FORMATS)
def test_the_bound_on_stored_weights_holds_and_is_close(kind):
    matrix, values = random_matrix(kind, 512, 256)
    with create_context():
        bounds = weights.row_bounds(matrix)
    largest = np.abs(values).max(1)
    assert (largest <= bounds.astype(np.float32) * (1 + 2**-23)).all() and (largest > 0.9 * bounds).any()


def test_weights_that_are_not_finite_have_no_bound():
    with create_context():
        bounds = weights.row_bounds(weights.from_array(np.float32([[1, -np.inf], [np.nan, -2]])))
    assert not np.isfinite(bounds).any()
