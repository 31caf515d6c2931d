"""Ops on tensors of a quant type that take no notice of its scales."""

from torch_mlir import ir

from pipeline_ir.build import create, tensor_type
from pipeline_ir.constants import make_constant, read_attribute
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import is_quantized
from pipeline_ir.traversal import defined_values, nested_ops

_SIGN_CAST = "builtin.unrealized_conversion_cast"


def run_on_codes(op: ir.Operation) -> None:
    """Gives the op, and those in its regions, integers for quant types. Unsigned codes are `ui8`."""
    with before(op):
        if not len(op.operands):
            values = op.attributes["values" if op.name == "tosa.const" else "value"]
            replace_op(op, from_codes(make_constant(read_attribute(values)), op.result.type))
            return
        for position, operand in enumerate(op.operands):
            if is_quantized(operand.type):
                op.operands[position] = _cast(codes_of(operand), _codes_type(operand.type))
    for result in op.results:
        if is_quantized(result.type):
            retype(result, _codes_type(result.type), from_codes)
    for value in (defined for inner in nested_ops(op) for defined in defined_values(inner)):
        if is_quantized(value.type):
            value.set_type(_codes_type(value.type))


def has_quant_types(op: ir.Operation) -> bool:
    return any(is_quantized(value.type) for value in (*op.operands, *op.results))


def storage_type(quantized: ir.Type) -> ir.Type:
    return tensor_type(quantized.shape, quantized.element_type.storage_type)


def codes_of(quantized: ir.Value) -> ir.Value:
    return create("quant.scast", storage_type(quantized.type), [quantized])


def from_codes(codes: ir.Value, quantized: ir.Type) -> ir.Value:
    return create("quant.scast", quantized, [_cast(codes, storage_type(quantized))])


def _codes_type(quantized: ir.Type) -> ir.Type:
    element = quantized.element_type
    make = ir.IntegerType.get_signless if element.is_signed else ir.IntegerType.get_unsigned
    return tensor_type(quantized.shape, make(element.storage_type.width))


def _cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else create(_SIGN_CAST, type_, [value])
