"""Ops that only move elements. On a constant they fold, so weights keep their own type."""

from pipeline._tensor_ops.movement.concats import concat, stack
from pipeline._tensor_ops.movement.pads import dilated, pad
from pipeline._tensor_ops.movement.reshapes import (
    along,
    broadcast,
    move_axis,
    repeat,
    replace_axis,
    reshape,
    tile,
    transpose,
)
from pipeline._tensor_ops.movement.slices import (
    Stride,
    flip,
    narrowed,
    selected,
    sliced,
    split,
    start_of,
    strided,
)

__all__ = [
    "Stride",
    "along",
    "broadcast",
    "concat",
    "dilated",
    "flip",
    "move_axis",
    "narrowed",
    "pad",
    "repeat",
    "replace_axis",
    "reshape",
    "selected",
    "sliced",
    "split",
    "stack",
    "start_of",
    "strided",
    "tile",
    "transpose",
]
