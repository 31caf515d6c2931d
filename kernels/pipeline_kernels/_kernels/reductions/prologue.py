"""Kernels that first take the reductions of a norm, and then compute its elements wherever they need them."""

import itertools

from torch_mlir import ir

from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._analysis.prologue import prologue_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.reductions.rows import reduce_rows

# An invocation reads this many elements in one load. A second would take longer than a barrier.
_SHORT_SHARE = 4
# Each invocation takes so few elements by itself, sooner than it could shuffle.
_TINY = 8
# A subgroup of this size is soon through any row.
_LARGE_SUBGROUP = 32


def hold_prologue(kernel: Kernel, local: Index) -> None:
    """Every workgroup computes all of the prologue, whose few results then stay in its registers.

    A subgroup takes a short reduction by itself, with no barrier. A large one takes all but the last so.
    """
    reductions, team = prologue_of(kernel.function), min(kernel.target.subgroup, kernel.workgroup)
    for generic in reductions:
        is_alone = generic.reduced_size <= team * _SHORT_SHARE or (
            team >= _LARGE_SUBGROUP and generic is not reductions[-1]
        )
        points = [
            tuple(map(Index, x)) for x in itertools.product(*map(range, shape_of(generic.op.results[0])))
        ]
        lane = local % team if is_alone else local
        is_tiny = len(points) * generic.reduced_size <= _TINY
        totals = reduce_rows(kernel, generic, points, ZERO if is_tiny else lane)
        for n, result in enumerate(generic.op.results):
            kernel.elements.hold(result, [at_point[n] for at_point in totals])


def write_for_others(kernel: Kernel, result: ir.Value, invocation: Index) -> None:
    """Stores a result that depends on the prologue alone, for later dispatches. All invocations share it."""

    def write(position: Index, _: object) -> list[Reg]:
        kernel.write(result, [unflatten(position, shape_of(result))], [kernel.b.constant(True, "i1")])
        return []

    kernel.b.loop(size_of(result), [], write, invocation)
