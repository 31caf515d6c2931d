"""Convolutions whose channels fill no whole word or vector, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from backend.harness import compiled, dispatches, imported, kinds, run
from backend.targets import as_gpu
from frontends.harness import Function
from pipeline.runtime import Device
from support.marks import repeats
from support.tools import validate_shaders

# The image, the weights, the convolution's options, and the steps of its sum once padded.
LAYERS = {
    "7x7 stem": ((1, 3, 37, 40), (16, 3, 7, 7), {"padding": 3, "stride": 2}, 196),
    "3x3 stem": ((2, 3, 33, 31), (12, 3, 3, 3), {"padding": 1}, 36),
    "patches": ((1, 3, 64, 64), (48, 3, 4, 4), {"stride": 4}, 64),
    "1-D": ((2, 6, 900), (20, 6, 5), {"padding": 4, "dilation": 2}, 40),
    "58 channels": ((1, 58, 14, 14), (58, 58, 1, 1), {}, 60),
    "10 channels": ((1, 10, 15, 15), (34, 10, 3, 3), {"padding": 1}, 108),
    "7x7 map": ((1, 128, 7, 7), (12, 128, 3, 3), {"padding": 1}, 1152),
    "24 channels": ((1, 24, 28, 28), (40, 24, 1, 1), {}, 24),
    "88 channels": ((1, 88, 14, 14), (36, 88, 1, 1), {}, 88),
}


def layer(name, dtype=torch.int8):
    """Its scales are powers of two, so its result is exact."""
    image, shape, options, _ = LAYERS[name]
    torch.manual_seed(0)
    w, limits = torch.randint(-128, 128, shape, dtype=torch.int8), torch.iinfo(dtype)
    convolve = getattr(F, f"conv{len(shape) - 2}d")

    def function(x):
        return convolve((x.float() - 5) * 0.25, w.float() * 2**-6, **options)

    return function, torch.randint(limits.min, limits.max + 1, image, dtype=dtype)


@pytest.mark.parametrize("profile", repeats(["mali", "intel"], quick=["mali"]))
@pytest.mark.parametrize("name", repeats(LAYERS, quick=["7x7 stem"]))
def test_each_step_of_the_sum_takes_whole_words(name, profile, device):
    function, x = layer(name, torch.uint8 if profile == "intel" else torch.int8)
    artifact = compiled(imported(Function(function), x), as_gpu(device, profile, parallelism=256))
    validate_shaders(artifact.shaders)
    assert f"K={LAYERS[name][3]} " in dispatches(artifact)[-1].description
    assert_array_equal(run(artifact, x, device=device), function(x))


@pytest.mark.models
@pytest.mark.parametrize("name", ["7x7 stem", "58 channels"])
def test_so_it_does_on_matrices(name, matrix_driver):
    (function, x), device = layer(name), Device()
    artifact = compiled(imported(Function(function), x), as_gpu(device, parallelism=256))
    assert_array_equal(run(artifact, x, device=device), function(x))


@pytest.mark.models
def test_the_fourth_channel_of_a_float_image_turns_no_infinity_into_nan(device):
    x, w = torch.randn(1, 3, 37, 40), torch.rand(16, 3, 7, 7) + 0.1
    x[0, 0, 9, 9] = torch.inf

    def function(x):
        return F.conv2d(x, w, padding=3, stride=2)

    artifact = compiled(imported(Function(function), x), as_gpu(device, "mali"))
    assert "K=196 " in dispatches(artifact)[-1].description
    assert_allclose(run(artifact, x, device=device), function(x), 1e-4, 1e-4)


@pytest.mark.models
def test_the_quantize_of_an_image_pads_it_once_for_all_readers(device):
    (first, x), w = layer("3x3 stem"), torch.randint(-128, 128, (16, 3, 3, 3), dtype=torch.int8)

    def function(image):
        codes = (image * 50).round().clamp(-128, 127).to(torch.int8)
        return first(codes), F.conv2d((codes.float() - 5) * 0.25, w.float() * 0.5, padding=1)

    artifact = compiled(imported(Function(function), image := torch.randn(x.shape)), as_gpu(device, "mali"))
    assert kinds(artifact) == {"elementwise": 1, "conv_w8a8": 1}
    for result, expected in zip(run(artifact, image, device=device), function(image), strict=True):
        assert_array_equal(result, expected)


@pytest.mark.models
def test_an_image_of_any_size_in_a_range(disguised):
    (function, x), device = layer("3x3 stem"), disguised()
    artifact = pipeline.compile(
        Function(function), (x,), "mali", shapes={"arr_0": [(1, 2), 3, (3, 33), (3, 31)]}
    )
    assert any("K=36 " in dispatch.description for dispatch in dispatches(artifact))
    with pipeline.load(artifact, device) as model:
        for part in (x, x[:1, :, :3, :3], x[:, :, :20, :9]):
            assert_array_equal(model(part.contiguous()), function(part))
