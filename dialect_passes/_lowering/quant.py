"""The quant dialect to arithmetic. Upstream's `lower-quant-ops` truncates and wraps."""

from torch_mlir import ir

from dialect_passes._quant.arithmetic import ElementFunction, dequantize_formula, evaluate, quantize_formula
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.attributes import DTYPE
from pipeline_ir.casts import Rounding
from pipeline_ir.editing import before, replace_op
from pipeline_ir.foreign import own_operation
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import element_types, is_opaque, record_elements
from pipeline_ir.quantization import Quantization, has_dynamic_blocks, is_quantized, storage_name
from pipeline_ir.traversal import defined_values, nested_ops


def lower_quant(module: ir.Module | ir.Operation) -> None:
    """Turns each quant cast into one `linalg.generic`, and each quant type into its storage type."""
    with own_operation(module).context:
        ops = nested_ops(module.operation)
        formulas = [(op, _formula(op)) for op in ops if op.name in ("quant.qcast", "quant.dcast")]
        storage_casts = [op for op in ops if op.name == "quant.scast"]
        for op in filter(is_opaque, ops):
            record_elements(op, *element_types(op))
        for op in ops:
            _use_storage_types(op)
        for op, formula in formulas:
            with before(op):
                replace_op(op, evaluate(formula, op.operands[0]))
        for op in storage_casts:
            replace_op(op, op.operands[0])


def _formula(op: ir.Operation) -> ElementFunction:
    quantized = op.result.type if op.name == "quant.qcast" else op.operands[0].type
    if isinstance(quantized, ir.UnrankedTensorType) or has_dynamic_blocks(quantized):
        raise CompileError(f"{describe_location(op.location)}: {op.name} needs a static shape here")
    if op.name == "quant.qcast":
        return quantize_formula(Quantization.of(quantized), rounding=Rounding.of(op))
    return dequantize_formula(Quantization.of(quantized))


def _use_storage_types(op: ir.Operation) -> None:
    for value in defined_values(op):
        if is_quantized(value.type):
            with op.location:
                value.set_type(_storage_type(value.type))
    if op.name == "func.func":
        with op.location:
            _rewrite_signature(op)


def _rewrite_signature(function: ir.Operation) -> None:
    type_ = function.attributes["function_type"].value
    inputs, results = list(type_.inputs), list(type_.results)
    if not any(map(is_quantized, inputs + results)):
        return
    signature.set_argument_attributes(
        function, _mark_unsigned(inputs, signature.argument_attributes(function))
    )
    signature.set_result_attributes(function, _mark_unsigned(results, signature.result_attributes(function)))
    lowered = ir.FunctionType.get(list(map(_storage_type, inputs)), list(map(_storage_type, results)))
    function.attributes["function_type"] = ir.TypeAttr.get(lowered)


def _mark_unsigned(
    types: list[ir.Type], attributes: list[dict[str, ir.Attribute]]
) -> list[dict[str, ir.Attribute]]:
    """The storage type is signless, so the signature has to say what the quant type said."""
    for type_, entries in zip(types, attributes, strict=True):
        element = getattr(type_, "element_type", type_)
        if is_quantized(element) and not element.is_signed:
            DTYPE.set(entries, DTYPE.get(entries) or f"uint{element.storage_type.width}")
    return attributes


def _storage_type(type_: ir.Type) -> ir.Type:
    if not is_quantized(type_):
        return type_
    storage = ir.Type.parse(storage_name(getattr(type_, "element_type", type_)))
    if isinstance(type_, ir.UnrankedTensorType):
        return ir.UnrankedTensorType.get(storage)
    return (
        ir.RankedTensorType.get(type_.shape, storage) if isinstance(type_, ir.RankedTensorType) else storage
    )
