"""The configurations of attention that are worth timing."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.defaults import in_registers, on_tiles
from pipeline_kernels._kernels.attention.matrix import MatrixAttentionConfig
from pipeline_kernels._targets import Target


def candidates(default: AttentionConfig, attention: Attention, target: Target) -> list[AttentionConfig]:
    """The default, and then what else is worth timing."""
    legal = (config.legal(attention, target) for config in _others(default, attention, target))
    return list(dict.fromkeys([default, *filter(None, legal)]))


def _others(default: AttentionConfig, attention: Attention, target: Target) -> Iterator[AttentionConfig]:
    fields = default.fields()
    for name in ("keys", "rows", "row_tiles", "team", "lanes", "workgroup"):
        if isinstance(size := fields.get(name), int):
            yield from (default.like(fields | {name: changed}) for changed in (size * 2, -(-size // 2)))
    if isinstance(default, MatrixAttentionConfig):
        yield replace(default, holds_queries=not default.holds_queries)
        for (subgroups, row_tiles), keys in itertools.product(((4, 4), (8, 8), (8, 4), (2, 2)), (32, 64)):
            yield replace(default, workgroup=subgroups * target.subgroup, row_tiles=row_tiles, keys=keys)
    if not target.simd_lanes:
        yield from filter(None, (in_registers(attention, target), on_tiles(attention, target)))
