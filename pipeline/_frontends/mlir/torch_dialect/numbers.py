"""Python raises where arithmetic on numbers that were read from tensors would give an infinity or NaN."""

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.ops import NUMBERS, builtin_number, is_size
from pipeline._frontends.mlir.torch_values import torch_name
from pipeline._tensor_ops.scalar import Scalar
from pipeline_ir.editing import before

# How the last operand must compare with zero, and the error if it does not.
_CHECKS = {
    **dict.fromkeys(("aten.div", "aten.div.float", "aten.div.int"), ("ne", "a number is divided by zero")),
    "aten.sqrt.int": ("ge", "a negative number has no square root"),
}


def check_numbers(module: ir.Module) -> None:
    for op in [op for op in module_ops(module) if torch_name(op) in _CHECKS]:
        number, (relation, message) = op.operands[-1], _CHECKS[torch_name(op)]
        if is_size(number):
            continue
        if str(number.type) not in NUMBERS:
            pending.refuse(op, f"{torch_name(op)} is not supported for {number.type}")
            continue
        with before(op):
            cf.assert_(Scalar(builtin_number(number)).compare(relation, 0).value, message)
