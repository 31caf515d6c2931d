"""The configuration that a problem gets on a target, where no tuning says otherwise."""

from pipeline_kernels._analysis.ops import Generic, size_of
from pipeline_kernels._kernels.attention import Attention
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._options import Options
from pipeline_kernels._targets import Target


def for_elements(count: int, target: Target, *, has_loops: bool = False) -> Config:
    is_plenty = count >= 4 * target.parallelism and not has_loops
    return Config(columns=4 if is_plenty else 1, workgroup=target.workgroup)


def for_rows(reductions: list[Generic], target: Target) -> Config:
    rows, length = size_of(reductions[0].op.results[0]), reductions[0].reduced_size
    lanes = _lanes(rows, length // 16, target) if all(each.is_order_free for each in reductions) else 1
    return Config(lanes=lanes, workgroup=target.simd_lanes or target.workgroup)


def for_attention(attention: Attention, target: Target) -> Config:
    batch, queries, keys, _, features = attention.scores.sizes
    return Config(depth=4, workgroup=8, uniform_rows=queries >= 8)


def for_linears(linears: list[Linear], options: Options) -> Config:
    rows, columns = options.target.tile
    return Config(
        rows, columns, workgroup=options.target.simd_lanes or 64, uniform_rows=bool(options.target.simd_lanes)
    )


def _lanes(items: int, most: int, target: Target) -> int:
    """How many invocations should share an item, to fill the device."""
    lanes, limit = 1, min(most, target.simd_lanes or target.max_workgroup_size, 256)
    while lanes * 2 <= limit and items * lanes < target.parallelism:
        lanes *= 2
    return lanes
