"""The kernel for reductions that feed back into their row: softmax, the norms, a dynamic quantize.

A few lanes share each row. They take the reductions one after the other, and then write the row out.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import ROLE
from pipeline_ir.blocks import BLOCK
from pipeline_ir.sizes import Extent
from pipeline_ir.structured import neutral_number, read_values
from pipeline_ir.traversal import is_used, top_level_ops
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._analysis.blocks import reduces_blocks
from pipeline_kernels._analysis.extents import box_of, values_of, whole_runs
from pipeline_kernels._analysis.index import ZERO, Index, Point, substitute, variable
from pipeline_kernels._analysis.ops import Generic, reduction_of
from pipeline_kernels._analysis.propagation import Points, result_points, row_loops, trace
from pipeline_kernels._codegen import scalars
from pipeline_kernels._codegen.bodies import ScalarOp
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.scalars import Scalar, from_registers, to_registers
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.elementwise.update import computed

# The results of a reduction, at each of several points.
_ByPoint = list[list[Scalar]]


def reductions_in(function: ir.Operation) -> list[Generic]:
    """Those that lanes share. A block within a longer row is reduced by the lane that writes it."""
    return [generic for generic in _all_reductions(function) if not _is_within_row(generic, function)]


def least_width(function: ir.Operation) -> int:
    """How many neighbouring columns a lane must take at once."""
    return BLOCK if any(_is_within_row(generic, function) for generic in _all_reductions(function)) else 1


def _all_reductions(function: ir.Operation) -> list[Generic]:
    return [generic for op in top_level_ops(function) if (generic := reduction_of(op))]


def _is_within_row(generic: Generic, function: ir.Operation) -> bool:
    is_block = reduces_blocks(generic) and not ROLE.is_on(generic.op)
    return is_block and _all_reductions(function)[0].reduced_size > BLOCK


def row_points(function: ir.Operation) -> tuple[Index, Index, Points]:
    """A variable for the row and one for the column, and each tensor's point in terms of them."""
    first, *others = reductions_in(function)
    row, column = variable("row", size_of(first.op.results[0])), variable("column", first.reduced_size)
    loops = row_loops(first, row, column)
    seeds = result_points(first, loops)
    reached = set(seeds)
    for op in top_level_ops(function):
        if reached.intersection(read_values(op)):
            reached.update(op.results)
        elif sibling := next((other for other in others if other.op == op), None):
            seeds |= result_points(sibling, loops)
            reached.update(op.results)
    return row, column, trace(function, seeds, column)


@dataclass(frozen=True, kw_only=True)
class RowsConfig(Config):
    family = "rows"

    # How many invocations share one row.
    lanes: int = 1

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: RowsConfig) -> None:
    b, (row, column, points) = kernel.b, row_points(kernel.function)
    rows = _needed_values(
        row,
        {
            result: points[result]
            for reduction in reductions_in(kernel.function)
            for result in reduction.op.results
        },
    )
    columns = _needed_values(
        column, {value: points[value] for value in kernel.outputs if column.depends_on(*points[value])}
    )
    with kernel.invocations(rows.valid, config.workgroup, config.lanes) as (item, lane, is_active):
        this_row = kernel.call_sizes.place(rows, item)
        points = {value: substitute(point, {row: this_row}) for value, point in points.items()}
        for generic in reductions_in(kernel.function):
            assume_reduced(kernel, generic, points[generic.op.results[0]], lane)
        whole_rows = {value: points[value] for value in kernel.outputs if column.depends_on(*points[value])}
        for value in (value for value in kernel.outputs if value not in whole_rows):
            kernel.write(value, [points[value]], [is_active & b.below(lane, 1)])
        if whole_rows:
            write_row(kernel, whole_rows, column, columns, lane, is_active)


def _needed_values(counter: Index, points: Points) -> Extent:
    """The values of `counter` at which any of the points is needed."""
    extents = (values_of(counter, point, box_of(value)) for value, point in points.items())
    return functools.reduce(Extent.__or__, extents) if points else Extent.whole(counter.high + 1)


def assume_reduced(kernel: Kernel, generic: Generic, point: Point, lane: Index) -> None:
    (totals,) = reduce_rows(kernel, generic, [point], lane)
    for result, total in zip(generic.op.results, totals, strict=True):
        kernel.elements.assume(result, total)


def write_row(
    kernel: Kernel, points: Points, column: Index, needed: Extent, lane: Index, is_active: Reg
) -> None:
    """The lanes compute and store these points of results, for the `needed` values of `column`."""

    def write(columns: list[Index]) -> list[Reg]:
        for value, point in points.items():
            at = dict.fromkeys(substitute(point, {column: index}) for index in columns)
            kernel.outputs[value].store([computed(kernel, value, place, is_active) for place in at])
        return []

    width = max(kernel.elements.unroll(column.high + 1, lane), least_width(kernel.function))
    runs, rest = divmod(column.high + 1, width)
    call_sizes, needed = kernel.call_sizes, whole_runs(needed, width)

    def write_run(item: Index, _: object) -> list[Reg]:
        return write([call_sizes.place(needed, item) * width + j for j in range(width)])

    kernel.b.loop(runs, [], write_run, lane, call_sizes.limit(needed.valid, runs))
    kernel.b.loop(rest, [], lambda i, _: write([i + runs * width]), lane)


def reduce_rows(kernel: Kernel, generic: Generic, points: Sequence[Point], lane: Index) -> _ByPoint:
    """The results at each point, for all the lanes. They exchange their shares of all the points at once."""
    starts = [kernel.elements.starts(generic, generic.loops_for(0, point)) for point in points]
    if lane == ZERO:
        return [kernel.elements.reduce(generic, *pair) for pair in zip(points, starts, strict=True)]
    neutral = neutral_of(kernel, generic)
    shares = [kernel.elements.reduce(generic, point, neutral, lane) for point in points]
    return join_shares(kernel, generic, shares, starts, lane)


def neutral_of(kernel: Kernel, generic: Generic) -> list[Scalar]:
    """What a lane's share of each result starts from. One that nothing uses starts from zero."""
    combiners, types = _combiners(generic), [type_of(result) for result in generic.op.results]
    numbers = (
        neutral_number(combiners[n].name, kind) if n in combiners else 0 for n, kind in enumerate(types)
    )
    return [scalars.constant(kernel.b, number, kind) for number, kind in zip(numbers, types, strict=True)]


def join_shares(
    kernel: Kernel,
    generic: Generic,
    shares: _ByPoint,
    starts: _ByPoint,
    lane: Index,
    stride: int = 1,
    *,
    is_last: bool = False,
) -> _ByPoint:
    """Combines the lanes' shares with each other, and with what the results held before."""
    combiners, types = _combiners(generic), [type_of(result) for result in generic.op.results]
    numbers, all_types = [*range(len(types))] * len(shares), types * len(shares)

    def combine(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
        pairs = zip(numbers, from_registers(mine, all_types), from_registers(theirs, all_types), strict=True)
        return to_registers(
            [scalars.evaluate(ScalarOp(combiners[n]), x) if n in combiners else x[0] for n, *x in pairs]
        )

    own, before = (to_registers([*itertools.chain(*values)]) for values in (shares, starts))
    joined = kernel.across_lanes(lane, own, combine, stride, is_last=is_last)
    totals = from_registers(combine(joined, before), all_types)
    return [totals[at : at + len(types)] for at in range(0, len(totals), len(types))]


def _combiners(generic: Generic) -> dict[int, ir.Operation]:
    used = (n for n, result in enumerate(generic.op.results) if is_used(result))
    return {n: found[0] for n in used if (found := generic.combiner(n))}
