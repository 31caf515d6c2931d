"""Quantize and dequantize as the quant dialect spells them: a cast of the value and a cast of the storage."""

from torch_mlir import ir

from dialect_passes._ir.build import create, tensor_type
from dialect_passes._quant.parameters import Quantization

# On a qcast that multiplies by the scale's reciprocal, as PyTorch does. A bare qcast divides.
RECIPROCAL = "pipeline.reciprocal"


def quantize(value: ir.Value, parameters: Quantization, *, reciprocal: bool = False) -> ir.Value:
    """The integer codes of a float tensor."""
    shape = value.type.shape
    attributes = {RECIPROCAL: ir.UnitAttr.get()} if reciprocal else {}
    quantized = create("quant.qcast", parameters.tensor_type(shape), [value], attributes)
    return create("quant.scast", tensor_type(shape, parameters.storage), [quantized])


def dequantize(codes: ir.Value, parameters: Quantization) -> ir.Value:
    """The floats that a tensor of integer codes stands for."""
    shape = codes.type.shape
    quantized = create("quant.scast", parameters.tensor_type(shape), [codes])
    return create("quant.dcast", tensor_type(shape, parameters.expressed), [quantized])
