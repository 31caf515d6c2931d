"""The configuration that attention gets on a target, and how many parts its keys are split into."""

import math

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, power_of_two, round_up
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import stored_type
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.matrix import MatrixAttentionConfig, matrix_for
from pipeline_kernels._kernels.attention.registers import RegisterAttentionConfig
from pipeline_kernels._kernels.sizing import SHORT_TILE, SMALL_PROBLEM, even_share, lanes_for, may_be_few
from pipeline_kernels._targets import Target

# One workgroup gets through this many keys in the time that a second dispatch takes to start.
_FEW_KEYS = 256
# A part needs enough keys for one iteration of a workgroup, and for its sums to be small beside its values.
_PART_KEYS, _PART_KEYS_PER_ROW, _MAX_PARTS = 48, 8, 128
# With no more rows than this, the time goes to reading the keys and values.
_FEW_ROWS = 8
# How many elements of its subgroup's matrices an invocation can keep in registers with ease.
_HELD_QUERIES, _HELD_SUMS = 64, 32
# On a CPU, an invocation holds at most this many features of its queries.
_CPU_FEATURES = 128


def default_config(attention: Attention, target: Target) -> AttentionConfig:
    return _on_matrices(attention, target) or in_registers(attention, target)


def prefers_matrices(attention: Attention, target: Target) -> bool:
    """Whether to use cooperative matrices. A software driver only emulates them."""
    return attention.rows > _FEW_ROWS and not target.simd_lanes and matrix_for(target) is not None


def parts_for(attention: Attention, target: Target) -> int:
    """For attention that is not yet split. Memory is as busy as it gets with half the device at work."""
    if target.simd_lanes or attention.keys <= _FEW_KEYS:
        return 1
    wanted = round(target.parallelism / 2 / default_config(attention, target).invocations(attention, target))
    most = attention.keys // min(max(_PART_KEYS, _PART_KEYS_PER_ROW * attention.rows), _FEW_KEYS)
    return power_of_two(min(wanted, most, _MAX_PARTS))


def _on_matrices(attention: Attention, target: Target) -> AttentionConfig | None:
    """The tallest tile that has rows to take and leaves no core idle, or else the shortest."""
    if not attention.rounds_weights or (matrix := matrix_for(target)) is None:
        return None
    queries, sums = (
        matrix.rows * features // target.subgroup for features in (attention.depth, attention.width)
    )
    # The subgroups along the rows, and in all.
    tiles = ((4, 4 if sums <= _HELD_SUMS else 8), (2, 4), (1, 4))
    # Queries stay in registers if the tile is tall and they fit, or if workgroup memory is too small.
    for must_hold in (False, True):
        wanted = (
            MatrixAttentionConfig(
                workgroup=subgroups * target.subgroup,
                row_tiles=row_tiles,
                keys=32,
                holds_queries=must_hold or (row_tiles > 1 and queries <= _HELD_QUERIES),
            )
            for row_tiles, subgroups in tiles
        )
        if legal := [config for candidate in wanted if (config := candidate.legal(attention, target))]:
            used = (tile for tile in legal if tile.row_tiles * matrix.rows < 2 * attention.rows)
            busy = (
                tile for tile in used if tile.invocations(attention, target) >= target.cores * tile.workgroup
            )
            return next(busy, legal[-1])
    return None


def in_registers(attention: Attention, target: Target) -> RegisterAttentionConfig:
    if target.simd_lanes:
        return _on_cpu(attention, target)
    features, registers = max(attention.depth, attention.width), math.prod(target.tile)
    run = VECTOR_BYTES * 8 // max(8, bit_width(stored_type(attention.scores.right)))
    # Large teams load the most at once, and small ones shuffle the least.
    share = min(8, registers // attention.rows) if attention.rows <= _FEW_ROWS else registers // 4
    team = power_of_two(min(target.subgroup, features // max(run, min(share, 16))))
    held = round_up(-(-features // team), math.gcd(features, run))
    rows = even_share(attention.rows, max(1, min(registers // held, _FEW_ROWS)))
    keys = 4 if held <= 8 and rows * held <= 32 else 2
    teams = attention.groups * attention.parts * -(-attention.rows // rows)
    lanes = lanes_for(teams * team, min(target.workgroup // team, attention.positions // keys), target)
    config = RegisterAttentionConfig(
        rows=rows, team=team, lanes=lanes, keys=keys, run=run, workgroup=target.workgroup
    )
    return config.legal(attention, target)


def _on_cpu(attention: Attention, target: Target) -> RegisterAttentionConfig:
    simd = target.simd_lanes
    if attention.rows * 2 <= simd:
        return RegisterAttentionConfig(
            team=math.gcd(attention.depth, attention.width, target.subgroup), workgroup=simd
        )
    is_large = math.prod(attention.scores.sizes) >= SMALL_PROBLEM
    # Each key that is loaded serves several queries.
    rows = even_share(-(-attention.rows // simd), max(1, _CPU_FEATURES // attention.depth) if is_large else 1)
    if may_be_few(attention.extents[1].valid):
        rows = min(rows, max(1, SHORT_TILE // simd))
    return RegisterAttentionConfig(rows=rows, workgroup=simd, uniform_heads=True)
