"""Gives each tensor one layout.

Every kernel accepts any layout, since its loads and stores go through it. So a change of layout is always
fused into the kernel that writes the tensor, and all the readers share it. What kernels declare is a
preference.
"""

from collections import Counter, defaultdict
from functools import cache, partial

from torch_mlir import ir

from pipeline_ir.control import graphs
from pipeline_ir.layout import Layout, stored_bits
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import producer, symbol_name, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.ops import outermost_concats
from pipeline_kernels._kernels.selection.layouts import Preferences
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import callees, calls_in, dispatch_functions
from pipeline_kernels._passes.common.constants import is_stored_constant
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import representatives
from pipeline_kernels._passes.common.memory import always_row_major, set_layouts

_ByCall = list[tuple[ir.Operation, Preferences]]


@module_pass(
    needs="Kernels selected",
    leaves="A call, constant or concat whose result is not row-major says what its layout is",
    is_optional=True,
    keeps_bodies=True,
)
def assign_layouts(module: ir.Module, options: KernelOptions) -> None:
    """Tile each weight for its kernel, and order each activation's axes as most of its work prefers."""
    functions = dispatch_functions(module)
    with unchanging():
        callee_of = callees(dict(zip(map(symbol_name, functions), representatives(functions), strict=True)))
        preferences_of = cache(partial(Preferences.of, target=options.target))
        weights: dict[ir.Value, Layout] = {}
        others: list[ir.Value] = []
        for entry in graphs(module):
            preferences = [(call, preferences_of(callee_of(call))) for call in calls_in(entry)]
            fixed = always_row_major(entry, callee_of)
            weights |= _tiled_weights(preferences, fixed)
            operands = (value for call, _ in preferences for value in call.operands)
            constants = (value for value in operands if is_stored_constant(producer(value)))
            others += (value for value in constants if value not in weights and value not in fixed)
            set_layouts(_axis_orders(entry, preferences, fixed))
        set_layouts(weights | _tied_tables(others, weights))


def _tiled_weights(preferences: _ByCall, fixed: set[ir.Value]) -> dict[ir.Value, Layout]:
    """The first reader of a weight decides."""
    layouts: dict[ir.Value, Layout] = {}
    for call, wanted in preferences:
        for position, layout in wanted.weights.items():
            if is_stored_constant(producer(call.operands[position])) and call.operands[position] not in fixed:
                layouts.setdefault(call.operands[position], layout)
    return layouts


def _tied_tables(tables: list[ir.Value], weights: dict[ir.Value, Layout]) -> dict[ir.Value, Layout]:
    """A table that is a linear's weights in another function gets their layout, to share their memory."""
    tiled = {value.owner.attributes["value"]: layout for value, layout in weights.items()}
    return {table: layout for table in tables if (layout := tiled.get(table.owner.attributes["value"]))}


def _axis_orders(entry: ir.Operation, preferences: _ByCall, fixed: set[ir.Value]) -> dict[ir.Value, Layout]:
    """Kernels vote for a tensor's contiguous axis, each with its amount of work. A concat is one tensor."""
    whole = outermost_concats(top_level_ops(entry))
    votes: dict[ir.Value, Counter[int]] = defaultdict(Counter)
    for call, wanted in preferences:
        values = [*call.operands, *call.results]
        for position, (axis, work) in wanted.innermost.items():
            votes[whole.get(values[position], values[position])][axis] += work
    chosen: dict[ir.Value, int] = {}

    def innermost(value: ir.Value, call: ir.Operation) -> int | None:
        if votes[value]:
            return votes[value].most_common(1)[0][0]
        # Between two tuned kernels, an elementwise op or a pooling keeps the order that it was given.
        rank = len(shape_of(value))
        return next((chosen[x] for x in call.operands if x in chosen and len(shape_of(x)) == rank), None)

    layouts: dict[ir.Value, Layout] = {}
    for call, _ in preferences:
        for result in call.results:
            value = whole.get(result, result)
            if value not in fixed and value not in layouts and (last := innermost(value, call)) is not None:
                order = [axis for axis in range(len(shape_of(value))) if axis != last] + [last]
                layouts[value] = Layout.dense(shape_of(value), stored_bits(type_of(value)), order)
                chosen[value] = last
            if value in chosen:
                chosen[result] = chosen[value]
    return layouts
