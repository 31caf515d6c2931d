"""Inputs that MLIR changes in place, as results that are marked `pipeline.changes`."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.common.functions import return_of
from pipeline_ir import signature
from pipeline_ir.attributes import CHANGES, SIZES, STATE
from pipeline_ir.editing import before, replace_op
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import arguments_of, top_level_ops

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
        accesses = [op for op in top_level_ops(function) if op in users]
        thread_argument(function, argument, accesses, _WRITE, CHANGES.entry(position))


def thread_argument(
    function: ir.Operation,
    argument: ir.Value,
    accesses: Sequence[ir.Operation],
    store: str,
    mark: dict[str, ir.Attribute],
) -> None:
    """Replaces the loads and stores of a variable, whose first value is `argument`, by the values themselves.

    If the variable changes, its last value becomes a result with the attributes `mark`.
    """
    current, results = argument, signature.result_attributes(function)
    for op in accesses:
        if op.name == store:
            current = op.operands[0]
            op.erase()
        else:
            replace_op(op, current)
    if current != argument:
        terminator = return_of(function)
        with before(terminator):
            ir.Operation.create("func.return", operands=[*terminator.operands, current])
        terminator.erase()
        results.append(mark)
    update_type(function)
    signature.set_result_attributes(function, results)


def _inputs(function: ir.Operation) -> list[ir.Value]:
    pairs = zip(arguments_of(function), signature.argument_attributes(function), strict=True)
    return [argument for argument, known in pairs if not (STATE.is_on(known) or SIZES.is_on(known))]
