"""The `linalg` phase's IR as other toolchains can take it."""

from functools import partial

import numpy as np
from torch_mlir import ir

from dialect_passes import expand_scatter
from pipeline_ir.build import convert, elementwise
from pipeline_ir.constants import make_constant, read_attribute
from pipeline_ir.editing import before, clone_module, retype
from pipeline_ir.structured import Structured
from pipeline_ir.tensors import RESHAPES, reshape
from pipeline_ir.traversal import body_of, is_used, nested_ops

_UNDER_A_BYTE = ("i2", "i4")


def for_other_toolchains(module: ir.Module) -> ir.Module:
    """A copy without what only our own kernels can use."""
    module = clone_module(module)
    expand_scatter(module)
    for op in [op for op in nested_ops(module.operation) if op.name == "arith.constant"]:
        if str(getattr(op.result.type, "element_type", "")) in _UNDER_A_BYTE:
            _store_in_bytes(op)
    return module


def _store_in_bytes(constant: ir.Operation) -> None:
    """IREE cannot place a small constant whose elements are under a byte."""
    with constant.context:
        with before(constant):
            wide = make_constant(read_attribute(constant.attributes["value"]).astype(np.int8))
        _replace_with_bytes(constant, wide)


def _replace_with_bytes(op: ir.Operation, wide: ir.Value) -> None:
    """A generic narrows each element itself where it can, since IREE may fail to compute a narrow tensor."""
    narrow = partial(convert, element=op.result.type.element_type)
    for user, number in [(use.owner.operation, use.operand_number) for use in op.result.uses]:
        if user.name in RESHAPES:
            with before(user):
                reshaped = reshape(wide, user.result.type.shape)
            _replace_with_bytes(user, reshaped)
        elif user.name == "linalg.generic" and number < Structured(user).first_output:
            user.operands[number] = wide
            retype(body_of(user).arguments[number], wide.type.element_type, convert)
    if is_used(op.result):
        with before(op):
            op.result.replace_all_uses_with(elementwise([wide], op.result.type.element_type, narrow))
    op.erase()
