"""The `linalg` phase's IR as other toolchains can take it."""

import numpy as np
from torch_mlir import ir

from dialect_passes import expand_scatter
from pipeline_ir.build import convert, elementwise
from pipeline_ir.constants import make_constant, read_attribute
from pipeline_ir.editing import before, clone_module, replace_op
from pipeline_ir.traversal import nested_ops

_UNDER_A_BYTE = ("i2", "i4")


def for_other_toolchains(module: ir.Module) -> ir.Module:
    """A copy without what only our own kernels can use."""
    module = clone_module(module)
    expand_scatter(module)
    for op in nested_ops(module.operation):
        if op.name == "arith.constant" and str(getattr(op.result.type, "element_type", "")) in _UNDER_A_BYTE:
            _store_in_bytes(op)
    return module


def _store_in_bytes(constant: ir.Operation) -> None:
    """IREE cannot place a small constant whose elements are under a byte."""
    element = constant.result.type.element_type
    with constant.context, before(constant):
        wide = make_constant(read_attribute(constant.attributes["value"]).astype(np.int8))
        replace_op(constant, elementwise([wide], element, lambda code: convert(code, element)))
