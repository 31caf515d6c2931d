"""An op of the torch dialect as an opaque op. It is the op that a PyTorch program would give."""

from torch_mlir import ir

from pipeline._frontends.aten.opaque_calls import opaque_call
from pipeline._frontends.mlir.torch_dialect.ops import (
    NUMBERS,
    operands_of,
    read_operands,
    replace_call,
    results_of,
    tensor_or_number,
)
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    RUN_TIME,
    builtin_type,
    constant_value,
    from_builtin,
    has_known_type,
    shape_and_dtype,
    torch_name,
    without_overload,
)
from pipeline._tensor_ops.opaque import admits
from pipeline_ir.attributes import EFFECTS
from pipeline_ir.editing import before
from pipeline_ir.opaque import opaque_name


def leave_opaque(op: ir.Operation) -> bool:
    """Says whether it could. Operands go by their names in the schema, or else as `arg0`, `arg1`, ..."""
    name, overload = without_overload(torch_name(op))
    if not all(map(has_known_type, results_of(op))) or not all(map(_can_pass, operands_of(op))):
        return False
    if not admits(opaque_name(name)):
        return False
    known = OPERAND_NAMES.get(torch_name(op), ())
    keys = [*known, *(f"arg{position}" for position in range(len(known), len(op.operands)))]
    types = [(tuple(builtin_type(old.type).shape), shape_and_dtype(old)[1]) for old in results_of(op)]
    with before(op):
        arguments = dict(zip(keys, read_operands(list(op.operands), tensor_or_number), strict=False))
        tensors = opaque_call(name, overload, arguments, types)
        results = [from_builtin(x.value, old.type) for x, old in zip(tensors, results_of(op), strict=True)]
    if tensors and EFFECTS.is_on(op):
        EFFECTS.set(tensors[0].value.owner, True)
    replace_call(op, results)
    return True


def _can_pass(operand: ir.Value) -> bool:
    return has_known_type(operand) or str(operand.type) in NUMBERS or constant_value(operand) is not RUN_TIME
