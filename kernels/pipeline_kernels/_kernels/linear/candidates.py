"""The configurations of a linear that are worth timing."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from pipeline_kernels._kernels.linear.config import LinearConfig, TileConfig
from pipeline_kernels._kernels.linear.matrix import MatrixConfig
from pipeline_kernels._kernels.linear.matrix_defaults import BLOCKS, LARGEST_BLOCK
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged import StagedConfig
from pipeline_kernels._kernels.linear.vector import VectorConfig
from pipeline_kernels._options import KernelOptions

_MOST = 24


def candidates(default: LinearConfig, linears: list[Linear], options: KernelOptions) -> list[LinearConfig]:
    """The default, then alternately its neighbours and other families, so that a short budget sees both."""
    mixed = itertools.chain(
        *itertools.zip_longest(_neighbours(default), _other_families(default, linears, options))
    )
    legal = (config.legal(linears, options) for config in mixed if config)
    return list(dict.fromkeys([default, *legal]))[:_MOST]


def _neighbours(config: LinearConfig) -> Iterator[LinearConfig]:
    fields = config.fields()
    for name in ("rows", "columns", "workgroup", "depth", "stage", "lanes", "across", "down", "row_tiles"):
        if isinstance(size := fields.get(name), int):
            yield from (config.like(fields | {name: changed}) for changed in (size * 2, -(-size // 2)))
    yield replace(config, narrow_indices=True)
    for name in ("double_buffered", "packed_dot", "half_products", "square_grid"):
        yield config.like(fields | {name: not fields.get(name)})
    yield config.like(fields | {"float_products": True, "packed_dot": False})


def _other_families(
    default: LinearConfig, linears: list[Linear], options: KernelOptions
) -> Iterator[LinearConfig]:
    target, packed = options.target, isinstance(default, TileConfig) and default.packed_dot
    if isinstance(default, VectorConfig):
        for (columns, across), workgroup in itertools.product(((4, 4), (2, 8), (1, 4), (4, 1)), (64, 256)):
            yield replace(default, columns=columns, across=across, workgroup=workgroup)
        return
    if linears[0].sizes.rows <= 4:
        for lanes, columns in itertools.product((1, 8, 32, 128), (4, 1)):
            changes = {"columns": columns, "lanes": lanes, "workgroup": max(lanes, default.workgroup)}
            yield RegistersConfig.like(default.fields() | changes)
        return
    if target.simd_lanes:
        for rows, columns, workgroup in ((32, 4, 128), (16, 8, 64), (8, 8, 32), (32, 8, 32), (16, 4, 16)):
            yield StagedConfig(rows=rows, columns=columns, depth=8, workgroup=workgroup, stage=32)
        yield RegistersConfig(rows=16, columns=8, depth=8, workgroup=target.simd_lanes, uniform_rows=True)
        yield RegistersConfig(rows=4, columns=16, workgroup=target.simd_lanes, uniform_columns=True)
        return
    for rows, columns, row_tiles, subgroups in (LARGEST_BLOCK, (4, 4, 4, 8), *BLOCKS[:4]):
        config = MatrixConfig(
            rows=rows, columns=columns, workgroup=subgroups * target.subgroup, row_tiles=row_tiles, stage=2
        )
        yield config if isinstance(config.legal(linears, options), MatrixConfig) else default
    steps = {"depth": 16 if packed else 4, "packed_dot": packed}
    for (rows, columns), workgroup in itertools.product(((8, 8), (8, 4), (4, 4)), (256, 64)):
        tile = StagedConfig(
            rows=rows, columns=columns, workgroup=workgroup, row_tiles=math.isqrt(workgroup), stage=4
        )
        yield tile.like(tile.fields() | steps)
    for (rows, columns), lanes in itertools.product(((4, 4), (8, 4)), (1, 4)):
        yield RegistersConfig.like(
            steps | {"rows": rows, "columns": columns, "lanes": lanes, "workgroup": target.workgroup}
        )
