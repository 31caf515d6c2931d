"""QUANTIZE and DEQUANTIZE."""

import re

import ml_dtypes
import numpy as np
import pytest

from litert_import.graphs import Graph, Quant, codes, floats, loaded, lowered, options
from support.marks import repeats


@pytest.mark.parametrize("device", repeats(["reference", "vulkan"], quick=["vulkan"]))
def test_ties_go_away_from_zero(driver, device):
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32([[0.5], [0.1], [0.037]])
    near = np.stack([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    g = Graph()
    x, per_row = g.input(near), Quant([0.5, 0.1, 0.037], [0, 7, 3], axis=1)
    schemes = [(np.int8, Quant(0.5, -3)), (np.uint8, Quant(0.1, 128)), (np.int16, Quant(0.037))]
    quantized = [g.QUANTIZE(x, dtype=dtype, quant=quant) for dtype, quant in schemes]
    quantized.append(g.QUANTIZE(x, dtype=np.int8, quant=per_row, shape=near.shape))
    # The rewrites quantize a pad's value, and move a quantize over the pad.
    padded = g.PADV2(x, np.int32([[0, 0], [0, 0], [1, 1]]), np.float32(1.25))
    moved = g.QUANTIZE(padded, dtype=np.int8, quant=Quant(0.5))
    restored = [g.DEQUANTIZE(y, dtype=np.float32) for y in quantized]
    g.check(*quantized, moved, *restored, device=device, tolerance=0)


def test_requantizing_between_all_types(driver):
    g, results = Graph(), []
    narrow = (np.int8, np.uint8, np.int16)
    targets = {
        np.int8: narrow,
        np.uint8: narrow,
        np.int16: (np.int8, np.int16, np.int32),
        np.int32: [np.int8],
    }
    for source, dtypes in targets.items():
        values = codes(np.int16 if source == np.int32 else source, 2048).astype(source)
        x = g.input(values, Quant(0.1, 0 if source == np.int16 else 5))
        for dtype in dtypes:
            zero = 0 if dtype == np.int16 else 9
            results += [g.QUANTIZE(x, dtype=dtype, quant=Quant(scale, zero)) for scale in (0.1, 0.037, 12.8)]
    g.check(*results)


@pytest.mark.parametrize("dtype", repeats([np.int8, ml_dtypes.int4, ml_dtypes.int2], quick=[ml_dtypes.int4]))
def test_dequantizing_constants(driver, dtype):
    g, scales = Graph(), np.abs(floats(6)) + 0.1
    quants = Quant(0.3, 1), Quant(scales, axis=1), Quant(scales, [0, 1, -1, 0, 1, 1], axis=1)
    x = g.input(floats(4, 6))
    weights = [g.DEQUANTIZE(g.constant(codes(dtype, 4, 6), quant), dtype=np.float32) for quant in quants]
    g.check(*(g.MUL(x, y, options("Mul")) for y in weights), tolerance=0)


def test_dequantizing_blocks(driver):
    """LiteRT's own kernel ignores their scales."""
    g, weights, scales = Graph(), codes(ml_dtypes.int4, 3, 64), floats(3, 2).astype(np.float16)
    x = g.input(values := floats(3, 64))
    y = g.MUL(x, g.DEQUANTIZE(g.constant(weights, Quant(scales, block=32)), dtype=np.float32), options("Mul"))
    expected = values * (weights.astype(np.float32) * scales.repeat(32, 1))
    np.testing.assert_array_equal(loaded(g.model(y))(values), expected)


@pytest.mark.parametrize(
    ("dtype", "quant", "kernel"),
    [
        (np.int8, Quant(0.01, 3), "linear_w8"),
        (ml_dtypes.int4, Quant(np.linspace(1, 2, 64)), "linear_w4"),
        (ml_dtypes.int4, Quant(np.linspace(1, 2, 64 * 32).reshape(64, 32), block=32), "linear_w4"),
    ],
)
def test_dequantized_weights_stay_packed(dtype, quant, kernel):
    g = Graph()
    weights = g.DEQUANTIZE(g.constant(codes(dtype, 64, 1024), quant), dtype=np.float32)
    y = g.FULLY_CONNECTED(g.input(floats(2, 1024)), weights, None, options("FullyConnected"))
    text = str(lowered(g.model(y), "dispatches", target="amd"))
    assert re.findall(r'pipeline.kernel = "(\w+)"', text) == [kernel]
