"""The configuration that attention gets on a target, and how many parts its keys are split into."""

import math
from dataclasses import replace

from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.matrix import MatrixAttentionConfig, matrix_for
from pipeline_kernels._kernels.attention.registers import RegisterAttentionConfig
from pipeline_kernels._kernels.attention.staged import TILE_ROWS, StagedAttentionConfig
from pipeline_kernels._kernels.sizing import SHORT_TILE, SMALL_PROBLEM, even_share, lanes_for, may_be_few
from pipeline_kernels._targets import Target

# One workgroup gets through this many keys in the time that a second dispatch takes to start.
_FEW_KEYS = 256
# A part needs enough keys for one iteration of a workgroup, and for its sums to be small beside its values.
_PART_KEYS, _PART_KEYS_PER_ROW, _MAX_PARTS = 48, 8, 128
# With no more rows than this, the time goes to reading the keys and values.
_FEW_ROWS = 8
# On matrices: the largest workgroup that leaves an invocation all its registers, and the shortest block.
_MATRIX_WORKGROUP, _MATRIX_KEYS = 256, 32
# A member of a team with fewer features than this would spend its time on shuffles.
_LEAST_SHARE = 8
# The staged kernel's most invocations, and the keys and features of each. Larger tiles would need more
# workgroup memory for each invocation, which is what limits how many run at once.
_STAGED_WORKGROUP, _STAGED_KEYS, _STAGED_FEATURES = 128, 2, 4
# With no more rows than this, a device is filled by splitting the keys, so that each is read once.
_MANY_ROWS = 32
# On a CPU, an invocation holds at most this many features of its queries.
_CPU_FEATURES = 128


def default_config(attention: Attention, target: Target) -> AttentionConfig:
    """Teams in registers load whole lines of keys. That suits a few rows, if each load serves enough."""
    if config := _on_matrices(attention, target):
        return config
    if target.simd_lanes:
        return _on_cpu(attention, target)
    teams = in_registers(attention, target)
    shares_loads = attention.rows <= _FEW_ROWS and teams.rows >= even_share(attention.rows, TILE_ROWS)
    if shares_loads and teams.fits(attention, target):
        return teams
    return on_tiles(attention, target) or teams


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

    def leanest(row_tiles: int) -> MatrixAttentionConfig | None:
        """The first within the registers. More subgroups share out the sums, and queries can be in memory."""
        wanted = (
            MatrixAttentionConfig(workgroup=size, row_tiles=row_tiles, keys=keys, holds_queries=holds)
            for holds in (row_tiles > 1, row_tiles == 1)
            for size in (4 * target.subgroup, 8 * target.subgroup, _MATRIX_WORKGROUP)
            for keys in (
                max(_MATRIX_KEYS, size // target.subgroup // row_tiles * matrix.columns),
                _MATRIX_KEYS,
            )
        )
        plans = {x: x.plan(attention, target) for config in wanted if (x := config.legal(attention, target))}
        # RDNA3 holds each operand twice.
        fitting = (
            x for x, plan in plans.items() if plan.registers + plan.query_registers <= target.max_registers
        )
        return min(fitting, key=lambda x: max(plans[x].registers, target.registers), default=None)

    if not (legal := list(filter(None, map(leanest, (4, 2, 1))))):
        return None
    used = (tile for tile in legal if tile.row_tiles * matrix.rows < 2 * attention.rows)
    busy = (tile for tile in used if tile.invocations(attention, target) >= target.cores * tile.workgroup)
    return next(busy, legal[-1])


def in_registers(attention: Attention, target: Target) -> RegisterAttentionConfig:
    """On a GPU. A member loads 16 bytes of a key, and has as many rows, and then keys, as fit."""
    features, run = max(attention.depth, attention.width), VECTOR_BYTES * 8 // attention.key_bits
    team = power_of_two(min(target.subgroup, features // max(run, _LEAST_SHARE)))
    tiles = [
        RegisterAttentionConfig(rows=even_share(attention.rows, rows), keys=keys, team=team, run=run)
        for rows in range(TILE_ROWS, 0, -1)
        for keys in (4, 2)
    ]
    tile = next((tile for tile in tiles if tile.fits(attention, target)), tiles[-1])
    teams = attention.groups * attention.parts * -(-attention.rows // tile.rows)
    lanes = lanes_for(teams * team, min(target.workgroup // team, attention.positions // tile.keys), target)
    return replace(tile, lanes=lanes, workgroup=target.workgroup).legal(attention, target)


def on_tiles(attention: Attention, target: Target) -> StagedAttentionConfig | None:
    """The tallest workgroup that fits and leaves no core idle."""
    rows = even_share(attention.rows, TILE_ROWS)
    across = power_of_two(2 * -(-attention.width // _STAGED_FEATURES) - 1)
    tallest = power_of_two(min(_STAGED_WORKGROUP // across, 2 * -(-attention.rows // rows) - 1))

    def with_teams(row_tiles: int) -> StagedAttentionConfig | None:
        team = max(across, _STAGED_WORKGROUP // 2 // row_tiles)
        return StagedAttentionConfig(
            workgroup=team * row_tiles,
            rows=rows,
            row_tiles=row_tiles,
            keys=min(team * min(_STAGED_KEYS, row_tiles), attention.positions),
            lanes=team // across,
            run=_STAGED_FEATURES,
        ).legal(attention, target)

    legal = [config for n in range(tallest.bit_length()) if (config := with_teams(tallest >> n))]
    busy = (x for x in legal if x.invocations(attention, target) >= target.cores * x.workgroup)
    return next(busy, legal[-1]) if legal and attention.rows > _MANY_ROWS else next(iter(legal), None)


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
