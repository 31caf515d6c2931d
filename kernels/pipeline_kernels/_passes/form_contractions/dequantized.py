"""Matches a quantized operand, and moves a convolution's zero padding onto its codes."""

from __future__ import annotations

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.dequantized import Dequantized, Number, readings
from pipeline_ir.dtypes import is_float
from pipeline_ir.editing import replacing
from pipeline_ir.traversal import integers, top_level_ops
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.masks import Limit, masked_by, unmasked
from pipeline_kernels._analysis.terms import Term, materialize, pad_value


def match_dequantized(term: Term) -> Dequantized[Term] | None:
    """Reads a term as `(codes - zero) * scale`. Of several readings, it takes that with the most codes."""

    def size(found: Dequantized[Term]) -> tuple[int, int]:
        element = found.codes.term.element
        return size_of(element.value) if element else 0, -found.codes.bits

    return max((x for x in readings(term) if x.has_narrow_codes), key=size, default=None)


def pad_codes(function: ir.Operation) -> None:
    """Rewrites `pad(dequantize(codes), 0)` as `dequantize(pad(codes, zero))`, which the matcher knows."""
    for op in top_level_ops(function):
        if op.name != "tensor.pad" or pad_value(op).constant != 0:
            continue
        source, low, high = op.operands[0], integers(op, "static_low"), integers(op, "static_high")
        point = variables("mask", shape_of(source))
        padded = [index for index, *amounts in zip(point, low, high, strict=True) if any(amounts)]
        inside, limits = unmasked(Term(source, point), lambda filler: filler == 0)
        found = match_dequantized(inside)
        padded += [index for index, _ in limits]
        if not found or not found.is_integer or any(scale.depends_on(*padded) for scale in found.scales):
            continue
        if (
            len(found.scales) <= 1
            and found.rounding == "f32"
            and (not found.zero or _is_a_code(found.zero, found.codes))
        ):
            with replacing(op) as substitute:
                substitute(_dequantize_padded(op, found, point, limits))


def _is_a_code(zero: Number[Term], codes: Number[Term]) -> bool:
    if (constant := zero.term.constant) is None:
        return not zero.term.variables and (zero.term.type, zero.signed) == (codes.term.type, codes.signed)
    value = constant if zero.signed else constant % (1 << zero.bits)
    return 0 <= value + (1 << codes.bits - 1 if codes.signed else 0) < 1 << codes.bits


def _dequantize_padded(
    op: ir.Operation, found: Dequantized[Term], point: tuple[Index, ...], limits: list[Limit]
) -> ir.Value:
    storage, element, shape = found.codes.term.type, type_of(op.result), shape_of(op.result)
    if found.zero is None:
        filler = build.scalar(0, storage)
    elif found.zero.term.constant is not None:
        filler = build.scalar(found.zero.term.constant, storage)
    else:
        filler = build.extract(materialize([found.zero.term], (), (), storage), [])
    codes = masked_by(
        materialize([found.codes.term], point, shape_of(op.operands[0]), storage), limits, filler
    )
    padded = tensors.pad(codes, integers(op, "static_low"), integers(op, "static_high"), filler)
    wider = variables("mask", shape)
    exact = element if is_float(element) else "i32"

    def formula(code: ir.Value, *scales: ir.Value) -> ir.Value:
        subtract = "arith.subf" if is_float(exact) else "arith.subi"
        value = build.apply(subtract, found.codes.convert(code, exact), found.codes.convert(filler, exact))
        for scale in scales:
            value = build.apply("arith.mulf", value, build.convert(scale, exact))
        return build.convert(value, element)

    return materialize([Term(padded, wider), *found.scales], wider, shape, element, formula)
