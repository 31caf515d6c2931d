"""The staged linear on f16 operands, which Apple's GPUs get in place of matrices or packed dot products."""

import numpy as np
import pytest

from backend.harness import compiled, dispatches, run
from backend.stored import FORMATS, layers, random_matrix
from backend.targets import as_gpu
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.layers import gated
from support.cases import relative_error
from support.marks import repeats
from support.tools import validate_shaders


def apple(device):
    return as_gpu(device, "apple", parallelism=64)


@pytest.mark.models
@pytest.mark.parametrize("kind", repeats(FORMATS, quick=["Q4_K"]))
def test_both_operands_are_rounded_and_the_sum_is_not(kind, device):
    matrix, values = random_matrix(kind, 40, 256)
    x = np.random.default_rng(0).normal(size=(35, 256)).astype(np.float32)
    artifact = compiled(layers(lambda x: [weights.linear(x, matrix)], x), apple(device), precision="f16")
    validate_shaders(artifact.shaders)
    expected = x.astype(np.float16).astype(float) @ values.astype(np.float16).astype(float).T
    assert relative_error(run(artifact, x, device=device), expected) < 1e-5


@pytest.mark.models
def test_inputs_and_stored_activations_past_the_range_of_f16(device):
    shapes = [(40, 32), (40, 32), (33, 40)]
    values = [np.random.default_rng(n).normal(size=x).astype(np.float32) for n, x in enumerate(shapes)]
    gate, up, down = (weights.from_gguf("F32", x.view(np.uint8), x.shape[1]) for x in values)
    x = np.random.default_rng(3).normal(size=(35, 32)).astype(np.float32)
    x[1, 5], x[34] = 1e5, x[34] * 200

    def body(x):
        return [weights.linear(gated("silu", weights.linear(x, gate), weights.linear(x, up)), down)]

    artifact = compiled(layers(body, x), apple(device), precision="f16")
    assert len(dispatches(artifact)) == 2
    assert "float16" in {value.dtype for value in artifact.manifest.entry_points[0].values}
    opening, hidden = (x.astype(float) @ value.T for value in values[:2])
    expected = opening * (1 + np.tanh(opening / 2)) / 2 * hidden @ values[2].T
    assert max(map(relative_error, run(artifact, x, device=device), expected)) < 3e-3
