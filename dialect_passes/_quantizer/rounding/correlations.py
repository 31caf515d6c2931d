"""The second moments of a layer's inputs: as calibration saw them, or as the weights suggest.

Training adds multiples of the inputs to each row. So the channels whose weights go together are those whose
inputs do, and `W^T W` is a blurred picture of `E[x x^T]`. Weights that show no more than chance suggest
nothing, and are rounded to the nearest.
"""

import functools

import numpy as np

from dialect_passes._quantizer.layers import Layer
from pipeline_ir.attributes.calibration import Moments
from pipeline_ir.dtypes import Array
from pipeline_ir.values import shape_of

# What `W^T W` and a mean that all channels share, as after a ReLU, count for beside independent inputs.
_LEARNED, _SHARED_MEAN = 0.5, 0.1
# The correlation of neighbouring pixels or frames.
_NEIGHBOURS = 0.7
# What that guess counts for beside calibration: at least, and more with few vectors for each channel.
_LEAST_DOUBT, _DOUBT = 0.01, 0.1


def channel_moments(layer: Layer, weights: Array, span: slice, seen: Moments | None) -> Array:
    """Among a span of channels, with their `weights[row, tap, channel]`. Up to a factor."""
    reader, width = layer.readers[0], weights.shape[2]
    second = np.eye(width)
    # The groups of a convolution have different inputs.
    if reader.batches == 1:
        learned, evidence = _gram(weights.reshape(-1, width))
        second += evidence * (_LEARNED * learned + _SHARED_MEAN)
    if seen is None or len(seen.mean) != reader.channels:
        return second
    blocks, places = np.divmod(np.arange(span.start, span.stop), seen.second.shape[1])
    measured = seen.second[blocks, places][:, places].astype(np.float64) * (blocks[:, None] == blocks)
    if not np.isfinite(measured).all() or not np.trace(measured) > 0:
        return second
    doubt = min(_LEAST_DOUBT + _DOUBT * width / seen.count, 1)
    return _normalized(measured) + doubt * _normalized(second)


def tap_moments(layer: Layer) -> Array:
    """Among the taps of a convolution's window. Calibration does not measure these."""
    reader = layer.readers[0]
    window = [shape_of(reader.value)[axis] for axis in reader.depth_axes[: len(reader.tap_loops)]]
    if not window:
        return np.eye(1)
    by_tap = layer.matrix().reshape(layer.shape[0], -1, reader.channels).swapaxes(1, 2)
    _, evidence = _gram(by_tap.reshape(-1, by_tap.shape[2]))
    distances = (np.abs(np.subtract.outer(range(size), range(size))) for size in window)
    by_axis: list[Array] = [(_NEIGHBOURS * evidence) ** distance for distance in distances]
    return functools.reduce(np.kron, by_axis)


def _gram(rows: Array) -> tuple[Array, float]:
    """`W^T W`, and the share of what is off its diagonal that chance does not explain."""
    rows = rows.astype(np.float64)
    gram, squares, width = rows.T @ rows, rows * rows, rows.shape[1]
    found = np.vdot(gram, gram) - np.sum(np.diagonal(gram) ** 2)
    # What independent weights of these sizes would give, and three of its standard deviations.
    by_chance = (np.sum(squares.sum(1) ** 2) - np.vdot(squares, squares)) * (1 + 6 / width)
    if width == 1 or found <= max(by_chance, 1e-9 * np.vdot(gram, gram)):
        return np.zeros_like(gram), 0
    return _normalized(gram), float(1 - by_chance / found)


def _normalized(second: Array) -> Array:
    return second / np.diagonal(second).mean()
