"""Regions, unpooling, folding, and resizing of codes."""

import numpy as np
import pytest

from onnx_import.graphs import Graph, codes, floats

pytestmark = pytest.mark.usefixtures("driver")


@pytest.mark.parametrize("opset", [pytest.param(10, marks=pytest.mark.models), 21])
def test_roi_align(opset):
    graph = Graph(opset)
    boxes = np.float32([[1, 2, 15, 9], [-9, -7, 30, 40], [4, 4, 4, 4], [6.3, 1, 6.9, 12], [50, 50, 60, 60]])
    operands = graph.input(floats(2, 3, 7, 9)), graph.input(boxes), graph.input([1, 0, 0, 1, 1])
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    graph.check(
        *(
            graph.RoiAlign(*operands, **sizes, **options)
            for options in ({}, {"sampling_ratio": 2}, {"mode": "max"})
        ),
        tolerance=1e-5,
    )


def test_the_places_of_maxima_and_unpooling():
    graph, window = Graph(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    ties = graph.input(codes(np.int8, 2, 2, 5, 7) // 64)
    pooled = graph.MaxPool(graph.input(floats(2, 3, 5, 4)), outputs=2, **window)
    graph.check(
        *graph.MaxPool(ties, outputs=2, pads=[1, 0, 0, 1], ceil_mode=1, dilations=[1, 2], **window),
        *graph.MaxPool(ties, outputs=2, storage_order=1, **window),
        *graph.MaxPool(graph.input(floats(1, 2, 9)), outputs=2, kernel_shape=[3]),
        graph.MaxUnpool(*pooled, [2, 3, 5, 4], **window),
        graph.MaxUnpool(*graph.MaxPool(graph.input(floats(1, 2, 4, 6)), outputs=2, **window), **window),
    )


def test_columns_fold_into_an_image():
    graph = Graph()
    geometry = {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    graph.check(graph.Col2Im(graph.input(floats(2, 12, 9)), [5, 6], [2, 3], **geometry), tolerance=1e-6)


@pytest.mark.parametrize(("factor", "codes_apart"), [(2, 0), pytest.param(1.7, 1, marks=pytest.mark.models)])
def test_linear_resizing_of_codes_truncates(factor, codes_apart):
    graph = Graph()
    first, last = graph.input(codes(np.uint8, 1, 2, 5, 6)), graph.input(codes(np.int8, 1, 5, 6, 2))
    graph.check(
        graph.Resize(first, None, np.float32([1, 1, factor, factor]), mode="linear"),
        graph.Resize(last, None, np.float32([1, factor, factor, 1]), mode="linear"),
        tolerance=codes_apart,
    )


def test_channels_last():
    graph, step, zero = Graph(), np.float32(0.05), np.uint8(120)
    x, weights = graph.input(codes(np.uint8, 1, 5, 6, 4)), codes(np.uint8, 6, 2, 3, 3)
    operands = (x, step, zero, weights, np.abs(floats(6)) / 99, zero, step * 9, zero, np.int32(range(6)))
    graph.check(
        graph.microsoft("QLinearConv", *operands, channels_last=1, group=2, pads=[1, 0, 1, 0]),
        graph.microsoft("NhwcMaxPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    )
