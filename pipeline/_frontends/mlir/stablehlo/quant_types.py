"""By StableHLO's specification, an op on quant types dequantizes, computes in floats and quantizes."""

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.dialects.codes import has_quant_types, run_on_codes
from pipeline._frontends.mlir.stablehlo.integer_sums import run_on_integers
from pipeline._frontends.mlir.stablehlo.moves import MOVES
from pipeline._frontends.mlir.stablehlo.node import is_hlo, name_of
from pipeline_ir.build import create, tensor_type
from pipeline_ir.casts import Rounding
from pipeline_ir.editing import before, replace_op, retype
from pipeline_ir.quantization import Quantization, is_quantized
from pipeline_ir.traversal import body_of

CASTS = ("uniform_quantize", "uniform_dequantize")
_MOVES = frozenset({*MOVES, "bitcast_convert", "constant", "get_dimension_size", "tosa.scatter"}) - {
    "concatenate"
}
_REDUCTIONS = ("reduce", "reduce_window")


def problem(op: ir.Operation) -> str | None:
    if not has_quant_types(op) or _keeps_codes(op):
        return None
    if name_of(op) in _REDUCTIONS:
        return "on quant types is supported only as a maximum or a minimum"
    return "is not supported on quant types" if len(op.regions) or len(op.results) != 1 else None


def spell_out(module: ir.Module) -> bool:
    """Leaves no quant type on an op of StableHLO. Says whether there was any."""
    ops = [op for op in module_ops(module) if is_hlo(op) and has_quant_types(op)]
    for op in ops:
        if run_on_integers(op):
            continue
        if name_of(op) in CASTS:
            with before(op):
                replace_op(op, _quantized(_dequantized(op.operands[0]), op.result.type))
        else:
            (run_on_codes if _keeps_codes(op) else _run_on_floats)(op)
    return bool(ops)


def _keeps_codes(op: ir.Operation) -> bool:
    """Whether each code of the result is one of an operand's."""
    if name_of(op) in _MOVES:
        return True
    elements = {value.type.element_type for value in (*op.operands, *op.results)}
    if name_of(op) in _REDUCTIONS:
        body = [inner.name for inner in body_of(op).operations]
        return len(elements) == 1 and body[:-1] in (["stablehlo.maximum"], ["stablehlo.minimum"])
    return op.name == "stablehlo.concatenate" and len(elements) == 1


def _run_on_floats(op: ir.Operation) -> None:
    with before(op):
        for position, operand in enumerate(op.operands):
            op.operands[position] = _dequantized(operand)
    if is_quantized(op.result.type):
        retype(op.result, _expressed(op.result.type), _quantized)


def _dequantized(value: ir.Value) -> ir.Value:
    return create("quant.dcast", _expressed(value.type), [value]) if is_quantized(value.type) else value


def _quantized(value: ir.Value, type_: ir.Type) -> ir.Value:
    if not is_quantized(type_):
        return value
    marks = Rounding.ZERO_FIRST.marks if Quantization.of(type_).zeros.any() else {}
    return create("quant.qcast", type_, [value], marks)


def _expressed(quantized: ir.Type) -> ir.Type:
    return tensor_type(quantized.shape, quantized.element_type.expressed_type)
