"""Integers of widths that no buffer holds, such as the codes of a 3-bit quant type, in the next wider type.

A plain integer is kept sign-extended, and a quant type keeps its range. Weights are packed by their values,
so codes of 5 and 6 bits still take that many on the device.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline._frontends.common.functions import functions, return_of
from pipeline._frontends.mlir import pending
from pipeline_ir import build, signature
from pipeline_ir.attributes import DTYPE
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.dtypes import holder_of
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import Quantization, is_quantized, storage_name
from pipeline_ir.remembering import remembered
from pipeline_ir.signature import update_type
from pipeline_ir.traversal import arguments_of, defined_values, nested_ops, returned_values
from pipeline_ir.values import element_name, is_tensor

_SIGNED = ("arith.extsi", "arith.trunci", "arith.sitofp", "arith.fptosi", "arith.index_cast")
_UNSIGNED = ("arith.extui", "arith.uitofp", "arith.fptoui", "arith.index_castui")
# Extending the sign changes neither bitwise ops nor either order.
_UNCHANGED = tuple(
    f"arith.{name}"
    for name in ("select", "cmpi", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui", "constant")
)


def widen_odd_integers(module: ir.Module) -> None:
    for function in functions(module):
        ops = nested_ops(function)
        if not any(_wider(value.type) for op in ops for value in defined_values(op)):
            continue
        for op in ops:
            _refuse_arithmetic(op)
        ops = nested_ops(function)
        bits = {x: _bits(x.type) for op in ops for x in defined_values(op) if _wider(x.type)}
        steps = [(op, [*map(bits.get, (*op.operands, *op.results))]) for op in ops if len(op.results) == 1]
        returned = list(map(bits.get, returned_values(function)))
        for value in bits:
            value.set_type(_wider(value.type))
        for op, widths in steps:
            if any(widths):
                _widen(op, widths[0], widths[-1])
        _widen_ports(function, bits, returned)


def _widen_ports(
    function: ir.Operation, bits: Mapping[ir.Value, int], returned: Sequence[int | None]
) -> None:
    """A caller gives the low bits. A port that was marked as unsigned stays so."""
    end = return_of(function)
    inputs, outputs = signature.argument_attributes(function), signature.result_attributes(function)
    for position, width in enumerate(returned):
        if width and DTYPE.is_on(outputs[position]) and not is_quantized(end.operands[position].type):
            with before(end):
                end.operands[position] = _low_bits(end.operands[position], width)
    for port, value in zip((*inputs, *outputs), (*arguments_of(function), *end.operands), strict=True):
        if DTYPE.is_on(port) and DTYPE.of(port).startswith("uint"):
            DTYPE.set(port, f"uint{_bits(value.type)}")
    for argument in arguments_of(function):
        if argument in bits and not is_quantized(argument.type):
            _extend_for_users(argument, bits[argument])
    update_type(function)
    signature.set_argument_attributes(function, inputs)
    signature.set_result_attributes(function, outputs)


def _refuse_arithmetic(op: ir.Operation) -> None:
    if op.name.startswith(("arith.", "math.", "tensor.bitcast")):
        odd = [value.type for value in (*op.operands, *op.results) if _wider(value.type)]
        if odd and op.name not in (*_SIGNED, *_UNSIGNED, *_UNCHANGED):
            pending.refuse(op, f"{op.name} is not supported for {element_name(odd[0])}: extend it first")


def _widen(op: ir.Operation, read: int | None, written: int | None) -> None:
    """Its types are already the wide ones. `read` and `written` are the odd widths that they had."""
    with before(op):
        if op.name in ("arith.constant", "tosa.const"):
            key = "values" if op.name == "tosa.const" else "value"
            numbers, type_ = read_attribute(op.attributes[key]), op.result.type
            op.attributes[key] = (
                make_attribute(numbers) if is_tensor(op.result) else ir.IntegerAttr.get(type_, int(numbers))
            )
        elif op.name in (*_SIGNED, *_UNSIGNED):
            signed, element = op.name in _SIGNED, element_name(op.result.type)
            x = op.operands[0] if signed or not read else _low_bits(op.operands[0], read)
            x = _mapped(x, element, lambda number: build.convert(number, element, signed=signed))
            replace_op(op, _extended(x, written) if written else x)
        elif op.name == "quant.scast" and read:
            if _is_unsigned(op.result.type):
                op.operands[0] = _low_bits(op.operands[0], read)
            elif _is_unsigned(op.operands[0].type):
                _extend_for_users(op.result, read)


def _extend_for_users(value: ir.Value, bits: int) -> None:
    retype(value, value.type, lambda x, _: _extended(x, bits))


def _low_bits(x: ir.Value, bits: int) -> ir.Value:
    return _mapped(
        x, element_name(x.type), lambda a: build.apply("arith.andi", a, build.scalar((1 << bits) - 1, a.type))
    )


def _extended(x: ir.Value, bits: int) -> ir.Value:
    def body(number: ir.Value) -> ir.Value:
        spare = build.scalar(number.type.width - bits, number.type)
        return build.apply("arith.shrsi", build.apply("arith.shli", number, spare), spare)

    return _mapped(x, element_name(x.type), body)


def _mapped(x: ir.Value, element: str, body: Callable[[ir.Value], ir.Value]) -> ir.Value:
    return build.elementwise([x], element, body) if is_tensor(x) else body(x)


def _is_unsigned(type_: ir.Type) -> bool:
    return is_quantized(type_) and not getattr(type_, "element_type", type_).is_signed


def _bits(type_: ir.Type) -> int:
    element = getattr(type_, "element_type", type_)
    return int((element.storage_type if is_quantized(element) else element).width)


@remembered
def _wider(type_: ir.Type) -> ir.Type | None:
    """None for a type that needs no other."""
    is_ranked = isinstance(type_, ir.RankedTensorType)
    element = type_.element_type if is_ranked else type_
    if isinstance(element, ir.IntegerType) and (name := holder_of(str(element))) != str(element):
        return build.tensor_type(type_.shape, name) if is_ranked else build.as_type(name)
    if is_ranked and isinstance(element, quant.QuantizedType):
        narrow = storage_name(element)
        if holder_of(narrow) != narrow:
            return replace(Quantization.of(type_), storage=holder_of(narrow)).tensor_type(type_.shape)
    return None
