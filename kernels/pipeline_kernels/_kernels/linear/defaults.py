"""The configuration that a linear gets on a target, where no tuning says otherwise."""

import itertools
import math
from dataclasses import replace

from pipeline_ir.sizes import Size, least
from pipeline_kernels._analysis.contraction import Contraction, is_in_blocks, steps_per_load
from pipeline_kernels._analysis.gathers import block_experts
from pipeline_kernels._kernels.linear.config import LinearConfig
from pipeline_kernels._kernels.linear.matrix import prefers_matrices, prefers_scaled_bytes
from pipeline_kernels._kernels.linear.matrix_defaults import on_matrices
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged import StagedConfig
from pipeline_kernels._kernels.linear.tiled_defaults import fills_device, needs_tall_tiles, tiled_config
from pipeline_kernels._kernels.linear.vector_defaults import vector_config
from pipeline_kernels._kernels.sizing import (
    FEW_BLOCKS,
    SHORT_PROMPT,
    SHORT_TILE,
    SMALL_PROBLEM,
    even_share,
    lanes_for,
    may_be_few,
)
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target


def default_config(linears: list[Linear], options: KernelOptions) -> LinearConfig:
    target, first = options.target, linears[0].contractions[0]
    if target.simd_lanes:
        # One iteration takes a whole load of weights.
        depth = max(8, min(16, steps_per_load(first.right)))
        # An iteration that takes a whole block loads each of its tables once.
        return _on_cpu(linears, target, 32 if is_in_blocks(first.right) else depth)
    packed = first.is_int8 and target.has_fast_dot
    if linears[0].sizes.rows <= target.vector_rows:
        return vector_config(linears, target, packed=packed)
    is_short = _has_short_calls(linears[0], target)
    if is_short and SHORT_PROMPT // 2 < linears[0].sizes.rows <= SHORT_PROMPT:
        # Most of the calls that this variant takes would leave a taller block half empty.
        linears = [replace(linear, row_limit=SHORT_PROMPT // 2) for linear in linears]
    if prefers_matrices(first, options) and (config := on_matrices(linears, options)):
        return config
    if (
        is_short
        and linears[0].sizes.rows <= FEW_BLOCKS * target.vector_rows
        and not fills_device(linears, target)
    ):
        # This splits the sums. A call runs only the blocks of rows that it has, and needs no further shader.
        return vector_config(linears, target, packed=packed)
    return tiled_config(linears, options)


def _has_short_calls(linear: Linear, target: Target) -> bool:
    """Whether a variant may be given far fewer rows than its most. Experts' blocks are made to fit one."""
    rows, is_sorted = linear.extents[1].valid, block_experts(linear.contractions[0].op.parent) is not None
    return isinstance(rows, Size) and least(rows) <= FEW_BLOCKS * target.vector_rows and not is_sorted


def is_faster_in_int8(contraction: Contraction, options: KernelOptions) -> bool:
    """Whether a float linear gains by rounding its input to int8. One of few rows waits for its weights."""
    if prefers_matrices(contraction, options):
        return prefers_scaled_bytes(options.target)
    return contraction.sizes.rows > options.target.vector_rows and options.target.has_fast_dot


def _on_cpu(linears: list[Linear], target: Target, depth: int) -> LinearConfig:
    """A load costs many instructions here, so tiles are large and all lanes read one staged input."""
    sizes, partners, simd = linears[0].sizes, len(linears[0].contractions), target.simd_lanes
    columns = [linear.sizes.columns for linear in linears]
    if sizes.rows == 1 or math.prod(sizes) < SMALL_PROBLEM or max(columns) < 2 * simd:
        high, wide = even_share(sizes.rows, 4), 4 // partners
        lanes = lanes_for(
            sizes.batch * -(-sizes.rows // high) * -(-sum(columns) // wide) * 4,
            sizes.depth // depth // 4,
            target,
        )
        is_wide = max(columns) * lanes >= wide * simd
        return RegistersConfig(
            rows=high,
            columns=wide,
            depth=depth if high == 1 else 4,
            lanes=lanes,
            workgroup=simd,
            uniform_rows=is_wide,
        )
    tallest, wide = target.tile[0], max(1, target.tile[1] // partners)
    if may_be_few(linears[0].extents[1].valid) and not needs_tall_tiles(linears[0].contractions[0]):
        tallest = min(tallest, SHORT_TILE)

    def instructions(shape: tuple[int, int]) -> float:
        """For each step of the sum: the products, the loads of weights, and the staging."""
        high, workgroup = shape
        blocks = (
            sizes.batch * -(-sizes.rows // high) * sum(-(-count // (wide * workgroup)) for count in columns)
        )
        # The last block may leave the other cores idle.
        return (blocks + 1) * ((3 * high + 10) * wide * partners * workgroup / simd + 12 * high)

    high, workgroup = min(
        itertools.product(range(1, tallest + 1), [simd << n for n in range(5)]), key=instructions
    )
    # Each block's sums have to become floats in any case.
    in_blocks = linears[0].contractions[0].factors.input_scale is not None
    return StagedConfig(
        rows=high, columns=wide, depth=8, workgroup=workgroup, stage=32, float_products=in_blocks
    )
