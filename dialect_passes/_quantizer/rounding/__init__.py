"""Codes and scales for a layer's weights.

`grids` chooses a scale for each group of weights. `feedback` lets the weights that are yet to be rounded make
up for the errors so far. That works as far as their inputs go together, which `correlations` tells.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from dialect_passes._quantizer.layers import Layer
from dialect_passes._quantizer.recipe import Scheme
from dialect_passes._quantizer.rounding.correlations import channel_moments, tap_moments
from dialect_passes._quantizer.rounding.feedback import Feedback, Rounder
from dialect_passes._quantizer.rounding.grids import INT4, INT8, SYMMETRIC_INT8, Coding, Grid
from dialect_passes._quantizer.rounding.reuse import reused
from dialect_passes._quantizer.storing import Rounded
from pipeline_ir.attributes.calibration import Moments
from pipeline_ir.blocks import BLOCK
from pipeline_ir.dtypes import Array

# Errors are fed back among at most so many taps or channels, which bounds the time and the memory.
_MOST_TAPS, _MOST_GUESSED, _MOST_OBSERVED = 1024, 1024, 1536
_ROWS_AT_A_TIME = 1024
_WINDOW_GROUP, _COARSEST_GROUP = 128, 256


def round_weights(
    layer: Layer, scheme: Scheme, moments: Moments | None = None, *, has_blocks: bool = False
) -> Rounded:
    """`moments` are those of the layer's input, if calibration has seen it.

    A sum of bytes is scaled once for each row, unless the input `has_blocks` with scales of their own.
    """
    coding = coding_of(layer, scheme, has_blocks=has_blocks)
    arrays = [layer.weights, *((moments.mean, moments.second) if moments else ())]
    return reused((layer.name, coding), arrays, partial(_round, layer, coding, moments))


def _round(layer: Layer, coding: Coding, moments: Moments | None) -> Rounded:
    (rows, depth), channels = layer.shape, layer.readers[0].channels
    codes = np.empty((rows, depth), np.int8)
    grids = Grid(*np.empty((2, -(-depth // coding.group), rows), np.float32))
    # A lookup reads each weight alone, so nothing can make up for its error.
    if any(reader.activation is None for reader in layer.readers) or depth // channels > _MOST_TAPS:
        _round_to_nearest(layer, coding, codes, grids)
    else:
        _round_with_feedback(layer, coding, moments, codes, grids)
    zeros = grids.zeros.T.copy() if coding.has_zeros else None
    return Rounded(codes, coding.bits, grids.scales.T.copy(), zeros, coding.group)


def coding_of(layer: Layer, scheme: Scheme, *, has_blocks: bool = False) -> Coding:
    """With a group that suits the layer. Kernels are fastest on whole words of one tap's channels."""
    depth, channels = layer.shape[1], layer.readers[0].channels
    if scheme == Scheme.INT8_COARSE:
        return replace(INT8, group=depth)
    coding = INT4 if scheme.weight_bits == 4 else INT8
    if scheme == Scheme.W8A8 and any(reader.activation is not None for reader in layer.readers):
        coding = SYMMETRIC_INT8
        if not has_blocks:
            return replace(coding, group=depth)
    elif coding == INT8 and channels < depth:
        # The taps of a window make up for each other so well that fewer scales do.
        return replace(SYMMETRIC_INT8, group=depth if channels % _WINDOW_GROUP else _WINDOW_GROUP)
    coarse = [size for size in range(BLOCK, _COARSEST_GROUP + 1, BLOCK) if channels % size == 0]
    if scheme != scheme.fine and coarse:
        return replace(coding, group=coarse[-1])
    sizes = [size for size in range(coding.group // 2, 2 * coding.group + 1, 4) if channels % size == 0]
    sizes.sort(key=lambda size: (-math.gcd(size, BLOCK), abs(size - coding.group)))
    return replace(coding, group=sizes[0] if sizes else depth if depth <= 2 * coding.group else coding.group)


def _round_to_nearest(layer: Layer, coding: Coding, codes: Array, grids: Grid) -> None:
    """Fills in `codes[row, depth]` and `grids[group, row]`."""
    matrix = layer.matrix()
    for rows in _chunks(len(matrix), _ROWS_AT_A_TIME):
        for number, group in enumerate(_chunks(matrix.shape[1], coding.group)):
            weights = np.ascontiguousarray(matrix[rows, group].T)
            grids.scales[number, rows], grids.zeros[number, rows] = scales, zeros = coding.fit(weights)
            codes[rows, group] = (coding.levels(weights / scales, zeros) + zeros).T


def _round_with_feedback(
    layer: Layer, coding: Coding, moments: Moments | None, codes: Array, grids: Grid
) -> None:
    """The same. A group that lies within one tap is fitted when its turn comes, and any other beforehand."""
    (count, depth), channels = layer.shape, layer.readers[0].channels
    is_fitted = channels % coding.group > 0 or coding.group == depth
    if is_fitted:
        _round_to_nearest(layer, coding, codes, grids)
    weights, codes = (array.reshape(count, -1, channels) for array in (layer.matrix(), codes))
    groups = np.arange(depth).reshape(-1, channels) // coding.group
    among_taps = Feedback.of(tap_moments(layer))
    spans = -(-channels // (_MOST_OBSERVED if moments else _MOST_GUESSED))
    unit = 1 if is_fitted else coding.group
    for span in _chunks(channels, -(-channels // unit // spans) * unit):
        second = channel_moments(layer, weights[..., span], span, moments)
        order = _largest_first(np.diagonal(second), groups[0, span])
        rounder = Rounder(coding, among_taps, Feedback.of(second[order][:, order]), is_fitted)
        for rows in _chunks(count, _ROWS_AT_A_TIME):
            ordered = weights[rows, :, span].transpose(1, 2, 0)[:, order]
            found = rounder.codes(ordered, grids.at(np.s_[:, rows]), groups[:, span][:, order])
            codes[rows, :, span] = found[:, np.argsort(order)].transpose(2, 0, 1)


def _chunks(count: int, length: int) -> list[slice]:
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def _largest_first(squares: Array, groups: Array) -> Array:
    """The channels with the largest inputs then have most others to make up for them. Groups stay whole."""
    peaks = np.zeros(groups.max() + 1)
    # In f32, so that the last bits of a sum decide nothing.
    np.maximum.at(peaks, groups, squares := squares.astype(np.float32))
    return np.lexsort((-squares, groups, -peaks[groups]))
