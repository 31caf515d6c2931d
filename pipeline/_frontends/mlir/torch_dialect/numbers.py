"""Numbers that are read from tensors. Python raises where their arithmetic gives an infinity or NaN."""

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.ops import NUMBERS, builtin_number, is_size, tensor_of
from pipeline._frontends.mlir.torch_values import has_known_type, is_dynamic, torch_name
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline_ir import build
from pipeline_ir.editing import before, replace_op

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


def lower_truth_tests(module: ir.Module) -> None:
    """`bool(x)`, by which a loop or a branch reads its condition."""
    for op in [op for op in module_ops(module) if torch_name(op) == "aten.Bool.Tensor"]:
        if has_known_type(op.operands[0]) and not is_dynamic(op.operands[0]):
            with before(op):
                flag = cast(reshape(tensor_of(op.operands[0]), ()), np.bool_).unchecked_at().value
                replace_op(op, build.create("torch_c.from_i1", op.result.type, [flag]))
