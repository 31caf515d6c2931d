"""The order in which a linear's constant weights are stored."""

from __future__ import annotations

import math

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, Layout, power_of_two
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import Contraction, is_in_blocks
from pipeline_kernels._targets import Target

# Weights are interleaved by this many columns whatever the tile, so that entry points can share them.
PANEL = 4
BATCH, COLUMN, DEPTH = range(3)
# A CPU prefetches poorly where each of its lanes reads a panel of fewer vectors than this.
_SHORT_PANEL = 192


def weight_layout(
    weights: ir.Value, fields: list[ir.Value], contraction: Contraction, target: Target
) -> Layout:
    """For one of the `fields` of some weights, such as their codes or their scales, as `[batch, column, k]`.

    A *panel* of four columns is interleaved 16 bytes at a time, so a tile reads memory straight through:

        column 0, k 0..31 | column 1, k 0..31 | column 2, k 0..31 | column 3, k 0..31 | column 0, k 32..63

    Scales are interleaved in the same order as the weights, so one load gets a tile's scales. On a CPU,
    short columns form one wider panel for all its lanes.
    """
    shape, bits = shape_of(weights), bit_width(type_of(weights))
    if contraction.is_depthwise:
        return Layout.dense(shape, bits, (COLUMN, DEPTH, BATCH))
    lanes = target.simd_lanes if is_in_blocks(contraction.right) else 0
    is_packed = contraction.is_int8 and target.has_fast_dot
    vectors = max(shape_of(x)[DEPTH] * bit_width(type_of(x)) for x in fields) / (VECTOR_BYTES * 8)
    is_shared = lanes and vectors * PANEL < _SHORT_PANEL and shape[COLUMN] % (PANEL * lanes) == 0
    sizes = {
        COLUMN: PANEL * lanes if is_shared else PANEL,
        DEPTH: power_of_two(round(shape[DEPTH] / vectors)),
    }
    # A packed dot product needs a word of one column, so short or ragged columns take shorter runs.
    if is_packed and bits == 8 and shape[DEPTH] % 4 == 0 and _wastes(shape[DEPTH], sizes[DEPTH]):
        sizes[DEPTH] = math.gcd(shape[DEPTH], sizes[DEPTH])
    tiles = {axis: size for axis, size in sizes.items() if not _wastes(shape[axis], size)}
    layout = Layout.dense(shape, bits, tiles=list(tiles.items()))
    if not (contraction.is_int8 and bits < 8 and tiles.get(DEPTH, 0) * bits >= 32):
        return layout
    # Four neighbouring codes go to the four bytes of a word, where one mask makes them an operand.
    per_byte = 8 // bits
    word = 4 * per_byte
    inner = [(DEPTH, word, tiles[DEPTH] // word), (DEPTH, 1, 4), (DEPTH, 4, per_byte)]
    return Layout.nested(bits, [*(subaxis[:3] for subaxis in layout.subaxes[:-1]), *inner])


def _wastes(size: int, tile: int) -> bool:
    """Whether so much would be padding that a tile is not worth its memory."""
    return -size % tile * 16 > size
