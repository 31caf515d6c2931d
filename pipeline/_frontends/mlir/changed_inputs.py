"""Inputs that MLIR changes in place, as results that are marked `pipeline.changes`."""

from torch_mlir import ir

from pipeline._frontends.mlir.variables import Variable
from pipeline_ir import signature
from pipeline_ir.attributes import CHANGES, SIZES, STATE
from pipeline_ir.traversal import arguments_of

_MUTABLE, _READ, _WRITE = "!torch.tensor", "torch.copy.to_vtensor", "torch.overwrite.tensor.contents"


def legalize_mutable_inputs(module: ir.Module) -> None:
    """torch-mlir's importer gives a changed input a mutable type, and only reads or overwrites it whole."""
    for function in signature.entry_points(module):
        for position, argument in enumerate(_inputs(function)):
            if not isinstance(argument.type, ir.ShapedType) and str(argument.type).startswith(_MUTABLE):
                _legalize(function, argument, position)


def _legalize(function: ir.Operation, argument: ir.Value, position: int) -> None:
    users = [use.owner.operation for use in argument.uses]
    if all(op.name in (_READ, _WRITE) and op.parent == function for op in users):
        argument.set_type(ir.Type.parse(str(argument.type).replace(_MUTABLE, "!torch.vtensor", 1)))
        variable = Variable(lambda op: op.name in (_READ, _WRITE) and op.operands[-1] == argument, _WRITE)
        variable.thread(function, argument, CHANGES.entry(position))


def _inputs(function: ir.Operation) -> list[ir.Value]:
    pairs = zip(arguments_of(function), signature.argument_attributes(function), strict=True)
    return [argument for argument, known in pairs if not (STATE.is_on(known) or SIZES.is_on(known))]
