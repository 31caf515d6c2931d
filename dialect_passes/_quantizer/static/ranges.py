"""From what calibration has seen to the scales and the zero point of int8 codes."""

from dataclasses import dataclass, replace

import numpy as np

from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.attributes.calibration import Statistics
from pipeline_ir.dtypes import Array

_LEAST_CODE, _STEPS = -128, 255
# Clipping moves all its elements the same way, and new inputs reach further, so its error counts more.
_CLIPPING_WEIGHT = 4
# A scale for each channel must leave at most this share of the squared error of a single scale.
_WORTH_CHANNELS = 0.7
# Magnitudes past a gap of this ratio are no data, provided that this share of the elements lies below it.
_MASK_GAP, _LEAST_DATA = 256, 0.05
# The bulk of a tensor is this share of its elements, and rounding may cost it this relative error.
_BULK, _MOST_NOISE = 0.95, 0.25


@dataclass(frozen=True)
class Seen:
    """The statistics of a group of tensors, with a number for each of its channels."""

    least: Array
    most: Array
    # The root mean square, and the number of independent observations. Both are infinite if unknown.
    size: Array
    count: Array
    # Of all channels together. It may be empty.
    centres: Array
    counts: Array


@dataclass(frozen=True)
class Range:
    """`(code - zero) * scales`, with one scale or one for each channel."""

    scales: Array
    zero: int


def obstacle(seen: Statistics) -> Declined | None:
    """Why no range can be taken from a tensor's statistics."""
    if not (seen.least.any() or seen.most.any()):
        return Declined("calibration saw only zeros in it")
    if seen.nonfinite or _has_mask(seen):
        return Declined("it holds infinities, or numbers that serve as such")
    return None


def choose_range(seen: Seen, importance: Array, strength: float) -> Range | Declined:
    """`importance` is how much each channel's error counts, as a factor on that error.

    With scales for each channel, a layer's weights take over the differences. `strength`, from 0 to 1, is
    how far to go: weights of few bits have little room for them.
    """
    low, high = _clip(seen, 1)
    chosen = tight = _fitted(np.array([low]), np.array([high]), np.ones(1))
    if len(seen.least) > 1:
        gain = _noise(_by_channel(seen, importance, -np.inf, np.inf), importance) / _noise(chosen, importance)
        bounds = _clip(seen, min(gain, 1))
        varied = _by_channel(seen, importance, *bounds)
        if _noise(varied, importance) < _WORTH_CHANNELS * _noise(chosen, importance):
            largest = varied.scales.max()
            chosen = Range(largest * (varied.scales / largest) ** strength, varied.zero)
            # Room for want of samples is no sign of outliers.
            tight = _by_channel(replace(seen, count=seen.count * np.inf), importance, *bounds)
    if len(seen.centres) and np.median(tight.scales) / np.sqrt(12) > _MOST_NOISE * _bulk(seen):
        return Declined("a range that holds its outliers would round the rest away")
    return chosen


def _clip(seen: Seen, share: float) -> tuple[float, float]:
    """The bounds with the least squared error, where rounding causes `share` of a single scale's."""
    bounds = [min(float(seen.least.min()), 0), max(float(seen.most.max()), 0)]
    if not len(seen.centres):
        return bounds[0], bounds[1]
    lows, highs = np.multiply.outer(bounds, 2 ** -np.linspace(0, 4, 65))
    centres = np.clip(seen.centres, bounds[0], bounds[1])
    below = np.square(np.minimum(centres - lows[:, None], 0)) @ seen.counts
    above = np.square(np.maximum(centres - highs[:, None], 0)) @ seen.counts
    rounding = np.square((highs - lows[:, None]) / _STEPS) / 12 * seen.counts[seen.centres != 0].sum()
    errors = share * rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def _by_channel(seen: Seen, importance: Array, low: float, high: float) -> Range:
    """Outlying channels get the scales that they need. All others get those that cost the result alike.

    That at most doubles the squared error, and leaves room for a channel that the samples hardly reached.
    """
    least, most = np.minimum(seen.least, 0), np.maximum(seen.most, 0)
    room = _room(seen, most - least)
    low, high = max(low, least.min()), min(high, most.max())
    needed = _fitted(np.maximum(least * room, low), np.minimum(most * room, high), importance)
    even = np.sqrt(_noise(needed, importance)) / importance
    return Range(np.clip(even, needed.scales, needed.scales.max()), needed.zero)


def _room(seen: Seen, widths: Array) -> Array:
    """New inputs pass a channel's bounds, the more so the fewer were seen and the longer its tail is.

    The numbers are fitted to the errors of convolutional networks and transformers on held-out samples.
    """
    tail = np.log2(np.clip(widths / np.maximum(8 * seen.size, 1e-30), 1, 8))
    elements = seen.counts.sum() / len(widths) or np.inf
    return 1.15 + tail / 4 + 6 / np.sqrt(elements) + (1 + 6 * tail) / np.sqrt(seen.count)


def _fitted(least: Array, most: Array, importance: Array) -> Range:
    """The least scales that hold these bounds around one zero point. So zero is always exact."""
    below = round(_STEPS * float(-least @ importance / ((most - least) @ importance)))
    below = min(max(below, int(least.any())), _STEPS - int(most.any()))
    scales = np.maximum(-least / max(below, 1), most / max(_STEPS - below, 1))
    return Range(scales, _LEAST_CODE + below)


def _noise(chosen: Range, importance: Array) -> float:
    return float(np.mean(np.square(chosen.scales * importance)))


def _magnitudes(centres: Array, counts: Array) -> tuple[Array, Array]:
    """Ascending and without zero, and the share of the elements up to each."""
    order = np.argsort(np.abs(centres), kind="stable")
    order = order[centres[order] != 0]
    return np.abs(centres[order]).astype(np.float64), np.cumsum(counts[order]) / counts[order].sum()


def _bulk(seen: Seen) -> float:
    """The root mean square without the outliers."""
    sizes, shares = _magnitudes(seen.centres, seen.counts)
    return float(np.sqrt(np.square(sizes) @ np.diff(np.minimum(shares, _BULK), prepend=0) / _BULK))


def _has_mask(seen: Statistics) -> bool:
    """A mask reaches most channels. A few large ones are served by scales of their own."""
    if seen.centres is None or seen.counts is None:
        return False
    sizes, shares = _magnitudes(seen.centres, seen.counts)
    reach = np.minimum(sizes[1:], np.median(np.maximum(-seen.least, seen.most)))
    return bool(((reach > _MASK_GAP * sizes[:-1]) & (shares[:-1] >= _LEAST_DATA)).any())
