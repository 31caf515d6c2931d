"""`w8a8` and `w4a8` without calibration, against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

import pipeline
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline._reference import Reference


class Tokens(nn.Module):
    """Two linears that share an input in blocks, and one whose depth is no multiple of a block."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gate, self.up = nn.Linear(128, 40, bias=False), nn.Linear(128, 40, bias=False)
        self.down = nn.Linear(40, 64, bias=False)

    def forward(self, x):
        return self.down(self.gate(x) + self.up(x))


def images():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 1)]
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))


def errors(found, expected):
    """For each row."""
    found, expected = (torch.as_tensor(x).detach().double() for x in (found, expected))
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1)


def products(artifact):
    kinds = [kernel.kind for kernel in artifact.manifest.kernels]
    return sorted({kind for kind in kinds if kind.startswith(("linear", "conv"))})


@pytest.mark.parametrize(
    ("scheme", "target", "bound"),
    [("w8a8", "auto", 0.02), pytest.param("w4a8", "portable", 0.25, marks=pytest.mark.models)],
)
def test_each_token_has_its_own_scales_along_a_range(driver, scheme, target, bound):
    network, x = Tokens().eval(), torch.randn(2, 5, 128)
    artifact = pipeline.compile(network, x, shapes={"x": [2, (1, 8), 128]}, quantize=scheme, target=target)
    assert products(artifact) == [f"linear_{scheme}"]
    model = pipeline.load(artifact)
    model(torch.full((2, 8, 128), torch.nan))
    x[0] *= torch.tensor([1e-20, 1e-3, 1, 1e4, 1e30])[:, None]
    x[1, 0], x[1, 1, 7], x[1, 2, 99] = 0, torch.nan, torch.inf
    found, expected = model(x), network(x)
    assert errors(found[0], expected[0]).max() < bound and errors(found[1, 3:], expected[1, 3:]).max() < bound
    assert not found[1, 0].any() and found[1, 1].isnan().all() and not found[1, 2].isfinite().any()


def test_each_image_has_its_own_scales(driver):
    network, x = images().eval(), torch.randn(2, 3, 10, 10) * torch.tensor([1, 1e4]).reshape(2, 1, 1, 1)
    artifact = pipeline.compile(network, x, quantize="w8a8")
    assert products(artifact) == ["conv_w8", "conv_w8a8", "linear_w8a8"]
    assert errors(pipeline.load(artifact)(x).flatten(1), network(x).flatten(1)).max() < 0.015


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.float32, marks=pytest.mark.models)])
def test_the_ir_rounds_a_shared_input_once_and_an_outlier_blurs_only_its_block(dtype):
    network, x = Tokens().eval().to(dtype), torch.randn(4, 128).to(dtype)
    network.gate.weight.data[:, :32] = network.up.weight.data[:, :32] = 0
    x[:, 0] = 1e4
    module = Compilation(network, Options(example_inputs=x, quantize="w8a8")).advance("imported")
    assert module.operation.verify() and str(module).count("arith.maxsi") == 1
    (found,) = Reference(module).run([x.numpy()])
    assert 0.002 < errors(np.asarray(found), network(x)).max() < 0.02


def test_a_window_along_a_range_keeps_its_input_in_floats():
    options = Options(torch.ones(1, 3, 10, 10), shapes=[{"input": [1, 3, (8, 16), 10]}], quantize="w8a8")
    compilation = Compilation(images().eval(), options)
    compilation.advance("imported")
    assert list(compilation.recipe.layers.values()) == ["int8", "int8", "w8a8"]
