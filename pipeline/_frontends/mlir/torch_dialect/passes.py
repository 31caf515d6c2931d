"""torch-mlir's own passes, for the ops that have no lowering here."""

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import module_ops, remove_unused_ops, return_of
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.dynamic_views import lower_dynamic_views
from pipeline._frontends.mlir.torch_values import torch_name
from pipeline_ir import signature
from pipeline_ir.context import run_passes
from pipeline_ir.editing import replace_op
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import nested_ops, producer

# These are torch-mlir's own pipelines, less the passes that inline, quantize, and verify its contract.
_DECOMPOSE = (
    "func.func(torch-reduce-op-variants,canonicalize,torch-decompose-complex-ops,"
    "torch-recompose-complex-ops,canonicalize)"
)
_TO_LINALG = (
    "func.func(torch-restructure-non-constant-axes,convert-torch-to-tmtensor{allow-non-finites=true},"
    "canonicalize,convert-torch-to-linalg{allow-non-finites=true},canonicalize,convert-torch-to-scf,"
    "convert-torch-to-arith,convert-torch-to-tensor,memref-expand,canonicalize,"
    "resolve-shaped-type-result-dims,cse),torch-func-backend-type-conversion,func.func(canonicalize)"
)
_CROSSING = "torch_c.from_builtin_tensor"
_FINALIZE = "func.func(torch-finalizing-backend-type-conversion)"


def decompose(module: ir.Module) -> bool:
    """Has torch-mlir decompose the torch ops that are left. Says whether there were any."""
    _cancel_crossings(module)
    ops = [op for op in module_ops(module) if op.name.startswith("torch.")]
    # torch-mlir would stop at the first of these, and without its name.
    for op in [op for op in ops if op.name == "torch.operator"]:
        pending.refuse(op, f"{torch_name(op)} is not supported")
    if ops:
        hiding.hide(module)
        run_passes(module, _DECOMPOSE)
    return bool(ops)


def torch_to_linalg(module: ir.Module) -> None:
    _cancel_crossings(module)
    lower_dynamic_views(module)
    hiding.hide(module)
    run_passes(module, _TO_LINALG)
    remove_unused_ops(module)
    # Finalizing would stop at the first op that is left. The gate lists them all.
    if not any(op.name.startswith(("torch.", pending.REFUSED)) for op in nested_ops(module.operation)):
        run_passes(module, _FINALIZE)


def _cancel_crossings(module: ir.Module) -> None:
    """Folds `to_builtin_tensor(from_builtin_tensor(x))` to `x`, before a constant can lose its sign there."""
    for op in module_ops(module):
        entry = producer(op.operands[0], _CROSSING) if op.name == "torch_c.to_builtin_tensor" else None
        if entry and entry.operands[0].type == op.result.type:
            replace_op(op, entry.operands[0])
    for op in map(return_of, signature.entry_points(module)):
        for position, operand in enumerate(op.operands):
            if entry := producer(operand, _CROSSING):
                op.operands[position] = entry.operands[0]
        update_type(op.parent)
    remove_unused_ops(module)
