"""Rules of thumb that the default configurations of all families share."""

from __future__ import annotations

from pipeline_ir.sizes import Dim, Size, least
from pipeline_kernels._targets import Target

# With fewer products than this, a driver takes longer to compile a large tile than it could ever save.
SMALL_PROBLEM = 1 << 19
# Rows. On a CPU, a tile with one valid row takes as long as a full one, and twice this height saves only 10%.
SHORT_TILE = 16
# On a GPU, calls of up to this many rows get a variant, and so do a linear's of a few times `vector_rows`.
SHORT_PROMPT, FEW_BLOCKS = 128, 4


def may_be_few(rows: Dim) -> bool:
    """Whether some calls have so few rows that a tall tile would be mostly padding."""
    return isinstance(rows, Size) and least(rows) < 4 * SHORT_TILE


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, none over `most`, that cover `total`."""
    return -(-total // -(-total // most))


def lanes_for(items: int, most: int, target: Target) -> int:
    """How many invocations should share each item, to fill the device. A power of two, up to `most`."""
    lanes, limit = 1, min(most, target.simd_lanes or target.max_workgroup_size, 256)
    while lanes * 2 <= limit and items * lanes < target.parallelism:
        lanes *= 2
    return lanes
