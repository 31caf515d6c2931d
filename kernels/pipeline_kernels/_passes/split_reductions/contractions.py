"""Splits the sum of a contraction that has few results: split-K."""

import math
from collections import defaultdict
from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import KEPT
from pipeline_ir.editing import replacing
from pipeline_ir.reductions import reduce_axis
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import Contraction, ContractionSizes
from pipeline_kernels._analysis.index import unflatten, variables
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._passes.split_reductions.rows import ALIGNMENT, LEAST_PARTS, part_size, parts_to_bind
from pipeline_kernels._targets import Target

# With shorter parts, the second dispatch costs more than the split saves.
_LEAST_STEPS = 256
# How many invocations share a column of a thin linear, and else how many results each computes.
_COLUMN_LANES, _TILE = 64, 8


def split_contractions(ops: Sequence[ir.Operation], target: Target) -> None:
    """Those that share an input would share a dispatch, and are split alike."""
    linears: dict[ir.Value, list[Contraction]] = defaultdict(list)
    for op in ops:
        if not KEPT.is_on(op) and (contraction := Contraction.of(op)):
            linears[contraction.left].append(contraction)
    for sharing in linears.values():
        sizes = sharing[0].sizes._replace(columns=sum(linear.sizes.columns for linear in sharing))
        steps, parts = sizes.groups * sizes.depth, _wanted_parts(sizes, target)
        # Cutting a result this small, such as a Gram matrix, would copy its operands again and again.
        if steps >= sizes.rows * sizes.columns:
            parts = max(parts, parts_to_bind(min(sizes.rows, sizes.columns) * steps, target))
        cut = _best_cut(sizes, parts, any(x.scale is not None for x in sharing))
        if math.prod(cut) >= LEAST_PARTS and not any(linear.is_depthwise for linear in sharing):
            for contraction in sharing:
                _split_contraction(contraction, *cut)


def _wanted_parts(sizes: ContractionSizes, target: Target) -> int:
    if target.simd_lanes:
        return 1
    steps, columns = sizes.groups * sizes.depth, sizes.batch * sizes.columns
    if sizes.rows <= target.vector_rows:
        invocations, steps = columns * _COLUMN_LANES, steps // _COLUMN_LANES
    else:
        invocations = -(-columns * sizes.rows // _TILE)
    return min(target.parallelism // invocations, steps // _LEAST_STEPS)


def _best_cut(sizes: ContractionSizes, most: int, is_scaled: bool) -> tuple[int, int]:
    """Into how many parts to cut the groups, and each group. Padding is the last resort: it slows loads."""
    loads = 1 if is_scaled or sizes.depth % ALIGNMENT else sizes.depth // ALIGNMENT
    cuts = ((x, y) for x in _divisors(sizes.groups, most) for y in _divisors(loads, most // x))
    even = max(cuts, key=math.prod, default=(1, 1))
    if math.prod(even) * 4 > most:
        return even
    return (most, 1) if is_scaled or sizes.groups >= most else (1, most)


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, most) + 1) if number % divisor == 0]


def _split_contraction(contraction: Contraction, across: int, within: int) -> None:
    (batches, rows, columns, groups, depth), parts = contraction.sizes, across * within
    groups = -(-groups // across)
    depth = part_size(depth, within) if within > 1 else depth

    def in_parts(operand: ir.Value) -> ir.Value:
        _, lines, *inner = shape_of(operand)
        whole = tensors.pad_to(
            operand, (batches, lines, groups * across, depth * within)[: 2 + len(inner)], 0
        )
        shape = (batches * parts, lines, groups, depth)[: 2 + len(inner)]
        b, line, *steps = space = variables("part", shape)
        batch, *starts = unflatten(b, (batches, across, within))
        at = (start * size + step for start, size, step in zip(starts, shape[2:], steps, strict=False))
        return materialize([Term(whole, (batch, line, *at), is_pinned=True)], space, shape, type_of(operand))

    with replacing(contraction.op) as replace:
        sums = contraction.rebuilt(in_parts, in_parts).result
        combiner = "arith.addf" if type_of(sums) == "f32" else "arith.addi"
        replace(reduce_axis(tensors.reshape(sums, (batches, parts, rows, columns)), 1, combiner))
