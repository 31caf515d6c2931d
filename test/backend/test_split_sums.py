"""Long sums with small results, which a GPU takes in parts."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pipeline
from backend.harness import compiled, dispatches, imported, kinds, run
from backend.linears import Linear, check
from backend.targets import H100, as_gpu
from frontends.harness import Function
from support.cases import relative_error
from support.marks import repeated_rows


@pytest.mark.parametrize(
    ("scheme", "rows", "depth", "columns"),
    repeated_rows(
        [
            ("w8", 9, 2048, 7),
            ("w4", 11, 1543, 6),
            ("w8a8", 10, 1301, 5),
            ("w4a8", 9, 37 * 32, 9),
            ("w4", 2, 70001, 3),
        ],
        quick=[0, 2],
    ),
)
def test_a_deep_linear_is_summed_in_parts(scheme, rows, depth, columns, device):
    linear = Linear(scheme, rows, depth, columns)
    artifact = check(linear, device, target=as_gpu(device))
    assert kinds(artifact) == {linear.scheme.kind: 1, "reduction": 1}


def test_a_linear_that_fills_the_device_stays_whole():
    for shape in [(1, 4096, 1024), (512, 2048, 1024)]:
        assert kinds(compiled(Linear("w4", *shape).module(), H100)) == {"linear_w4": 1}


def test_a_convolution_of_a_small_image(device):
    w, x = torch.randn(6, 128, 3, 3), torch.randn(1, 128, 4, 3)

    def layer(x):
        return F.conv2d(x, w, padding=1).relu()

    artifact = compiled(imported(Function(layer), x), as_gpu(device))
    assert kinds(artifact)["reduction"] == 1
    assert relative_error(run(artifact, x, device=device), layer(x)) < 1e-5


def dynamic_quantize(x):
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    return ((x - low) / ((high - low) / 255)).round().to(torch.uint8)


@pytest.mark.parametrize(
    ("function", "count", "tolerance"),
    [
        (dynamic_quantize, 4, 0),
        (lambda x: (x * 9).to(torch.int64).sum((0, 2)), 2, 0),
        (lambda x: (x > -4).all(), 2, 0),
        (lambda x: x.half().sum().float(), 2, 1e-3),
        (lambda x: x.flatten().softmax(0), 6, 1e-5),
    ],
    ids=["dynamic quantize", "integers", "bools", "halves", "softmax"],
)
def test_a_long_reduction_fills_many_workgroups(function, count, tolerance, device):
    x = torch.randn(101, 2, 203, generator=torch.Generator().manual_seed(0))
    artifact = compiled(imported(Function(function), x), as_gpu(device))
    assert len(dispatches(artifact)) == count and math.prod(dispatches(artifact)[0].grid) >= 16
    with pipeline.load(artifact, device, cache=False) as model:
        first, second = model(x.numpy()), model(x.numpy())
    np.testing.assert_allclose(first, function(x), rtol=tolerance)
    assert np.array_equal(first, second)


def test_maxima_over_several_dimensions_are_one_stage(device):
    x = torch.randn(3, 5, 7)
    artifact = compiled(imported(Function(dynamic_quantize), x), as_gpu(device))
    assert kinds(artifact) == {"rows": 1}
    assert np.array_equal(run(artifact, x, device=device), dynamic_quantize(x))


def test_a_stage_that_is_read_elsewhere_or_broadcast(device):
    def maxima(x):
        rows = x.amax(2)
        return rows + rows.amax(1, keepdim=True) + x.sum(2)[:, ::2, None].expand(3, 3, 4).sum((1, 2))[:, None]

    x = torch.randn(3, 5, 7)
    artifact = compiled(imported(Function(maxima), x), as_gpu(device))
    assert relative_error(run(artifact, x, device=device), maxima(x)) < 1e-6
