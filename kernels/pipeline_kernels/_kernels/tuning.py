"""The configurations of a linear that are worth timing."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from pipeline_kernels._kernels.config import MATRIX, STAGED, Config
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._kernels.variants import legalize
from pipeline_kernels._options import Options

_MOST = 24


def candidates(default: Config, linears: list[Linear], options: Options) -> list[Config]:
    """The default, then its neighbours and the other variants by turns, so that a short budget sees both."""
    mixed = itertools.chain(
        *itertools.zip_longest(_neighbours(default), _variants(default, linears, options))
    )
    legal = (legalize(config, linears, options) for config in mixed if config)
    return list(dict.fromkeys([default, *legal]))[:_MOST]


def _neighbours(config: Config) -> Iterator[Config]:
    for name in ("rows", "columns", "workgroup", "depth", "stage" if config.stage > 1 else "lanes"):
        size = getattr(config, name)
        yield from (replace(config, **{name: each}) for each in (size * 2, -(-size // 2)))
    yield replace(config, narrow_indices=True)
    yield replace(config, packed_dot=not config.packed_dot)
    yield replace(config, float_products=True, packed_dot=False)


def _variants(default: Config, linears: list[Linear], options: Options) -> Iterator[Config]:
    target, packed = options.target, default.packed_dot
    if linears[0].sizes.rows <= 4:
        for lanes, columns in itertools.product((1, 8, 32, 128), (4, 1)):
            yield replace(default, columns=columns, lanes=lanes, workgroup=max(lanes, default.workgroup))
        return
    if target.simd_lanes:
        for rows, columns, workgroup in ((32, 4, 128), (16, 8, 64), (8, 8, 32), (32, 8, 32), (16, 4, 16)):
            yield Config(rows, columns, 8, 1, workgroup, STAGED, stage=32)
        yield Config(16, 8, 8, 1, target.simd_lanes, uniform_rows=True)
        return
    depth = 16 if packed else 4
    for side, subgroups in ((4, 4), (2, 4), (2, 8), (4, 2)):
        config = Config(side, side, 4, 1, subgroups * target.subgroup, MATRIX, row_tiles=2, stage=2)
        yield config if legalize(config, linears, options).variant == MATRIX else default
    for (rows, columns), workgroup in itertools.product(((8, 8), (8, 4), (4, 4)), (256, 64)):
        yield Config(rows, columns, depth, 1, workgroup, STAGED, math.isqrt(workgroup), 4, packed_dot=packed)
    for (rows, columns), lanes in itertools.product(((4, 4), (8, 4)), (1, 4)):
        yield Config(rows, columns, depth, lanes, target.workgroup, packed_dot=packed)
