"""Codes and scales, against plain rounding in numpy, and which layers get a finer scheme."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from dialect_passes import Recipe, Scheme, find_layers, quantize_model
from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.rounding import round_weights
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Options
from pipeline_ir.attributes.calibration import Moments

slow = partial(pytest.param, marks=pytest.mark.models)
SCHEMES = [Scheme.INT4, Scheme.INT8, Scheme.W8A8]


def imported(network, example):
    return Compilation(network.eval(), Options(example_inputs=example)).advance("import-model")


class Shaped:
    """One imported layer, to be given any weights of its shape."""

    def __init__(self, network, example):
        self.module = imported(network, example)
        (self.layer,) = find_layers(self.module)

    def rounded(self, matrix, scheme, moments=None):
        weights = np.asarray(matrix, np.float32).reshape(self.layer.weights.shape)
        layer = Layer("layer", weights, self.layer.readers, self.layer.constant, 32)
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            return round_weights(layer, scheme, moments)


@pytest.fixture(scope="module")
def linear():
    return Shaped(nn.Linear(128, 256), torch.ones(2, 128))


def nearest(matrix, rounded):
    """With the same bits and groups, and scales that just cover each group."""
    groups = matrix.reshape(len(matrix), -1, rounded.group)
    if rounded.zeros is None:
        scales = np.abs(groups).max(-1, keepdims=True) / 127
        return (np.rint(groups / scales) * scales).reshape(matrix.shape)
    low, high = np.minimum(groups.min(-1, keepdims=True), 0), np.maximum(groups.max(-1, keepdims=True), 0)
    scales = (high - low) / (most := 2**rounded.bits - 1)
    zeros = np.rint(-low / scales)
    return ((np.clip(np.rint(groups / scales) + zeros, 0, most) - zeros) * scales).reshape(matrix.shape)


def gain(matrix, rounded, inputs=None):
    """Our error over that of plain rounding, in the outputs or else in the weights."""
    errors = [x - matrix for x in (rounded.matrix(), nearest(matrix, rounded))]
    ours, plain = (np.linalg.norm(x if inputs is None else x @ inputs.T) for x in errors)
    return ours / plain


def correlated(generator, count, mixing):
    return generator.standard_normal((count, len(mixing))) @ mixing + generator.normal(0, 0.5, (count, 128))


@pytest.mark.parametrize("scheme", [Scheme.INT4, Scheme.INT8])
@pytest.mark.parametrize("tail", [3, 1000])
def test_searched_scales_lower_the_error_of_independent_weights(linear, scheme, tail):
    matrix = np.random.default_rng(0).standard_t(tail, (256, 128))
    assert gain(matrix, linear.rounded(matrix, scheme)) < 0.98


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_that_follow_their_inputs_round_better_without_data_and_best_with_it(linear, scheme):
    generator = np.random.default_rng(0)
    mixing = generator.normal(0, 0.5, (8, 128))
    matrix, seen, unseen = (correlated(generator, count, mixing) for count in (256, 2000, 2000))
    moments = Moments(seen.mean(0), (seen.T @ seen / len(seen))[None], len(seen))
    guessed, observed = (gain(matrix, linear.rounded(matrix, scheme, x), unseen) for x in (None, moments))
    assert observed < guessed < 0.7


def test_few_samples_do_no_harm(linear):
    generator = np.random.default_rng(0)
    matrix, seen = generator.standard_normal((256, 128)), generator.standard_normal((64, 128))
    moments = Moments(seen.mean(0), (seen.T @ seen / len(seen))[None], len(seen))
    assert gain(matrix, linear.rounded(matrix, Scheme.INT4, moments)) < 1.2


@pytest.mark.parametrize("second", [0, np.inf, np.nan, -1])
def test_useless_moments_are_ignored(linear, second):
    moments = Moments(np.zeros(128), np.full((2, 64, 64), second, np.float32), 10)
    with np.errstate(invalid="ignore"):
        found = round_weights(linear.layer, Scheme.INT4, moments)
    np.testing.assert_array_equal(found.codes, round_weights(linear.layer, Scheme.INT4).codes)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_rows_of_any_size_keep_their_relative_error(linear, scheme):
    matrix = np.random.default_rng(0).uniform(-1, 1, (256, 128))
    matrix[:7] *= np.array([0, 1e-44, 1e-30, 1e-7, 1e7, 1e30, 1.5e38])[:, None]
    matrix[7], matrix[8, :64], matrix[9] = 0.3, 0, np.finfo(np.float32).max
    rounded = linear.rounded(matrix, scheme)
    decoded = rounded.matrix().astype(np.float64)
    assert np.isfinite(decoded).all() and not decoded[:2].any() and not decoded[8, :64].any()
    errors = np.linalg.norm((decoded - matrix)[2:], axis=1) / np.linalg.norm(matrix[2:], axis=1)
    assert errors.max() < 2 * 2.0**-rounded.bits
    assert (rounded.scales.astype(ml_dtypes.bfloat16) == rounded.scales).all() and rounded.scales.min() > 0


@pytest.mark.parametrize(
    ("channels", "window", "group"),
    [(64, 3, 32), slow(80, 3, 16), (3, 5, 32), slow(1, 3, 9), (97, 1, 32), slow(1100, 1, 20)],
)
def test_smooth_filters_round_well_for_smooth_images(channels, window, group):
    torch.manual_seed(0)

    def smooth(*shape):
        return functional.avg_pool2d(torch.randn(*shape[:2], *(size + 3 for size in shape[2:])), 4, 1)

    filters, image = smooth(48, channels, window, window), smooth(1, channels, 12, 12)
    shaped = Shaped(nn.Conv2d(channels, 48, window), image)
    rounded = shaped.rounded(filters.movedim(1, -1).numpy(), Scheme.INT4)
    decoded = torch.from_numpy(rounded.matrix()).reshape(48, window, window, channels).movedim(-1, 1)
    error = functional.conv2d(image, decoded - filters).norm() / functional.conv2d(image, filters).norm()
    assert rounded.group == group
    assert error < (0.04 if window > 1 else 0.1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.query, self.key, self.value, self.spoiled = (nn.Linear(64, 64) for _ in range(4))
        self.depthwise, self.gate = nn.Conv1d(512, 512, 3, groups=512), nn.Linear(64, 1)
        self.up, self.down = nn.Linear(64, 512), nn.Linear(512, 256)
        self.spoiled.weight.data[:, ::16] *= 60

    def forward(self, x):
        heads = (
            part(x).unflatten(-1, (2, 32)).transpose(1, 2) for part in (self.query, self.key, self.value)
        )
        x = self.spoiled(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return self.down(self.depthwise(self.up(x * self.gate(x)).mT).mT)


def test_small_and_sensitive_layers_get_finer_schemes_with_a_reason():
    module, remarks = imported(Encoder(), torch.ones(1, 8, 64)), []
    chosen = quantize_model(module, Recipe(Scheme.INT4, {"up": Scheme.INT8}), remarks).layers
    finer = {name: scheme for name, scheme in chosen.items() if scheme != "int4"}
    assert finer == {"gate": "float"} | dict.fromkeys(["up", "spoiled", "depthwise", "value"], "int8")
    reasons = {remark.message.split()[0]: remark.message for remark in remarks}
    assert "outliers" in reasons["spoiled"] and "too short" in reasons["depthwise"]
    assert "too few weights" in reasons["gate"] and "save little" in reasons["value"]


def test_a_lone_small_layer_is_quantized():
    module = imported(nn.Linear(16, 8), torch.ones(1, 16))
    assert list(quantize_model(module, Recipe(Scheme.INT4)).layers.values()) == ["int4"]


def test_an_audio_front_end_stays_in_floats():
    network = nn.Sequential(nn.Linear(256, 128), nn.Linear(128, 64), nn.Linear(64, 64))
    waves = torch.outer(torch.arange(128), torch.arange(256)) * torch.pi / 128
    network[0].weight.data = waves.cos() * torch.hann_window(256)
    network[1].weight.data = (1 - (torch.arange(128) / 2 - torch.arange(64)[:, None]).abs()).relu()
    chosen = quantize_model(imported(network, torch.ones(1, 256)), Recipe(Scheme.W8A8))
    assert chosen.layers == {"0": "float", "1": "float", "2": "w8a8"}
