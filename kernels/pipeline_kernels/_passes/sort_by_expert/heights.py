"""How many rows a block has.

A taller block shares each weight among more rows, but an expert's last block is half padding on average. So
the height grows with the pairs that an expert can expect, and where those have a range it is a size too.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from pipeline_ir.sizes import Dim, Extent, least, maximum, minimum, most
from pipeline_kernels._kernels.selection.samples import row_limits
from pipeline_kernels._targets import Target

# A GPU has no kernel that suits 16 rows. On a CPU, or with few registers, no workgroup covers over 32.
_ON_GPU, _ON_CPU = (1, 2, 4, 8, 32, 64, 128), (1, 2, 4, 8, 16, 32)
_FEW_REGISTERS = 64
# Loading and decoding a weight takes about as long as this many products with it.
_GPU_WEIGHT_COST, _CPU_WEIGHT_COST = 8, 4


@dataclass(frozen=True)
class Blocks:
    """The blocks that a call may fill, and the rows that it may fill of each."""

    count: Extent
    rows: Extent

    @property
    def shape(self) -> tuple[int, int]:
        return self.count.padded, self.rows.padded

    @staticmethod
    def plan(pairs: Dim, experts: int, most_rows: int, target: Target) -> "Blocks | None":
        """The best that have at most `most_rows` in all. None if that leaves each one row."""
        usual = _ON_CPU if target.simd_lanes else _ON_GPU
        heights = tuple(x for x in usual if x <= _ON_CPU[-1] or target.max_registers > _FEW_REGISTERS)
        best = min(heights, key=lambda height: _cost(height, most(pairs) / experts, target))
        plans = (_up_to(height, pairs, experts, target) for height in reversed(heights) if 1 < height <= best)
        fitting = (plan for plan in plans if math.prod(plan.shape) <= most_rows)
        return next(fitting, None)


def _up_to(tallest: int, pairs: Dim, experts: int, target: Target) -> Blocks:
    """Smaller calls take the heights for which a linear has a variant."""
    limits = row_limits(target, needs_tall_tiles=True, is_linear=True)
    heights = [*(limit for limit in limits if 2 * limit <= tallest), tallest]
    height, count, padded = 1, pairs, _most_blocks(most(pairs), tallest, experts)
    for low, high in pairwise(heights):
        # The most pairs that the lower height suits.
        limit = next(
            (n - 1 for n in range(experts, most(pairs)) if _is_cheaper(high, low, n / experts, target)),
            most(pairs) - 1,
        )
        is_past = minimum(maximum(pairs - limit, 0), 1)
        height += (high - low) * is_past
        count += (_most_blocks(pairs, high, experts) - _most_blocks(pairs, low, experts)) * is_past
        padded = max(padded, _most_blocks(limit, low, experts)) if least(pairs) <= limit else padded
    return Blocks(Extent.of([(padded, count)]), Extent.of([(tallest, height)]))


def _most_blocks(pairs: Dim, height: int, experts: int) -> Dim:
    """However unevenly the pairs are routed."""
    return (pairs + experts * (height - 1)) // height


def _is_cheaper(height: int, other: int, mean: float, target: Target) -> bool:
    return _cost(height, mean, target) < _cost(other, mean, target)


def _cost(height: int, mean: float, target: Target) -> float:
    """For each weight, where experts get `mean` pairs at random. A GPU's tiles halve a product's cost."""
    blocks = max(1 - math.exp(-mean), (mean + (height - 1) / 2) / height) if height > 1 else mean
    if target.simd_lanes:
        return blocks * (_CPU_WEIGHT_COST + height)
    return blocks * (_GPU_WEIGHT_COST + (height / 2 if height > target.vector_rows else height))
