"""The float functions that need a method of their own for f64. `functions` builds the rest on these."""

import math

from pipeline_kernels._codegen.doubles import Double
from pipeline_kernels._codegen.reals import like, polynomial, where
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.soft_float import Parts, is_finite
from pipeline_kernels._codegen.wide import Wide

# ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
_LN2_HEAD, _LN2_TAIL = 0xB17217F7 / 2**32, 0xD1CF79ABC9E3B398 / 2**96
# Past this, a power of two or of e is zero or infinite.
_MOST_EXPONENT = 1100.0
# erfc(x) / (t exp(-x²)) for t = 2 / (2 + x), as a polynomial in 2t - 1: a Chebyshev fit, to 1e-16.
_ERFC = (
    *(0.5107913526210115, 0.3435803422069071, 0.13973604627803007, 0.01822111575323861),
    *(-0.010755330944840564, -0.003239592527231396, 0.001545306030257146, 0.00041864792956470653),
    *(-0.0003315367396646785, -1.7184848884460412e-05, 7.223512036197839e-05, -1.7079007079715226e-05),
    *(-1.084616324373925e-05, 8.075862216746727e-06, -5.712491187753109e-07, -1.856041866816803e-06),
    *(1.0239277680954725e-06, 4.814048698703762e-08, -3.2544219639707915e-07, 1.1846354219468901e-07),
    *(4.1903831410347896e-08, -3.438592123629807e-08, 5.505489367975863e-10, 2.5622823612637787e-09),
)
# How many bits a remainder brings down at a time.
_DIGIT_BITS = 19


def extreme(x: Double, y: Double, *, is_maximum: bool, skips_nan: bool) -> Double:
    high, low = (x, y) if is_maximum else (y, x)
    is_better = (high > low) | (high.equals(low) & low.is_negative())
    return where(is_better | (y if skips_nan else x).is_nan(), x, y)


def round_even(x: Double) -> Double:
    """The last place of 2^52 is one, so adding it rounds."""
    return where(abs(x) < 2.0**52, (abs(x) + 2.0**52 - 2.0**52).with_sign_of(x), x)


def floor(x: Double) -> Double:
    nearest = round_even(x)
    return where(nearest > x, nearest - 1, nearest)


def exp(x: Double) -> Double:
    doublings = x.builder.apply("math.roundeven", x.to_single() * (1 / math.log(2)))
    whole = Double.of(x.builder, doublings)
    return _exponential(x, doublings, x - whole * _LN2_HEAD - whole * _LN2_TAIL)


def exp2(x: Double) -> Double:
    doublings = x.builder.apply("math.roundeven", x.to_single())
    return _exponential(x, doublings, (x - doublings) * math.log(2))


def _exponential(x: Double, doublings: Reg, rest: Double) -> Double:
    """`2**doublings * exp(rest)`, or the limit where `x` is out of reach."""
    series = polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    result = series.scaled(x.builder.pure("arith.fptosi", "i32", doublings))
    limit = where(x.is_nan(), x, where(x.is_negative(), 0.0, like(x, math.inf)))
    return where(abs(x) < _MOST_EXPONENT, result, limit)


def log(x: Double) -> Double:
    exponent, rest = _split_log(x)
    return _logarithm(x, exponent * math.log(2) + rest)


def log2(x: Double) -> Double:
    exponent, rest = _split_log(x)
    return _logarithm(x, exponent + rest * (1 / math.log(2)))


def log10(x: Double) -> Double:
    """Exact at powers of ten: a result that is within its own error of a whole number is that number."""
    result = log(x) * (1 / math.log(10))
    nearest = round_even(result)
    return where(abs(result - nearest) < abs(nearest) * 2.0**-51, nearest, result)


def _split_log(x: Double) -> tuple[Double, Double]:
    """The exponent of the nearest power of two, and the natural log of what that leaves."""
    b, (mantissa, exponent) = x.builder, Parts.of(x.bits).normalized()
    is_high = (mantissa.high > int(math.sqrt(2) * 2**20)).select(1, 0)
    near_one = Double(Wide(mantissa.low, mantissa.high & 0xFFFFF | 1023 - is_high << 20))
    ratio = (near_one - 1) / (near_one + 1)
    rest = ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(11)])
    return Double.of(b, b.pure("arith.sitofp", "f32", exponent + is_high + 52)), rest


def _logarithm(x: Double, result: Double) -> Double:
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & is_finite(x.bits), result, special)


def erfc(x: Double) -> Double:
    t = 2 / (abs(x) + 2)
    tail = t * polynomial(t + t - 1, _ERFC) * exp(-(x * x))
    return where(x < 0, 2 - tail, tail)


def erf(x: Double) -> Double:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(9)]
    return where(abs(x) < 0.25, x * polynomial(x * x, taylor), (1 - erfc(abs(x))).with_sign_of(x))


def remainder(x: Double, y: Double) -> Double:
    """Exact: a long division of the mantissas, whose digits are estimated in f32."""
    b, top, bottom = x.builder, Parts.of(x.bits).normalized(), Parts.of(y.bits).normalized()
    distance, reciprocal = top.exponent - bottom.exponent, 1 / bottom.mantissa.to_float(signed=False)

    def bring_down(done: Reg, words: list[Reg]) -> list[Reg]:
        """Leaves less than the divisor, of either sign."""
        rest, bits = (
            Wide(*words),
            b.apply("arith.minsi", b.apply("arith.maxsi", distance - done, 0), _DIGIT_BITS),
        )
        guess = rest.to_float(signed=True) * reciprocal * (bits + 127 << 23).bitcast("f32")
        return ((rest << bits) - Wide.nearest(guess) * bottom.mantissa).words

    # Steps of a loop count against lavapipe's limit, so only a quotient past f64's whole numbers takes any.
    words, usual = top.mantissa.words, 3 * _DIGIT_BITS
    for done in range(0, usual, _DIGIT_BITS):
        words = bring_down(b.constant(done), words)
    bounds = [b.constant(usual), distance, b.constant(_DIGIT_BITS)]
    rest = Wide(
        *b.branch(
            distance > usual, ["i32"] * 2, lambda: b.counted_loop(bounds, words, bring_down), lambda: words
        )
    )
    size = Double(Parts((rest + bottom.mantissa).where(rest.high < 0, rest), bottom.exponent).rounded())
    result = where(abs(x) < abs(y), x, size.with_sign_of(x))
    return where(~(is_finite(x.bits) & (abs(y) > 0)), math.nan, result)
