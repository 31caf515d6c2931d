"""The one matcher for quantized operands.

By now `quant` casts, torch-mlir's generics and hand-written arithmetic are all the same thing: some spelling
of `(convert(codes) - zero) * scale`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch_mlir import ir

from dialect_passes._ir import build, tensors
from dialect_passes._ir.dtypes import bit_width, is_float
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.ops import integers, shape_of, size_of, top_level_ops, type_of
from pipeline_kernels._analysis.terms import Term, materialize, pad_value
from pipeline_kernels._dispatch.editing import replacing

_MAX_SCALES = 3


@dataclass(frozen=True)
class Number:
    """A term before it was widened or made a float."""

    term: Term
    signed: bool = True

    @staticmethod
    def behind(term: Term) -> Number:
        while operands := term.match("arith.sitofp", "arith.extsi", "arith.extf"):
            (term,) = operands
        operands = term.match("arith.uitofp", "arith.extui")
        return Number(operands[0], signed=False) if operands else Number(term)

    @property
    def bits(self) -> int:
        return bit_width(self.term.type)

    @property
    def is_integer(self) -> bool:
        constant = self.term.constant
        return not is_float(self.term.type) or (constant is not None and constant % 1 == 0)

    def convert(self, value: ir.Value, element: str) -> ir.Value:
        """This number's value in a body, as another type."""
        return build.convert(value, element, signed=self.signed)


@dataclass(frozen=True)
class Dequantized:
    """`(codes - zero) * scales`. `rounding` is the narrowest float type that the product passes through."""

    codes: Number
    zero: Number | None = None
    scales: tuple[Term, ...] = ()
    rounding: str = "f32"

    @staticmethod
    def match(term: Term, depth: int = _MAX_SCALES) -> Dequantized | None:
        if operands := term.match("arith.mulf"):
            sides = [
                (Dequantized.match(x, depth - 1) if depth else None, y) for x, y in (operands, operands[::-1])
            ]
            found = [replace(x, scales=(*x.scales, y)) for x, y in sides if x]
            best = max(found, key=lambda each: each._size, default=None)
            return best and best._rounded(term.type)
        operands = term.match("arith.truncf", "arith.extf")
        if operands and depth and (inner := Dequantized.match(operands[0], depth - 1)) and inner.scales:
            return inner._rounded(term.type)
        number, zero = Number.behind(term), None
        operands = number.term.match("arith.subf", "arith.subi") if number.signed else []
        # A difference in the codes' own type may wrap, so it is itself the code.
        if operands and (codes := Number.behind(operands[0])).bits < number.bits:
            number, zero = codes, Number.behind(operands[1])
        is_converted = number.term.type != term.type
        return Dequantized(number, zero) if is_converted and 1 < number.bits <= 16 else None

    @property
    def terms(self) -> list[Term]:
        return [self.codes.term, *([self.zero.term] if self.zero else []), *self.scales]

    @property
    def is_integer(self) -> bool:
        return not is_float(self.codes.term.type) and (self.zero is None or self.zero.is_integer)

    def substitute(self, values: dict[Index, Index]) -> Dequantized:
        codes, zero = (x and replace(x, term=x.term.substitute(values)) for x in (self.codes, self.zero))
        assert codes is not None
        return Dequantized(codes, zero, tuple(each.substitute(values) for each in self.scales), self.rounding)

    @property
    def _size(self) -> tuple[int, int]:
        """Where a scale is converted too, the codes are the larger tensor."""
        element = self.codes.term.element
        return size_of(element.value) if element else 0, -self.codes.bits

    def _rounded(self, element: str) -> Dequantized:
        return replace(self, rounding=min(self.rounding, element, key=bit_width))


def pad_codes(function: ir.Operation) -> None:
    """Turns zeros around a dequantized tensor into zero points around its codes, for the matcher."""
    for op in top_level_ops(function):
        if op.name != "tensor.pad" or pad_value(op).constant != 0:
            continue
        source, low, high = op.operands[0], integers(op, "static_low"), integers(op, "static_high")
        point = variables("p", shape_of(source))
        padded = [index for index, *amounts in zip(point, low, high, strict=True) if any(amounts)]
        found = Dequantized.match(Term(source, point))
        if not found or not found.is_integer or any(each.depends_on(*padded) for each in found.scales):
            continue
        if (
            len(found.scales) <= 1
            and found.rounding == "f32"
            and (not found.zero or _is_a_code(found.zero, found.codes))
        ):
            with replacing(op) as substitute:
                substitute(_dequantize_padded(op, found, point))


def _is_a_code(zero: Number, codes: Number) -> bool:
    if (constant := zero.term.constant) is None:
        return not zero.term.variables and (zero.term.type, zero.signed) == (codes.term.type, codes.signed)
    value = constant if zero.signed else constant % (1 << zero.bits)
    return 0 <= value + codes.signed * (1 << codes.bits - 1) < 1 << codes.bits


def _dequantize_padded(op: ir.Operation, found: Dequantized, point: tuple[Index, ...]) -> ir.Value:
    storage, element, shape = found.codes.term.type, type_of(op.result), shape_of(op.result)
    if found.zero is None:
        filler = build.scalar(0, storage)
    elif found.zero.term.constant is not None:
        filler = build.scalar(found.zero.term.constant, storage)
    else:
        filler = build.extract(materialize([found.zero.term], (), (), storage), [])
    codes = materialize([found.codes.term], point, shape_of(op.operands[0]), storage)
    padded = tensors.pad(codes, integers(op, "static_low"), integers(op, "static_high"), filler)
    wider = variables("p", shape)
    exact = element if is_float(element) else "i32"

    def formula(code: ir.Value, *scales: ir.Value) -> ir.Value:
        subtract = "arith.subf" if is_float(exact) else "arith.subi"
        value = build.apply(subtract, found.codes.convert(code, exact), found.codes.convert(filler, exact))
        for scale in scales:
            value = build.apply("arith.mulf", value, build.convert(scale, exact))
        return build.convert(value, element)

    return materialize([Term(padded, wider), *found.scales], wider, shape, element, formula)
