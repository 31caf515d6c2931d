"""The kernel for reductions that feed back into their row: softmax, the norms, a dynamic quantize.

A few lanes share each row. They take the reductions one after the other, and then write the row out.
"""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.structured import neutral_number, read_values
from pipeline_ir.traversal import is_used, top_level_ops
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._analysis.index import ZERO, Index, Point, substitute, variable
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.propagation import Points, result_points, row_loops, trace
from pipeline_kernels._emit import scalars
from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._emit.scalars import Scalar, from_registers, to_registers
from pipeline_kernels._emit.wide import Wide
from pipeline_kernels._kernels.config import Config


def reductions_in(function: ir.Operation) -> list[Generic]:
    return [
        generic for op in top_level_ops(function) if (generic := Generic.of(op)) and generic.reduced_size != 1
    ]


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
        elif sibling := next((each for each in others if each.op == op), None):
            seeds |= result_points(sibling, loops)
            reached.update(op.results)
    return row, column, trace(function, seeds, column)


@dataclass(frozen=True, kw_only=True)
class RowsConfig(Config):
    variant = "rows"

    # How many invocations share one row.
    lanes: int = 1

    def emit(self, kernel: Kernel) -> None:
        _emit(kernel, self)


def _emit(kernel: Kernel, config: RowsConfig) -> None:
    b, (row, column, points) = kernel.b, row_points(kernel.function)
    with kernel.invocations(row.high + 1, config.workgroup, config.lanes) as (this_row, lane, is_active):
        points = {value: substitute(point, {row: this_row}) for value, point in points.items()}
        for generic in reductions_in(kernel.function):
            totals = _reduce(kernel, generic, points[generic.op.results[0]], lane)
            for result, total in zip(generic.op.results, totals, strict=True):
                kernel.elements.assume(result, total)
        whole_rows = [value for value in kernel.outputs if column.depends_on(*points[value])]
        for value in (value for value in kernel.outputs if value not in whole_rows):
            kernel.write(value, [points[value]], [is_active & b.below(lane, 1)])

        def write(columns: list[Index]) -> list[Reg]:
            for value in whole_rows:
                at = [substitute(points[value], {column: each}) for each in columns]
                kernel.write(value, at, [is_active] * len(at))
            return []

        if whole_rows:
            width = kernel.elements.unroll(column.high + 1, lane)
            runs, rest = divmod(column.high + 1, width)
            b.loop(runs, [], lambda i, _: write([i * width + j for j in range(width)]), lane)
            b.loop(rest, [], lambda i, _: write([i + runs * width]), lane)


def _reduce(kernel: Kernel, generic: Generic, point: Point, lane: Index) -> list[Scalar]:
    elements, types = kernel.elements, [type_of(result) for result in generic.op.results]
    starts = elements.starts(generic, generic.loops_for(0, point))
    if lane == ZERO:
        return elements.reduce(generic, point, starts)
    used = (n for n, result in enumerate(generic.op.results) if is_used(result))
    combiners = {n: found[0] for n in used if (found := generic.combiner(n))}

    def combine(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
        pairs = zip(from_registers(mine, types), from_registers(theirs, types), strict=True)
        return to_registers(
            [scalars.evaluate(combiners[n], x) if n in combiners else x[0] for n, x in enumerate(pairs)]
        )

    neutral = [
        _neutral(kernel, combiners[n].name, types[n]) if n in combiners else x for n, x in enumerate(starts)
    ]
    shares = to_registers(elements.reduce(generic, point, neutral, lane))
    return from_registers(combine(kernel.across_lanes(lane, shares, combine), to_registers(starts)), types)


def _neutral(kernel: Kernel, combiner: str, element: str) -> Scalar:
    value = neutral_number(combiner, element)
    return (
        Wide.constant(kernel.b, int(value))
        if element == "i64"
        else kernel.b.constant(value, scalars.kinds_of(element)[0])
    )
