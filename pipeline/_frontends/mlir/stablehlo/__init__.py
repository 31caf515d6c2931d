"""StableHLO and CHLO, decoded onto the tensor ops.

exports      JAX's files and objects, and the names that it records
spellings    composites, custom calls and tuples, which stand for other ops or for nothing
carried      what goes round a loop: complex numbers, counters, and what never changes
quant_types  ops on quant types, as DQ, the op and Q, or on their codes
walk         calls the lowerings, which are in `elementwise`, `moves`, `products`, `reductions`,
             `ordering`, `numerics` and `tosa`
unsized      a module that keeps its `?`
"""

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir.dialects.control_flow import convert_to_scf
from pipeline._frontends.mlir.opaque_ops import keep_or_refuse
from pipeline._frontends.mlir.stablehlo import elementwise, quant_types
from pipeline._frontends.mlir.stablehlo.carried import simplify_carried
from pipeline._frontends.mlir.stablehlo.node import is_hlo, name_of, title_of
from pipeline._frontends.mlir.stablehlo.products import algorithm_problem
from pipeline._frontends.mlir.stablehlo.regions import is_scalar_op
from pipeline._frontends.mlir.stablehlo.spellings import expand_chlo, split_complex_constants
from pipeline._frontends.mlir.stablehlo.unsized import UPSTREAM_PASS, lower_unsized
from pipeline._frontends.mlir.stablehlo.walk import defer, has_lowering, lower_in_place
from pipeline._frontends.mlir.torch_values import is_dynamic
from pipeline_ir.build import attributes_of
from pipeline_ir.context import run_passes
from pipeline_ir.control import graph_ops
from pipeline_ir.traversal import arguments_of, nested_ops

_CLEAN_UP = "func.func(shape-to-shape-lowering),convert-shape-to-std,canonicalize"


def lower_stablehlo(module: ir.Module, *, stays_dynamic: bool) -> None:
    """A function with a `?` that is to get a size or a range is left for `pad_to_ranges`."""
    if not any(map(is_hlo, module_ops(module))):
        return
    expand_chlo(module)
    split_complex_constants(module)
    for function in functions(module):
        simplify_carried(function)
        convert_to_scf(function)
    for op in filter(is_hlo, module_ops(module)):
        if problem := _problem(op):
            keep_or_refuse(op, f"{title_of(op)} {problem}", is_known=has_lowering(op))
    has_quant_types = quant_types.spell_out(module)
    for function in functions(module):
        ops = graph_ops(function)
        if not any(map(is_dynamic, [*arguments_of(function), *(x for op in ops for x in op.results)])):
            lower_in_place(function, has_lowering)
        elif stays_dynamic:
            lower_unsized(function)
        else:
            for op in filter(has_lowering, ops):
                defer(op)
    left = {op.name.partition(".")[0] for op in module_ops(module)}
    if has_quant_types or not left.isdisjoint(("shape", "stablehlo")):
        hiding.hide(module, weights=False)
        run_passes(module, f"{UPSTREAM_PASS},{_CLEAN_UP}" if "stablehlo" in left else _CLEAN_UP)


def _problem(op: ir.Operation) -> str | None:
    if name_of(op) in quant_types.CASTS:
        return None
    if not has_lowering(op):
        return "is not supported"
    if inner := next((inner for inner in nested_ops(op)[:-1] if not is_scalar_op(inner)), None):
        return f"is not supported with {title_of(inner)} in its region"
    if "TOLERANCE" in str(attributes_of(op).get("result_accuracy")):
        return "is not supported with a result_accuracy of its own"
    if "algorithm" in op.attributes and name_of(op) == "dot_general" and (problem := algorithm_problem(op)):
        return problem
    return quant_types.problem(op) or elementwise.problem(op)
