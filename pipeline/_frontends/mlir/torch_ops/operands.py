"""Reading the operands of a torch op."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.torch_values import RUN_TIME, constant_value, is_vtensor, to_builtin
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array

Lowering = Callable[[ir.Operation], Sequence[ir.Value] | None]


def option(operand: ir.Value) -> Any:
    """An operand that has to be known at compile time."""
    value = constant_value(operand)
    if value is RUN_TIME:
        raise CompileError("an option that is computed at run time is not supported")
    return value


def optional_tensor(operand: ir.Value) -> ir.Value | None:
    return to_builtin(operand) if is_vtensor(operand.type) else option(operand)


def array_or_tensor(operand: ir.Value) -> Array | ir.Value:
    """A number or a tensor, as an array where it is constant."""
    if is_vtensor(operand.type) and constant_value(operand) is RUN_TIME:
        return to_builtin(operand)
    return np.asarray(option(operand))
