"""Arithmetic and comparisons of two tensors of codes."""

import numpy as np

from pipeline._frontends.litert.codes import fractions
from pipeline._frontends.litert.codes.coding import (
    BYTES,
    Coding,
    activated,
    codings,
    input_port,
    ratio_of,
    rescaled,
)
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import RELATIONS
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir.fixed_point import FixedPoint


def _sum(node: Node) -> Tensor:
    """ADD or SUB. The operands meet at a finer scale, with so many more `bits`."""
    left, right, result = codings(node, 2)
    name, bits = node.op.lower(), 15 if result.dtype == np.int16 else 20
    has_powers = all(coding.power is not None for coding in (left, right, result))
    if result.dtype == np.int16 and has_powers and node.option("potScaleInt16"):
        return _sum_by_shifts(node, left, right, result)
    unit = 2 * max(left.scale, right.scale) / 2**bits

    def body(a: Scalar, b: Scalar) -> Scalar:
        total = _refined(a, left, unit, bits).binary(name, _refined(b, right, unit, bits))
        return result.code(rescaled(total, unit / result.scale))

    return elementwise(body, node[0], node[1])


def _refined(code: Scalar, coding: Coding, unit: float, bits: int) -> Scalar:
    """In steps of `unit`, by way of a left shift."""
    ratio = coding.scale / (unit * 2**bits)
    return coding.steps(code) << bits - 1 if ratio == 0.5 else rescaled(coding.steps(code) << bits, ratio)


def _sum_by_shifts(node: Node, left: Coding, right: Coding, result: Coding) -> Tensor:
    """For int16 whose scales are all powers of two."""
    shifts = [(result.power or 0) - (coding.power or 0) for coding in (left, right)]
    if min(shifts) != 0:
        raise ModelError("with scales that are powers of two, the result must have the larger of its inputs'")

    def body(*codes: Scalar) -> Scalar:
        a, b = (
            fractions.shifted_right(coding.steps(code), min(shift, 31)) if shift else coding.steps(code)
            for code, coding, shift in zip(codes, (left, right), shifts, strict=True)
        )
        return result.code(a.binary(node.op.lower(), b))

    return elementwise(body, node[0], node[1])


def _mul(node: Node) -> Tensor:
    if node[0].dtype == node[1].dtype == np.int16 != node.dtype:
        return _narrowing_mul(node)
    left, right, result = codings(node, 2)
    ratio = ratio_of([left.scale, right.scale], [result.scale])
    return elementwise(
        lambda a, b: result.code(rescaled(left.steps(a) * right.steps(b), ratio)), node[0], node[1]
    )


def _narrowing_mul(node: Node) -> Tensor:
    """An LSTM's output: two fractions of 15 bits give one of 7, whatever scales the file declares."""
    result = activated(node, BYTES)

    def body(a: Scalar, b: Scalar) -> Scalar:
        product = ((a.to(np.int32) * b.to(np.int32) + (1 << 14)) >> 15).binary("min", 32767)
        return result.code(fractions.shifted_right(product, 8))

    return elementwise(body, node[0], node[1], dtype=result.dtype)


def _squared_difference(node: Node) -> Tensor:
    left, right, result = codings(node, 2, ["int8"])
    bits = 7
    unit = 2 * max(left.scale, right.scale) / 2**bits

    def body(a: Scalar, b: Scalar) -> Scalar:
        difference = _refined(a, left, unit, bits) - _refined(b, right, unit, bits)
        return result.code(rescaled(difference * difference, unit * unit / result.scale))

    return elementwise(body, node[0], node[1])


def _div(node: Node) -> Tensor:
    """The numerator, shifted left as far as it goes, times the reciprocal of the divisor."""
    left, right, result = codings(node, 2)
    scale = FixedPoint.of(ratio_of([left.scale], [right.scale, result.scale]))

    def body(a: Scalar, b: Scalar) -> Scalar:
        top, bottom = left.steps(a), right.steps(b)
        top = (-top).where(bottom.compare("lt", 0), top)
        inverse, count = fractions.reciprocal(absolute(bottom).binary("max", 1))
        room = fractions.headroom(top.binary("xor", top >> 31))
        quotient = fractions.product(fractions.product(top << room, inverse), int(scale.multiplier))
        return result.code(_wrapping_shift(quotient, count + room - int(scale.shift)))

    divisor = checked(node[1], compare("ne", node[1], right.zero), "a quantized number is divided by zero")
    return elementwise(body, node[0], divisor)


def _wrapping_shift(x: Scalar, by: Scalar) -> Scalar:
    """A rounding shift to the right, as LiteRT's behaves when it is given a count past 0 to 31."""
    count = by & 31
    rounded = fractions.shifted_right(x, count.binary("max", 1)).where(count.compare("gt", 0), x)
    return rounded.where((by & 32).compare("eq", 0), (x >> count) + (x >> 31) + 1)


def _prelu(node: Node) -> Tensor:
    source, result = codings(node, 1)
    slope = Coding.of(input_port(node, 1), ["uint8" if source.dtype == np.uint8 else "int8"])

    def body(code: Scalar, alpha: Scalar) -> Scalar:
        x = source.steps(code)
        below = rescaled(x * slope.steps(alpha), ratio_of([source.scale, slope.scale], [result.scale]))
        above = rescaled(x, ratio_of([source.scale], [result.scale]))
        return result.code(below.where(x.compare("lt", 0), above))

    return elementwise(body, node[0], node[1])


def _compare(node: Node) -> Tensor:
    """Each side is first rounded to a multiple of 1/256. But int16 is ordered by its codes alone."""
    relation, left = RELATIONS[node.op], Coding.of(input_port(node, 0))
    right = Coding.of(input_port(node, 1), [left.dtype.name])
    if left.dtype == np.int16 and relation not in ("eq", "ne"):
        return compare(relation, node[0], node[1])
    if max(left.scale, right.scale) >= 1:
        raise CompileError("LiteRT has no defined result for a scale of 1 or more: dequantize its inputs")

    def body(a: Scalar, b: Scalar) -> Scalar:
        first, second = rescaled(left.steps(a) << 8, left.scale), rescaled(right.steps(b) << 8, right.scale)
        return first.compare(relation, second)

    return elementwise(body, node[0], node[1], dtype=np.bool_)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(RELATIONS, _compare),
    "ADD": _sum,
    "DIV": _div,
    "MUL": _mul,
    "PRELU": _prelu,
    "SQUARED_DIFFERENCE": _squared_difference,
    "SUB": _sum,
}
