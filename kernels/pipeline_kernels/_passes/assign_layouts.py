"""`assign-layouts`: one layout per tensor.

Every kernel accepts any layout, since its loads and stores go through it. So a change of layout is always
fused into the kernel that writes the tensor, and all the readers share it. What kernels declare is a
preference.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import body_of, producer, returned_values, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.layout import Layout, stored_bits
from pipeline_kernels._analysis.ops import concat_parts, outermost_concats
from pipeline_kernels._kernels.preferences import Preferences
from pipeline_kernels._options import Options
from pipeline_kernels._passes.pack_constants import is_stored_constant

Callees = Callable[[ir.Operation], ir.Operation]


def row_major(value: ir.Value) -> Layout:
    element = type_of(value)
    is_packed = is_stored_constant(producer(value)) and element != "i1"
    return Layout.dense(shape_of(value), bit_width(element) if is_packed else stored_bits(element))


def assign_layouts(entry: ir.Operation, callee_of: Callees, options: Options) -> dict[ir.Value, Layout]:
    """Arguments, results and whatever is updated in place stay row-major.

    Weights are tiled even where the options assign no other layouts.
    """
    ops = top_level_ops(entry)
    calls = [op for op in ops if op.name == "func.call"]
    whole = outermost_concats(ops)
    fixed = {*body_of(entry).arguments, *returned_values(entry)}
    layouts: dict[ir.Value, Layout] = {}
    votes: dict[ir.Value, Counter[int]] = defaultdict(Counter)
    preferences_of = cache(partial(Preferences.of, target=options.target))
    for call in calls:
        values, preferences = [*call.operands, *call.results], preferences_of(callee_of(call))
        for n, argument in updated_arguments(callee_of(call)).items():
            fixed.update([call.operands[argument], call.results[n]])
        for n, layout in preferences.weights.items():
            if is_stored_constant(producer(values[n])):
                layouts.setdefault(values[n], layout)
        for n, (axis, weight) in preferences.innermost.items():
            votes[whole.get(values[n], values[n])][axis] += weight

    def innermost(value: ir.Value, call: ir.Operation) -> int | None:
        if votes[value]:
            return votes[value].most_common(1)[0][0]
        # Between two tuned kernels, an elementwise op or a pooling keeps the order that it was given.
        alike = (x for x in call.operands if len(shape_of(x)) == len(shape_of(value)) and x in chosen)
        return next((chosen[each] for each in alike), None)

    chosen: dict[ir.Value, int] = {}
    for call in calls if options.assigns_layouts else ():
        for result in call.results:
            value = whole.get(result, result)
            if value not in fixed and value not in layouts and (last := innermost(value, call)) is not None:
                order = [other for other in range(len(shape_of(value))) if other != last] + [last]
                layouts[value], chosen[value] = (
                    Layout.dense(shape_of(value), stored_bits(type_of(value)), order),
                    last,
                )
            if value in chosen:
                chosen[result] = chosen[value]
    for op in reversed(ops):
        for result in op.results:
            layouts.setdefault(result, row_major(result))
        if op.name == "tensor.concat":
            axis, parts = concat_parts(op)
            layouts.update({x: layouts[op.result].part(axis, start, shape_of(x)[axis]) for x, start in parts})
    return layouts | {argument: row_major(argument) for argument in body_of(entry).arguments}
