"""The weights with which PyTorch resizes one axis."""

from typing import Any

import numpy as np

from pipeline_ir.dtypes import Array

_MOST_FRACTION_BITS = 22


def resize_filter(
    op: str, size: int, count: int, scale: float | None, align_corners: bool, real: Any
) -> tuple[Array, Array]:
    """For each of `count` outputs, the positions that it reads and their weights, computed in `real`."""
    if align_corners:
        step = real(size - 1) / real(count - 1) if count > 1 else real(0)
    else:
        step = real(1 / scale) if scale else real(size) / real(count)
    radius, outputs = 2 if "cubic" in op else 1, np.arange(count, dtype=real)[:, None]
    if op.endswith("_aa"):
        stretch, centres = max(step, real(1)), step * (outputs + 0.5)
        first = np.maximum((centres - radius * stretch + 0.5).astype(np.int64), 0)
        end = np.minimum((centres + radius * stretch + 0.5).astype(np.int64), size)
        taps = first + np.arange((end - first).max(initial=1))
        weights = _kernel(radius, (taps - centres + 0.5) / stretch, -0.5) * (taps < end)
        totals = weights.sum(1, keepdims=True)
        return np.minimum(taps, size - 1), weights / np.where(totals == 0, 1, totals)
    centres = step * outputs if align_corners else step * (outputs + 0.5) - 0.5
    centres = centres if radius == 2 else np.maximum(centres, 0)
    below = np.minimum(np.floor(centres).astype(np.int64), size - 1)
    offsets = np.arange(1 - radius, radius + 1)
    weights = _kernel(radius, offsets - np.clip(centres - below, 0, 1), -0.75)
    # What falls past an edge is added to the weight of the edge's own pixel.
    first = np.maximum(below + offsets[0], 0)
    merged = np.zeros_like(weights)
    np.add.at(merged, (np.arange(count)[:, None], np.clip(below + offsets, 0, size - 1) - first), weights)
    return np.minimum(first + np.arange(2 * radius), size - 1), merged


def _kernel(radius: int, distance: Array, a: float) -> Array:
    d = np.abs(distance)
    if radius == 1:
        return np.maximum(1 - d, 0)
    return np.select(
        [d < 1, d < 2], [((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a]
    )


def fixed_point(weights: Array) -> tuple[Array, int]:
    """The weights with as many bits of fraction as fit in 16, and that number."""
    overflowing = (
        bits for bits in range(_MOST_FRACTION_BITS) if 0.5 + weights.max() * (2 << bits) >= 1 << 15
    )
    bits = next(overflowing, _MOST_FRACTION_BITS)
    return np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)), bits
