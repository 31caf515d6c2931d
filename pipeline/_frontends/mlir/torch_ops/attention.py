"""aten.scaled_dot_product_attention, whose lowering in torch-mlir refuses or mishandles most masks."""

from types import MappingProxyType

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.torch_values import to_builtin
from pipeline._frontends.mlir.torch_ops.operands import Lowering, option, optional_tensor
from pipeline._tensor_ops.attention import attention, causal_mask
from pipeline._tensor_ops.indexing import counting
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError


def _attention(op: ir.Operation) -> list[ir.Value]:
    query, key, value = (Tensor.of(to_builtin(op.operands[position])) for position in range(3))
    dropout, is_causal, scale = (option(op.operands[position]) for position in range(4, 7))
    if dropout:
        raise CompileError("dropout draws random numbers, which is not supported")
    masks = [] if (mask := optional_tensor(op.operands[3])) is None else [Tensor.of(mask)]
    if is_causal:
        masks = [causal_mask(counting(0, query.shape[-2], 1, np.int32), key.shape[-2])]
    return [attention(query, key, value, masks, scale=scale, zeroes_empty_rows=True).value]


LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {"aten.scaled_dot_product_attention": _attention}
)
