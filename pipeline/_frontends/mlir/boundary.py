"""Signless storage types everywhere, with what they lose recorded on the entry points."""

from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline._frontends.common.functions import functions, return_of
from pipeline._frontends.mlir.dialects.codes import codes_of, from_codes, storage_type
from pipeline._frontends.mlir.torch_values import is_vtensor, shape_and_dtype
from pipeline_ir import signature
from pipeline_ir.attributes import CODES, DTYPE
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import is_quantized
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import body_of, defined_values, nested_ops
from pipeline_ir.values import is_tensor

_SIGN_CASTS = ("tensor.bitcast", "builtin.unrealized_conversion_cast")


def record_port_types(module: ir.Module) -> None:
    """That integers are unsigned, and the scales of codes."""
    for function in signature.entry_points(module):
        type_ = function.attributes["function_type"].value
        for types, read, write in (
            (type_.inputs, signature.argument_attributes, signature.set_argument_attributes),
            (type_.results, signature.result_attributes, signature.set_result_attributes),
        ):
            attributes = read(function)
            for port, own in zip(attributes, types, strict=True):
                if name := _unsigned_name(own):
                    DTYPE.set(port, name)
                if isinstance(element := getattr(own, "element_type", own), quant.UniformQuantizedType):
                    CODES.set(port, (element.scale, element.zero_point))
            if any(attributes):
                write(function, attributes)


def _unsigned_name(type_: ir.Type) -> str | None:
    if is_vtensor(type_):
        name = shape_and_dtype(type_)[1].name
        return name if name.startswith("u") else None
    element = type_.element_type if isinstance(type_, ir.ShapedType) else type_
    if isinstance(element, quant.QuantizedType) and isinstance(element.storage_type, ir.IntegerType):
        return None if element.is_signed else dtype_of(f"ui{element.storage_type.width}").name
    return dtype_of(element).name if isinstance(element, ir.IntegerType) and element.is_unsigned else None


def expose_storage_types(module: ir.Module) -> None:
    """Quantized arguments and results cross the boundary as their codes."""
    for function in signature.entry_points(module):
        body, terminator = body_of(function), return_of(function)
        for argument in body.arguments:
            if is_tensor(argument) and is_quantized(argument.type):
                retype(argument, storage_type(argument.type), from_codes)
        for position, result in enumerate(terminator.operands):
            if is_tensor(result) and is_quantized(result.type):
                with before(terminator):
                    terminator.operands[position] = codes_of(result)
        update_type(function)


def drop_signs(module: ir.Module) -> None:
    """si8 and ui8 become i8. The ops that read a value already say how."""
    for op in nested_ops(module.operation):
        for value in defined_values(op):
            if signless := _signless(value.type):
                value.set_type(signless)
                if op.name == "arith.constant":
                    op.attributes["value"] = make_attribute(read_attribute(op.attributes["value"]))
    for op in nested_ops(module.operation):
        if op.name in _SIGN_CASTS and [operand.type for operand in op.operands] == op.results.types:
            replace_op(op, *op.operands)
    for function in functions(module):
        update_type(function)


def _signless(type_: ir.Type) -> ir.Type | None:
    element = type_.element_type if isinstance(type_, ir.RankedTensorType) else type_
    if not isinstance(element, ir.IntegerType) or element.is_signless:
        return None
    signless = ir.IntegerType.get_signless(element.width)
    return signless if element is type_ else ir.RankedTensorType.get(type_.shape, signless)
