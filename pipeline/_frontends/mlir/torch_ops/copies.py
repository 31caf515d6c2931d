"""Copies into another type or dimension order. Layout is the back end's choice: only the type stays."""

from types import MappingProxyType

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline._frontends.common.torch_values import shape_and_dtype, to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering
from pipeline_ir.build import astype, elementwise, scalar
from pipeline_ir.predicates import compare


def _copy(op: ir.Operation) -> list[ir.Value]:
    source, target = shape_and_dtype(op.operands[0])[1], shape_and_dtype(op.result)[1]

    def body(value: ir.Value) -> ir.Value:
        if target != np.bool_:
            return astype(value, target, source)
        if isinstance(value.type, ir.FloatType):
            return arith.cmpf(arith.CmpFPredicate.UNE, value, scalar(0, value.type))
        return compare("ne", value, scalar(0, value.type))

    x = to_builtin(op.operands[0])
    return [x if source == target else elementwise([x], target, body)]


LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {
        "dim_order_ops._to_dim_order_copy": _copy,
        "dim_order_ops._clone_dim_order": _copy,
    }
)
