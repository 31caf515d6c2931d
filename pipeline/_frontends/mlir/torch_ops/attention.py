"""aten.scaled_dot_product_attention, whose lowering in torch-mlir refuses or mishandles most masks."""

from types import MappingProxyType

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.torch_values import to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering, option, optional_tensor
from pipeline._tensor_ops.attention import attention
from pipeline_errors import CompileError
from pipeline_ir.build import generate
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import broadcast, reshape
from pipeline_ir.values import shape_of


def _attention(op: ir.Operation) -> list[ir.Value]:
    query, key, value = (to_builtin(op.operands[each]) for each in range(3))
    dropout, is_causal, scale, grouped = (option(op.operands[each]) for each in range(4, 8))
    if dropout:
        raise CompileError("dropout draws random numbers, which is not supported")
    mask = optional_tensor(op.operands[3])
    if is_causal:
        mask = generate([shape_of(query)[-2], shape_of(key)[-2]], np.bool_, lambda at: compare("uge", *at))
    if grouped:
        key, value = (_repeat_heads(each, shape_of(query)[-3]) for each in (key, value))
    return [attention(query, key, value, mask, scale)]


def _repeat_heads(tensor: ir.Value, heads: int) -> ir.Value:
    *batch, own, length, width = shape_of(tensor)
    repeated = broadcast(tensor, [*batch, own, heads // own, length, width], [len(batch) + 1])
    return reshape(repeated, [*batch, heads, length, width])


LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {"aten.scaled_dot_product_attention": _attention}
)
