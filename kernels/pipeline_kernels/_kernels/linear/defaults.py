"""The configuration that a linear gets on a target, where no tuning says otherwise."""

from dataclasses import replace

from pipeline_ir.sizes import Size, least
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import block_experts
from pipeline_kernels._kernels.linear.config import LinearConfig
from pipeline_kernels._kernels.linear.cpu_defaults import cpu_config
from pipeline_kernels._kernels.linear.matrix import prefers_matrices, prefers_scaled_bytes
from pipeline_kernels._kernels.linear.matrix_defaults import on_matrices
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.tiled_defaults import fills_device, tiled_config
from pipeline_kernels._kernels.linear.vector_defaults import vector_config
from pipeline_kernels._kernels.sizing import (
    FEW_BLOCKS,
    SHORT_PROMPT,
)
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target


def default_config(linears: list[Linear], options: KernelOptions) -> LinearConfig:
    target, first = options.target, linears[0].contractions[0]
    if target.simd_lanes:
        return cpu_config(linears, target)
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
