"""SOFTMAX and LOG_SOFTMAX along the last axis. Each starts from a code's *gap* to the largest of its row."""

import math

import numpy as np

from pipeline._frontends.litert.codes import fractions
from pipeline._frontends.litert.codes.coding import BYTES, Coding, codings, input_port, ratio_of, rescaled
from pipeline._frontends.litert.codes.tables import entry, interpolated, tabulated
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, compare, minimum
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.fixed_point import FixedPoint
from pipeline_ir.sizes import most

# Exponents are Q5, and sums of powers Q12.
_EXPONENT_BITS, _SUM_BITS = 26, 19
# Its power is zero in every result.
_LEAST_EXPONENT = -16 << _EXPONENT_BITS
# An int16 softmax has a table of exp from -10 to 0, in so many steps.
_REACH, _STEPS = 10, 65535


def _softmax(node: Node) -> Tensor:
    source, beta = Coding.of(input_port(node, 0)), node.option("beta")
    if not beta >= 0:
        raise CompileError(f"a beta of {beta} is not supported on quantized tensors")
    if source.dtype == np.int16:
        Coding.of(node.outputs[0], ["int16"]).require(1 / 32768, 0)
        return _wide_softmax(node[0], ratio_of([source.scale, beta], []))
    result = Coding.of(node.outputs[0], [source.dtype.name, "int16"])
    bits = 8 * result.dtype.itemsize
    if result.dtype == np.int8:
        result.require(1 / 256, result.low)
    powers = _powers(_gaps(node[0]), source.scale * beta)
    # From 512 on, where LiteRT aborts, every share of 8 bits is zero.
    totals = _totals(_terms(powers), 1 << _SUM_BITS, may_saturate=bits == 8)
    inverses = elementwise(lambda total: fractions.reciprocal(total)[0], totals)

    def share(power: Scalar, total: Scalar, inverse: Scalar) -> Scalar:
        whole_bits = total.like(30 - _SUM_BITS) - fractions.headroom(total)
        steps = _rounded(fractions.product(power, inverse), (whole_bits + (31 - bits)).binary("min", 32))
        return (steps + result.low).binary("min", result.high).to(result.dtype)

    return elementwise(share, powers, totals, inverses, dtype=result.dtype)


def _log_softmax(node: Node) -> Tensor:
    source, result = codings(node, 1, BYTES)
    result.require(1 / 16, result.high)
    gaps, scale = _gaps(node[0]), source.scale
    logs = elementwise(fractions.log, _totals(_terms(_powers(gaps, scale)), 1 << _SUM_BITS))

    def body(gap: Scalar, log: Scalar) -> Scalar:
        exponent, counts = _exponent(gap, scale)
        difference = exponent.binary("max", _LEAST_EXPONENT).where(counts, _LEAST_EXPONENT) - log
        return result.code(fractions.shifted_right(difference, _EXPONENT_BITS - 4))

    return elementwise(body, gaps, logs, dtype=result.dtype)


def _gaps(x: Tensor) -> Tensor:
    """In the unsigned type of the same width."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return elementwise(
        lambda top, code: (top - code).to(unsigned), reduction("max", x, [-1]), x, dtype=unsigned
    )


def _exponent(gap: Scalar, scale: float) -> tuple[Scalar, Scalar]:
    """`-gap * scale` as a Q5, and whether that is sure to fit."""
    ratio, steps = min(scale * 2**_EXPONENT_BITS, 2**30 - 1), gap.to(np.int32)
    widest = math.floor(31 * 2.0 ** (_EXPONENT_BITS - int(FixedPoint.of(ratio).shift)))
    return rescaled(-steps, ratio), steps.compare("le", min(widest, 255))


def _powers(gaps: Tensor, scale: float) -> Tensor:
    """`exp(-gap * scale)` as a Q0."""

    def power(gap: Scalar) -> Scalar:
        exponent, counts = _exponent(gap, scale)
        return fractions.exp(exponent).where(counts, 0)

    table = tabulated(power, np.uint8, np.int32)
    return elementwise(lambda gap: entry(table, gap), gaps, dtype=np.int32)


def _terms(powers: Tensor) -> Tensor:
    return elementwise(lambda power: _rounded(power, 31 - _SUM_BITS), powers)


def _rounded(x: Scalar, shift: Scalar | int) -> Scalar:
    """`x / 2**shift`, with ties up."""
    return ((x >> (shift - 1)) + 1) >> 1


def _totals(terms: Tensor, largest: int, *, may_saturate: bool = False) -> Tensor:
    """Each row's sum as an i32, which in LiteRT may overflow."""
    if most(terms.shape[-1]) * largest <= fractions.ONE:
        return reduction("add", terms, [-1])
    totals = reduction("add", cast(terms, np.int64), [-1])
    if not may_saturate:
        totals = checked(totals, compare("le", totals, fractions.ONE), "a quantized softmax's sum overflows")
    return cast(minimum(totals, fractions.ONE), np.int32)


def _wide_softmax(x: Tensor, scale: float) -> Tensor:
    """For int16, with interpolated tables of `exp(x)` and `1 / (1 + x)`."""
    unit = np.float64(1 / _STEPS)
    exp = interpolated(np.exp, np.float64(_REACH / _STEPS), 32767, 2 * unit)
    inverse_of_sum = interpolated(lambda x: 1 / (1 + x), unit, -32768, 2 * unit)

    def power(gap: Scalar) -> Scalar:
        steps = rescaled(-gap.to(np.int32), scale / (_REACH / _STEPS))
        return exp((steps + 32767).clamp(-32768, 32767).to(np.int16)).to(np.int32)

    def inverse(total: Scalar) -> Scalar:
        """The total is scaled into [1, 2), which the table's codes span."""
        normal = _rounded(total << fractions.headroom(total), 14)
        return inverse_of_sum((normal - (3 << 15)).clamp(-32768, 32767).to(np.int16)).to(np.int32)

    def share(power: Scalar, total: Scalar, inverse: Scalar) -> Scalar:
        shift = total.like(30) - fractions.headroom(total)
        return _rounded(power * inverse, shift).clamp(0, 32767).to(np.int16)

    powers = elementwise(power, _gaps(x), dtype=np.int32)
    totals = _totals(powers, 32767)
    return elementwise(share, powers, totals, elementwise(inverse, totals), dtype=np.int16)


LOWERINGS: dict[str, Lowering] = {"LOG_SOFTMAX": _log_softmax, "SOFTMAX": _softmax}
