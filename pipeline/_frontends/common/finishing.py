"""The last steps of a front end that has built its linalg with the tensor ops."""

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import functions, remove_unused_ops
from pipeline._frontends.common.in_place import update_in_place
from pipeline._frontends.common.outlining import outline_kept_ops
from pipeline._frontends.common.random_state import add_random_state
from pipeline_ir.context import run_passes
from pipeline_ir.measured import read_from_ops


def finish_module(module: ir.Module) -> None:
    """Leaves the IR that the `imported` phase promises."""
    add_random_state(module)
    for function in functions(module):
        read_from_ops(function)
    remove_unused_ops(module)
    outline_kept_ops(module)
    hiding.hide(module)
    # Two masks of one index fold into one only once they share their condition.
    run_passes(module, "func.func(cse,canonicalize,cse)")
    update_in_place(module)
    hiding.reveal(module)
    remove_unused_ops(module)
