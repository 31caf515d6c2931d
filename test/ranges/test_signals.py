"""Resizes, Fourier transforms and strided slices along a range, against the frameworks at every size."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import pipeline
from frontends.harness import Function, assert_close, floats
from onnx_import import graphs
from pipeline_ir import sizes
from pipeline_ir.sizes.scaling import scaled
from ranges.test_onnx import assert_matches, size
from support.marks import repeats
from support.ranges import poison

WINDOW, TABLE = torch.hann_window(8) + 0.1, floats(1, 2, 5, 6)


def resized(*shape, **options):
    """Of an image, or of a line or a volume of the same pixels."""
    return lambda x: functional.interpolate(x.reshape(*shape, -1) if shape else x, **options)


def of_bytes(**options):
    return lambda x: functional.interpolate((x * 50).abs().clamp(max=255).to(torch.uint8), **options)


def spectrum(x, **options):
    return torch.stft(x[0, 0], 8, 3, window=WINDOW, return_complex=True, **options)


def shifted(x):
    """Relative positions, as Conformers align them."""
    scores = x[0].mT @ torch.cat([x[0], x[0, :, :, 1:]], 2)
    n = scores.shape[1]
    return scores.as_strided((2, n, n), (scores.stride(0), scores.stride(1) - 1, 1), n - 1)


def written(x):
    x = x.clone()
    x[..., 1 :: x.shape[3] // 4] = 7
    return x


# Each takes [1, 2, 4, length].
TORCH = {
    "scales": {
        "down": resized(scale_factor=0.7, mode="bilinear"),
        "nearest": resized(scale_factor=1.1),
        "smooth": resized(size=(3, 4), mode="bicubic", antialias=True),
    },
    "filters": {
        "doubled": resized(scale_factor=2.1),
        "exact": resized(scale_factor=(1, 1 / 3), mode="nearest-exact"),
        "cubic": resized(scale_factor=1.1, mode="bicubic", align_corners=True),
        "recomputed": resized(scale_factor=1.3, mode="bilinear", recompute_scale_factor=True),
        "smooth": resized(scale_factor=0.3, mode="bilinear", antialias=True),
        "corners": resized(size=(2, 2), mode="bilinear", antialias=True, align_corners=True),
        "lanczos": resized(size=(5, 7), mode="lanczos", antialias=True),
        "area": resized(scale_factor=0.7, mode="area"),
        "many windows": resized(size=(3, 11), mode="area"),
        "to a range": lambda x: functional.interpolate(TABLE, x.shape[2:], mode="bicubic", antialias=True),
    },
    "ranks": {
        "line": resized(2, 4, scale_factor=1.1, mode="linear"),
        "nearest line": resized(2, 4, scale_factor=1.1),
        "exact line": resized(2, 4, scale_factor=0.6, mode="nearest-exact"),
        "volume": resized(1, 1, 2, 4, scale_factor=(1.6, 0.8, 1.1), mode="trilinear"),
        "nearest volume": resized(1, 1, 2, 4, scale_factor=1.1),
        "rounded": lambda x: functional.interpolate(x, (4, round(x.shape[3] * 0.5)), mode="bilinear"),
        "divided": lambda x: functional.interpolate(x, (4, math.floor(x.shape[3] / 1.1)), mode="bilinear"),
    },
    "bytes": {
        "smooth": of_bytes(size=(4, 5), mode="bilinear", antialias=True),
        "cubic": of_bytes(scale_factor=(1, 1.3), mode="bicubic"),
    },
    "spectra": {
        "centred": lambda x: torch.view_as_real(spectrum(x)),
        "zeros": lambda x: spectrum(x, pad_mode="constant", normalized=True).abs(),
        "and back": lambda x: torch.istft(spectrum(x) * 2, 8, 3, window=WINDOW),
        "to a length": lambda x: torch.istft(spectrum(x), 8, 3, window=WINDOW, length=x.shape[3]),
        "fixed": lambda x: torch.fft.rfft(x, 12).abs() + torch.fft.fft(x, dim=2).imag.sum(),
        "whole": lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j, x.shape[3]),
        "plane": lambda x: torch.fft.fft2(x, norm="ortho").real,
    },
    "strides": {
        "shifted": shifted,
        "of a view": lambda x: (x * 2)[0, 1].as_strided((x.shape[3] - 1, 2), (3, 1)),
        "steps": lambda x: (x[..., 1::3], x[..., -5::2], x[..., :: x.shape[3] // 4], x.flip(3)[..., 2:-1:4]),
        "frames": lambda x: x.unfold(3, 4, 3),
        "written": written,
    },
}


@pytest.mark.parametrize("group", repeats(list(TORCH), quick=("scales",)))
def test_every_length_matches_pytorch(group, driver):
    model = Function(lambda x: {name: case(x) for name, case in TORCH[group].items()})
    artifact = pipeline.compile(model, floats(1, 2, 4, 13), shapes={"arr_0": [1, 2, 4, (5, 100)]})
    with pipeline.load(artifact) as loaded:
        for length in (*range(5, 31), 89, 90, 100):
            x = floats(1, 2, 4, length)
            assert_close(poison(loaded)(x), model(x), 2e-5)


def by_scale(scale, **options):
    return lambda g, x: g.Resize(x, None, np.float32([1, 1, 1, scale]), **options)


def to_size(width, **options):
    return lambda g, x: g.Resize(x, None, None, [1, 2, 4, width], **options)


def down_and_up(g, x):
    """As a vocoder's source does it. The two lengths must come out as one formula."""
    samples = by_scale(300, nearest_mode="floor", coordinate_transformation_mode="asymmetric")(g, x)
    return g.Add(x, by_scale(1 / 300, mode="linear")(g, samples))


def signal(g, x):
    return g.Reshape(x, [8, -1, 1])


# Each takes [1, 2, 4, length].
ONNX = {
    "signals": {
        "scaled": by_scale(0.7, mode="cubic", exclude_outside=1),
        "down and up": down_and_up,
        "frames": lambda g, x: g.STFT(signal(g, x), np.int64(3), WINDOW.numpy()[:5], np.int64(5)),
    },
    "filters": {
        "nearest": by_scale(1.1),
        "third": by_scale(1 / 3, mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
        "cubic": by_scale(1.7, mode="cubic", coordinate_transformation_mode="asymmetric"),
        "barely": by_scale(1.01, mode="linear"),
        "smooth": by_scale(0.3, mode="linear", antialias=1),
        "smooth to a size": to_size(7, mode="cubic", antialias=1),
        "to one": to_size(1, mode="linear", antialias=1),
        "inside": to_size(9, mode="cubic", antialias=1, exclude_outside=1),
        "table": lambda g, x: g.Resize(TABLE.numpy(), None, None, g.Shape(x), mode="cubic"),
    },
    "transforms": {
        "whole": lambda g, x: g.DFT(signal(g, x), None, np.int64(1), onesided=1),
        "inverse": lambda g, x: g.DFT(g.Transpose(x, perm=[0, 3, 2, 1]), None, np.int64(1), inverse=1),
        "fixed": lambda g, x: g.DFT(signal(g, x), np.int64(8), np.int64(1)),
        "both sides": lambda g, x: g.STFT(signal(g, x), np.int64(2), None, np.int64(4), onesided=0),
    },
    "strides": {
        "forwards": lambda g, x: g.Slice(x, [-4], [2**62], [3], [3]),
        "backwards": lambda g, x: g.Slice(x, [-2], [1], [3], [-3]),
        "from the front": lambda g, x: g.Slice(x, [9], [-(2**63)], [3], [-2]),
        "by a size": lambda g, x: g.Slice(x, [1], [2**62], [3], g.Div(size(g, x, 3), [4])),
        "back by a size": lambda g, x: g.Slice(x, [-1], [0], [3], g.Div(size(g, x, 3), [-3])),
    },
}


@pytest.mark.parametrize("group", repeats(list(ONNX), quick=("signals",)))
def test_every_length_matches_onnx_runtime(group, driver):
    graph = graphs.Graph(21)
    x = graph.input(graphs.floats(1, 2, 4, 5), "x", [1, 2, 4, "length"])
    model = graph.model(*(case(graph, x) for case in ONNX[group].values()))
    with pipeline.load(pipeline.compile(model, dims={"length": (5, 100)})) as loaded:
        for length in (*range(5, 31), 89, 90, 100):
            assert_matches(loaded, model, graphs.floats(1, 2, 4, length))


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [0.7, 1.1, 1 / 3, 2**-0.5, 160 / 441, 300])
def test_a_scaled_size_rounds_as_floats_do(scale, real):
    n, values = sizes.Symbol(0, "n", 1, 5000), np.arange(1, 5001)

    def rounded(numbers):
        return np.floor(numbers.astype(real) * real(scale))

    formula = scaled(3 * n.size + 1, rounded)
    np.testing.assert_array_equal(sizes.tabulate(formula, {n: values}), rounded(3 * values + 1))
    assert sizes.most(formula) == rounded(np.int64(15001))


@pytest.mark.models
def test_a_size_that_is_scaled_twice_is_refused():
    model = Function(lambda x: x[: torch.sym_int(x.shape[0] * 0.1 * 7)])
    with pytest.raises(pipeline.CompileError, match="scaled twice"):
        pipeline.lower(model, "imported", floats(20), shapes={"arr_0": [(10, 99)]})
