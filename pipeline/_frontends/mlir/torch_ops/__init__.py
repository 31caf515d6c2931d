"""Torch ops that we lower ourselves, because torch-mlir has no lowering or loses what the op says."""

from types import MappingProxyType

from torch_mlir import ir

from pipeline._frontends.common import opaque
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.common.torch_values import is_dynamic, replace, torch_name
from pipeline._frontends.mlir.torch_ops import attention, bags, copies, quantized, rowwise
from pipeline_errors import CompileError, ModelError
from pipeline_ir.editing import before
from pipeline_ir.locations import describe_location

_FAMILIES = (attention, bags, copies, quantized, rowwise)
OWN_LOWERINGS = MappingProxyType(
    {name: each for family in _FAMILIES for name, each in family.LOWERINGS.items()}
)


def is_lowered_here(op: ir.Operation) -> bool:
    if torch_name(op) not in OWN_LOWERINGS:
        return False
    return not any(map(is_dynamic, [*op.operands, *op.results])) or quantized.takes_dynamic_sizes(op)


def lower_own_ops(module: ir.Module) -> None:
    """A lowering builds the op's results as builtin tensors, or returns None to leave it to torch-mlir."""
    for op in [op for op in module_ops(module) if is_lowered_here(op)]:
        try:
            with before(op):
                results = OWN_LOWERINGS[torch_name(op)](op)
                if results is not None:
                    replace(op, *results)
        except CompileError as error:
            opaque.refuse(op, f"{torch_name(op)}: {error}")
        except ModelError as error:
            raise ModelError(f"{describe_location(op.location)}: {torch_name(op)}: {error}") from None
