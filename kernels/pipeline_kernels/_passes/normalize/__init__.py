"""Reduces a function to the few ops that the rest of the back end knows, or says which cannot compile."""

from torch_mlir import ir

from pipeline_ir.attributes import KEPT, REGION
from pipeline_ir.control import graph_ops, graphs
from pipeline_ir.editing import clone_ops, relocate, replacing
from pipeline_ir.traversal import arguments_of, functions_by_name, returned_values, top_level_ops
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import callee_name
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops, generalize
from pipeline_kernels._passes.common.normal_form import op_problems, refuse, signature_problems
from pipeline_kernels._passes.normalize.custom_ops import attach_kernels
from pipeline_kernels._passes.normalize.expansions import expansion
from pipeline_kernels._passes.normalize.measures import pin_measures
from pipeline_kernels._passes.normalize.regions import outline_regions


@module_pass(
    needs="linalg, tensor and scf ops on static shapes, with no `quant` op",
    leaves="Normal form: generics, views, pads, concats, updates, and loops and branches of one call each",
)
def normalize(module: ir.Module, options: KernelOptions) -> None:
    """Inline calls, and rewrite every op as one of the few that later passes know. Refuse what is left."""
    attach_kernels(module, options)
    functions = functions_by_name(module)
    for op in [op for function in functions.values() for op in graph_ops(function)]:
        if (expand := expansion(op)) is not None:
            with replacing(op) as replace:
                replace(*expand(op))
    generalize(module)
    kept = graphs(module)
    for function in kept:
        _inline_calls(function, functions)
        erase_dead_ops(function)
        pin_measures(function)
        outline_regions(function)
    for function in functions.values():
        if function not in kept:
            function.erase()
    refuse(
        problem
        for function in graphs(module)
        for problem in (*signature_problems(function), *op_problems(top_level_ops(function)))
    )


def _inline_calls(function: ir.Operation, functions: dict[str, ir.Operation]) -> None:
    """The ops of each kept call are marked as one group, which nothing else may join."""
    for number, call in enumerate([op for op in graph_ops(function) if op.name == "func.call"]):
        callee = functions[callee_name(call)]
        if not callee.regions[0].blocks or REGION.is_on(callee):
            continue
        with replacing(call) as replace:
            values = dict(zip(arguments_of(callee), call.operands, strict=True))
            for op in clone_ops(top_level_ops(callee), values):
                # Calls at many places may share a callee.
                relocate(op, call.location)
                if KEPT.is_on(callee) and op.name == "linalg.generic":
                    KEPT.set(op, f"{KEPT.get(callee)}#{number}")
            replace(*(values[value] for value in returned_values(callee)))
