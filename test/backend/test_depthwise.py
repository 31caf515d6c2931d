"""Depthwise convolutions, against PyTorch."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from backend.harness import compiled, dispatches, imported, kinds, run, target_of
from backend.targets import H100, opcodes
from frontends.harness import Function
from pipeline_kernels import PROFILES
from support.marks import repeats
from support.tools import validate_shaders

# The image, the window, outputs for each channel, and the convolution's options.
SHAPES = {
    "3x3": ((1, 8, 6, 8), (3, 3), 1, {"padding": 1}),
    "ragged": ((2, 10, 7, 9), (3, 3), 1, {"padding": 1}),
    "strided": ((1, 7, 12, 11), (3, 3), 1, {"padding": 1, "stride": 2}),
    "5x5": ((1, 12, 7, 7), (5, 5), 1, {"padding": 2}),
    "dilated": ((2, 3, 9, 10), (2, 3), 1, {"padding": (3, 1), "dilation": (3, 2), "stride": (1, 3)}),
    "wide": ((1, 4, 5, 13), (2, 11), 1, {"padding": (0, 5)}),
    "column": ((1, 5, 9, 3), (4, 1), 1, {}),
    "doubled": ((1, 6, 5, 6), (3, 3), 2, {"padding": 1}),
    "tripled": ((2, 4, 6, 5), (5, 3), 3, {"padding": 1}),
    "1-D": ((3, 6, 21), (4,), 1, {"padding": 3}),
    "long 1-D": ((1, 8, 50), (31,), 1, {"padding": 15, "stride": 2}),
    "3-D": ((2, 4, 4, 5, 6), (3, 3, 3), 1, {"padding": 1}),
}
# The types of the inputs and of the weights, and the weights' zero point.
SCHEMES = {
    "zero points": (torch.uint8, torch.uint8, 101),
    "unsigned": (torch.uint8, torch.int8, 0),
    "weights only": (torch.float16, torch.int8, 3),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def codes(shape, dtype=torch.int8):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape, dtype=dtype)


def layer(name, inputs=torch.int8, weights=torch.int8, zero=0):
    """A convolution and its input. Its scales are powers of two, so with codes its result is exact."""
    image, window, multiplier, options = SHAPES[name]
    shape = (image[1] * multiplier, 1, *window)
    w, scales = codes(shape, weights), 2.0 ** torch.randint(-9, -6, (shape[0], *[1] * (len(shape) - 1)))
    convolve, bias = getattr(F, f"conv{len(window)}d"), codes(shape[:1]).float()

    def function(x):
        x = x.float() if inputs.is_floating_point else (x.float() - 5) * 0.25
        return convolve(x, (w.float() - zero) * scales, bias, groups=image[1], **options).relu()

    return function, torch.randn(image).to(inputs) if inputs.is_floating_point else codes(image, inputs)


def channels_last(function, x):
    return lambda x: function(x.movedim(-1, 1)).movedim(1, -1), x.movedim(1, -1).contiguous()


def gpu(device, profile="mali"):
    own = target_of(device)
    return replace(
        PROFILES[profile], features=PROFILES[profile].features & own.features, subgroup=own.subgroup
    )


def check(function, x, device, target, config=None):
    module = imported(Function(function), x)
    artifact = compiled(module, target, config)
    assert re.search(r'pipeline.config = \[?"depthwise', str(module))
    if x.is_floating_point():
        assert_allclose(run(artifact, x, device=device), function(x), 1e-4, 1e-4)
    else:
        assert_array_equal(run(artifact, x, device=device), function(x))
    return artifact


@pytest.mark.parametrize("name", repeats(SHAPES, quick=["ragged", "tripled"]))
def test_a_window_of_any_shape(name, device):
    artifact = check(*channels_last(*layer(name)), device, gpu(device))
    assert kinds(artifact) == {"depthwise_w8a8": 1}
    validate_shaders(artifact.shaders)


@pytest.mark.parametrize("name", repeats(SHAPES, quick=["1-D"]))
@pytest.mark.parametrize("inputs", repeats([torch.int8, torch.float32], quick=[torch.float32]))
def test_channels_first(name, inputs, device):
    check(*layer(name, inputs), device, gpu(device))


@pytest.mark.parametrize("profile", repeats(["nvidia", "portable", "apple"], quick=["nvidia"]))
@pytest.mark.parametrize(
    "scheme",
    repeats(SCHEMES, quick=["zero points"]),
)
def test_each_scheme_on_a_gpu(scheme, profile, disguised):
    device = disguised()
    check(*channels_last(*layer("3x3", *SCHEMES[scheme])), device, gpu(device, profile))


@pytest.mark.models
@pytest.mark.parametrize(
    "fields",
    [
        {"channels": 16, "height": 3, "width": 16, "depth": 64, "packed_dot": False},
        {"channels": 1, "height": 1, "width": 5, "depth": 2, "packed_dot": False, "float_products": False},
        {"channels": 6, "height": 0, "width": 2, "depth": 1, "narrow_indices": True, "workgroup": 7},
        {"channels": 4, "height": 2, "width": 4, "workgroup": 8, "uniform_channels": True},
    ],
)
def test_any_tuning_is_right(fields, device):
    check(*channels_last(*layer("ragged")), device, gpu(device), {"variant": "depthwise", **fields})


@pytest.mark.parametrize("side", repeats([27, (9, 40)], quick=[(9, 40)]))
def test_a_cpus_lanes_share_the_weights_of_an_images_layers(side, device):
    convolution, x = torch.nn.Conv2d, torch.randn(1, 20, 27, 27)
    block = torch.nn.Sequential(convolution(20, 42, 1), convolution(42, 42, 3, padding=1, groups=42))
    module = pipeline.lower(block, "select-kernels", x, "software", shapes={"input": (1, 20, side, side)})
    assert "uniform_columns" in str(module) and "uniform_channels" in str(module)
    artifact = pipeline.compile(module, target="software")
    for image in [x] if side == 27 else [x, x[..., :10, :13]]:
        assert_allclose(run(artifact, image, device=device), block(image).detach(), 1e-4, 1e-5)


def test_sums_past_the_bits_of_a_float_stay_in_integers(device):
    x, w = codes((1, 4, 6, 6), torch.int16) | 0x7000, codes((4, 1, 3, 3)) | 0x70

    def function(x):
        return F.conv2d(x.int(), w.int(), groups=4)

    check(function, x, device, PROFILES["portable"])


def test_requantized_layers_pass_whole_words_of_channels(device):
    w = codes((8, 1, 3, 3))

    def layers(x):
        for _ in range(3):
            x = (
                F.conv2d(x.float(), w.float() * 2**-8, padding=1, groups=8)
                .round()
                .clamp(-128, 127)
                .to(torch.int8)
            )
        return x

    artifact = check(layers, codes((1, 8, 6, 6)), device, gpu(device))
    middle = opcodes(artifact.shaders[dispatches(artifact)[1].kernel])
    # A patch of 2×2 has 16 words of inputs, and there are 9 of weights.
    assert middle["OpLoad"] < 32 and middle["OpStore"] == 4


@pytest.mark.models
@pytest.mark.parametrize("name", ["3x3", "strided", "1-D", "doubled", "3-D"])
def test_ranges_of_sizes(name, disguised):
    (function, x), device = layer(name), disguised()
    batch, channels, *sides = x.shape
    shape = [(1, batch + 1), channels, *((3, side) for side in sides)]
    artifact = pipeline.compile(Function(function), (x,), "portable", shapes={"arr_0": shape})
    with pipeline.load(artifact, device) as model:
        for count, *sizes in ([batch + 1, *sides], [1, *[3] * len(sides)], [2, *(n - 1 for n in sides)]):
            x = codes((count, channels, *sizes))
            assert_array_equal(model(x), function(x))


@pytest.mark.models
def test_a_device_with_matrices_needs_no_sums_of_the_input():
    function, x = layer("3x3", *SCHEMES["zero points"])
    assert kinds(compiled(imported(Function(function), x), H100)) == {"depthwise_w8a8": 1}


@pytest.mark.models
def test_a_batch_of_matrix_vector_products_has_no_window():
    module = imported(Function(torch.bmm), torch.ones(6, 9, 5), torch.ones(6, 5, 1))
    assert kinds(compiled(module)) == {"depthwise_f32": 1}
    assert '"general' in str(module)
