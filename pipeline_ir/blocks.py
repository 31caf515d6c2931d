"""Rounds activations to int8 in *blocks*, each with a scale of its own in f32, so that nothing can overflow.

scale = max(abs(block)) / 127        code = round(x / scale)
"""

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.sizes.dynamic import sizes_of

BLOCK = 32
# No block counts as smaller, so its scale is a normal number, and has a reciprocal.
LEAST_SIZE = 2.0**-119
_LARGEST_CODE = 127


def quantize_blocks(blocks: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The codes, and a scale for each run along the last axis. A NaN or an infinity ends up in its scale."""

    def larger(x: ir.Value, most: ir.Value) -> ir.Value:
        # Sizes order as their bits do, with NaN above all.
        bits = build.create("arith.bitcast", most.type, [build.apply("math.absf", build.convert(x, "f32"))])
        return build.apply("arith.maxsi", most, bits)

    def scale_of(bits: ir.Value) -> ir.Value:
        size = build.create("arith.bitcast", build.as_type("f32"), [bits])
        return build.apply("arith.mulf", size, build.scalar(1 / _LARGEST_CODE, "f32"))

    def code(x: ir.Value, scale: ir.Value, _: ir.Value) -> ir.Value:
        inverse = build.apply("arith.divf", build.scalar(1, "f32"), scale)
        ratio = build.apply("arith.mulf", build.convert(x, "f32"), inverse)
        return build.convert(build.apply("math.roundeven", ratio), "i8")

    shape, loops = sizes_of(blocks), range(blocks.type.rank)
    start = build.fill(shape[:-1], build.scalar(int(np.float32(LEAST_SIZE).view(np.int32)), "i32"))
    iterators = [*["parallel"] * len(loops[1:]), "reduction"]
    (sizes,) = build.generic([blocks], [start], [loops, loops[:-1]], larger, iterators)
    scales = build.elementwise([sizes], "f32", scale_of)
    (codes,) = build.generic([blocks, scales], [build.empty(shape, "i8")], [loops, loops[:-1], loops], code)
    return codes, scales
