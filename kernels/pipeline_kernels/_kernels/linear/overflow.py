"""The linear's fallback for operands past f16's range.

Such an operand is infinite as f16, so every sum that it enters is infinite or NaN. A kernel looks for that as
it writes its results, outside its loop, and computes those sums again in f32.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from pipeline_kernels._analysis.contraction import ContractionSizes
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig, accumulate
from pipeline_kernels._kernels.linear.tiles import Tile

_IN_F32 = RegistersConfig(depth=4)


def has_overflowed(kernel: Kernel, linear: Linear, row: Index, sums: Sequence[Reg]) -> Reg:
    """Whether any of a row's sums is not finite. A row of padding may hold anything, and does not count."""
    return kernel.call_sizes.below(row, linear.counts[1]) & ~(abs(sum(sums[1:], sums[0])) < math.inf)


def sums_in_f32(
    kernel: Kernel, linear: Linear, batch: Index, row: Index, first: Index, count: int
) -> list[Reg]:
    """The sums of `count` neighbouring columns, by one invocation. A column's partners lie side by side."""
    exact, is_active = replace(linear, reads_halves=False), kernel.b.constant(True, "i1")
    return accumulate(kernel, Tile(exact, batch, row, first, 1, count, is_active), _IN_F32)


def loop_steps_in_f32(sizes: ContractionSizes) -> int:
    """The iterations that one `sums_in_f32` takes."""
    return sizes.groups * (sum(divmod(sizes.depth, _IN_F32.depth)) + 1)
