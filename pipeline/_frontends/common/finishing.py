"""The last steps of a front end that has built its linalg with the tensor ops."""

from torch_mlir import ir

from pipeline._frontends.common import opaque
from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._frontends.common.in_place import update_in_place
from pipeline._tensor_ops.kept import outline_kept_ops
from pipeline_ir.context import run_passes


def finish_module(module: ir.Module) -> None:
    """Leaves the IR that the `imported` phase promises."""
    remove_unused_ops(module)
    outline_kept_ops(module)
    opaque.hide(module)
    # Two masks of one index fold into one only once they share their condition.
    run_passes(module, "func.func(cse,canonicalize,cse)")
    update_in_place(module)
    opaque.reveal(module)
    remove_unused_ops(module)
