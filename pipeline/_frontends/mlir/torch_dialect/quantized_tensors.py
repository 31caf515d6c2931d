"""Tensors of `!torch.qint8` and its like, in which torch-mlir has spelled PT2E's casts.

One is made from floats or from codes, and is then read as codes or as floats. Any other use is refused.
"""

import numpy as np
from torch_mlir import ir

from pipeline._frontends.aten.call import as_constant
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.ops import read_operands, tensor_of
from pipeline._frontends.mlir.torch_values import (
    element_name,
    from_builtin,
    is_vtensor,
    shape_and_dtype,
    torch_name,
)
from pipeline._tensor_ops.quantization import GivenQuantization, dequantize, per_axis_block, quantize
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir.casts import Rounding
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import producer

_QUANTIZE = "torch.aten.quantize_per_tensor"
_PER_CHANNEL = "torch.aten._make_per_channel_quantized_tensor"
_MAKERS = (_QUANTIZE, _PER_CHANNEL, "torch.aten._make_per_tensor_quantized_tensor")
_READERS = ("torch.aten.int_repr", "torch.aten.dequantize.self", "torch.aten.dequantize.tensor")
_STORAGE = {"!torch.qint8": np.int8, "!torch.quint8": np.uint8, "!torch.qint32": np.int32}


def lower_quantized_tensors(module: ir.Module) -> None:
    for op in module_ops(module):
        maker = producer(op.operands[0], *_MAKERS) if op.name in _READERS else None
        if maker and element_name(maker.result) in _STORAGE:
            try:
                with before(op):
                    replace_op(op, from_builtin(_read(op, maker).value, op.result.type))
            except (CompileError, ModelError) as error:
                pending.refuse(op, f"{torch_name(op)}: {error}")


def _read(reader: ir.Operation, maker: ir.Operation) -> Tensor:
    x, scale, zero, *options = read_operands(list(maker.operands), _tensor)
    storage = np.dtype(_STORAGE[str(element_name(maker.result))])
    if x.dtype != (np.float32 if maker.name == _QUANTIZE else storage):
        raise CompileError(f"{storage.name} codes from {x.dtype.name} are not supported")
    block = per_axis_block(x.shape, options[0]) if maker.name == _PER_CHANNEL else x.shape
    given = GivenQuantization(storage, block, as_constant(scale), as_constant(zero))
    codes = quantize(x, given, Rounding.RECIPROCAL) if maker.name == _QUANTIZE else x
    if reader.name == "torch.aten.int_repr":
        return codes
    return dequantize(codes, given, shape_and_dtype(reader.result)[1])


def _tensor(operand: ir.Value) -> Tensor:
    if not is_vtensor(operand.type):
        raise CompileError("an option that is computed at run time is not supported")
    return tensor_of(operand)
