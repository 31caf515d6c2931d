"""The order in which a linear's constant weights are stored."""

from __future__ import annotations

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, Layout, power_of_two
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import Contraction

# Weights are interleaved by this many columns whatever the tile, so that entry points can share them.
PANEL = 4
BATCH, COLUMN, DEPTH = range(3)
# A CPU prefetches poorly where each of its lanes reads a panel of fewer vectors than this.
_SHORT_PANEL = 192


def weight_layout(weights: ir.Value, fields: list[ir.Value], contraction: Contraction, lanes: int) -> Layout:
    """A tile's columns side by side, one vector of each at a time: then it reads memory straight through.

    The other fields keep pace with the widest, so a tile's scales are neighbours. A CPU's `lanes` share
    a panel where their own would be short.
    """
    shape, bits = shape_of(weights), bit_width(type_of(weights))
    if contraction.is_depthwise:
        return Layout.dense(shape, bits, (COLUMN, DEPTH, BATCH))
    vectors = max(shape_of(x)[DEPTH] * bit_width(type_of(x)) for x in fields) / (VECTOR_BYTES * 8)
    is_shared = lanes and vectors * PANEL < _SHORT_PANEL and shape[COLUMN] % (PANEL * lanes) == 0
    sizes = {
        COLUMN: PANEL * lanes if is_shared else PANEL,
        DEPTH: power_of_two(round(shape[DEPTH] / vectors)),
    }
    # A block that would be mostly padding is not worth its memory.
    blocks = {axis: size for axis, size in sizes.items() if -shape[axis] % size * 16 <= shape[axis]}
    layout = Layout.dense(shape, bits, tiles=list(blocks.items()))
    if not (contraction.is_int8 and bits < 8 and blocks.get(DEPTH, 0) * bits >= 32):
        return layout
    # Four neighbouring codes go to the four bytes of a word, where one mask makes them an operand.
    per_byte = 8 // bits
    word = 4 * per_byte
    inner = [(DEPTH, word, blocks[DEPTH] // word), (DEPTH, 1, 4), (DEPTH, 4, per_byte)]
    return Layout.nested(bits, [*(subaxis[:3] for subaxis in layout.subaxes[:-1]), *inner])
