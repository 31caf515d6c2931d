"""StableHLO computes dynamic sizes as tensors, so its own passes carry the arguments' sizes through it."""

from functools import cache

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.functions import functions
from pipeline._frontends.torch_values import is_dynamic
from pipeline_ir.build import create
from pipeline_ir.context import run_passes
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import arguments_of, top_level_ops

_REFINE = (
    "stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)"
)
_register_passes = cache(_stablehlo.register_stablehlo_passes)


def settle_sizes(module: ir.Module) -> None:
    """Where `?` stays, so does the duty of callers to meet JAX's assertions on it."""
    for function in functions(module):
        ops = top_level_ops(function)
        if any(map(is_dynamic, arguments_of(function))):
            for op in filter(_is_assertion, ops):
                op.erase()
        elif any(is_dynamic(each) for op in ops for each in op.results):
            _refine(function, module)
            continue
        module.body.append(function)  # As `_refine` does, which keeps their order.


def _refine(function: ir.Operation, module: ir.Module) -> None:
    """The passes take a module of one function, and see through no op of another dialect."""
    for op in top_level_ops(function):
        if op.name == "tensor.cast":
            with before(op):
                # Of StableHLO's ops that may change nothing, this one takes every type.
                order = {"permutation": ir.DenseI64ArrayAttr.get(list(range(op.result.type.rank)))}
                replace_op(op, create("stablehlo.transpose", op.result.type, list(op.operands), order))
    _register_passes()
    alone = ir.Module.create()
    alone.body.append(function)
    run_passes(alone, _REFINE)
    module.body.append(alone.body.operations[0])


def _is_assertion(op: ir.Operation) -> bool:
    return op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == "shape_assertion"
