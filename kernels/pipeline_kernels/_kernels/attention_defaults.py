"""The configuration that attention gets on a target, and how many parts its keys are split into."""

import math

from pipeline_ir.dtypes import bit_width
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import stored_type
from pipeline_kernels._analysis.layout import VECTOR_BYTES, power_of_two, round_up
from pipeline_kernels._kernels.attention import AttentionConfig
from pipeline_kernels._kernels.defaults import _SMALL_PROBLEM, _even_share, _lanes
from pipeline_kernels._options import Options
from pipeline_kernels._targets import Target

# So many keys take one workgroup no longer than a second dispatch takes to start.
_FEW_KEYS = 256
# A part has keys enough for a turn of a workgroup, and for its sums to be small beside its values.
_PART_KEYS, _PART_KEYS_PER_ROW, _MAX_PARTS = 48, 8, 128
# With no more rows than this, the time goes to reading the keys and values.
_FEW_ROWS = 8
# The most states that meet in workgroup memory.
_MAX_SUBGROUPS = 32
# On a CPU, an invocation holds at most this many features of its queries.
_CPU_FEATURES = 128


def for_attention(attention: Attention, options: Options) -> AttentionConfig:
    target = options.target
    return _on_cpu(attention, target) if target.simd_lanes else _in_registers(attention, target)


def parts_for(attention: Attention, options: Options) -> int:
    """For attention that is not yet split. Memory is as busy as it gets with half the device at work."""
    if options.target.simd_lanes or attention.keys <= _FEW_KEYS:
        return 1
    wanted = options.target.parallelism // (2 * for_attention(attention, options).invocations(attention))
    most = attention.keys // max(_PART_KEYS, _PART_KEYS_PER_ROW * attention.rows)
    return power_of_two(min(wanted, most, _MAX_PARTS))


def _in_registers(attention: Attention, target: Target) -> AttentionConfig:
    features, registers = max(attention.depth, attention.width), math.prod(target.tile)
    run = VECTOR_BYTES * 8 // max(8, bit_width(stored_type(attention.scores.right)))
    # Large teams load the most at once, and small ones shuffle the least.
    share = min(8, registers // attention.rows) if attention.rows <= _FEW_ROWS else registers // 4
    team = power_of_two(min(target.subgroup, features // max(run, min(share, 16))))
    held = round_up(-(-features // team), math.gcd(features, run))
    rows = _even_share(attention.rows, max(1, min(registers // held, _FEW_ROWS)))
    keys = 4 if held <= 8 and rows * held <= 32 else 2
    teams = attention.groups * attention.parts * -(-attention.rows // rows)
    subgroups = min(_MAX_SUBGROUPS, target.max_shared_memory // (4 * rows * (attention.width + 2)))
    most = min(target.workgroup, subgroups * target.subgroup) // team
    lanes = _lanes(teams * team, min(most, attention.positions // keys), target)
    workgroup = lanes * team if lanes * team > target.subgroup else target.workgroup
    return AttentionConfig(rows=rows, team=team, lanes=lanes, keys=keys, run=run, workgroup=workgroup)


def _on_cpu(attention: Attention, target: Target) -> AttentionConfig:
    simd = target.simd_lanes
    if attention.rows * 2 <= simd:
        return AttentionConfig(
            team=math.gcd(attention.depth, attention.width, target.subgroup), workgroup=simd
        )
    is_large = math.prod(attention.scores.sizes) >= _SMALL_PROBLEM
    # Each key that is loaded serves several queries.
    rows = _even_share(
        -(-attention.rows // simd), max(1, _CPU_FEATURES // attention.depth) if is_large else 1
    )
    return AttentionConfig(rows=rows, workgroup=simd, uniform_heads=True)
