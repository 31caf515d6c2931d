"""The float functions that need a method of their own for f32. `functions` builds the rest on these."""

import math
from collections.abc import Callable

from pipeline_kernels._codegen.reals import polynomial
from pipeline_kernels._codegen.registers import Reg

# erfc(x) / (t exp(-x²)) as a polynomial in t = 2 / (2 + x), fitted to a relative error of 2e-7.
_ERFC = (
    *(0.282077152, 0.282561562, 0.241559416, 0.209599129, -0.044951021),
    *(0.307651433, -0.515721427, 0.299650377, -0.0624268051),
)


def native(name: str) -> Callable[..., Reg]:
    return lambda x, *others: x.builder.apply(name, x, *others)


exp = native("math.exp")


def copy_sign(size: Reg, sign: Reg) -> Reg:
    return ((size.bitcast("i32") & 0x7FFFFFFF) | (sign.bitcast("i32") & 0x80000000)).bitcast("f32")


def log(x: Reg) -> Reg:
    # A driver's error is absolute, which near one is most of the answer.
    ratio = (x - 1) / (x + 1)
    near_one = ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(5)])
    result = ((x > 2 / 3) & (x < 1.5)).select(near_one, x.builder.apply("math.log", x))
    return ((x > 0) & (x < math.inf)).select(
        result, x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    )


def log2(x: Reg) -> Reg:
    """Exact at powers of two, where block scales take its floor."""
    bits = x.bitcast("i32")
    exponent = x.builder.pure("arith.sitofp", "f32", (bits >> 23) - 127)
    is_power = (bits & 0x7FFFFF).equals(0) & (x > 0) & (x < math.inf)
    return is_power.select(exponent, log(x) * (1 / math.log(2)))


def erfc(x: Reg) -> Reg:
    t = 2 / (abs(x) + 2)
    tail = t * polynomial(t, _ERFC) * exp(-(x * x))
    return (x < 0).select(2 - tail, tail)


def erf(x: Reg) -> Reg:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(4)]
    # Formula 7.1.26 of Abramowitz and Stegun is within 1.5e-7, which is enough beside one, and is shorter.
    t = 1 / polynomial(abs(x), [1, 0.3275911])
    series = polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = copy_sign(1 - t * series * exp(-(x * x)), x)
    return (abs(x) < 0.25).select(x * polynomial(x * x, taylor), far)


def remainder(x: Reg, y: Reg) -> Reg:
    """Exact: a long division of the mantissas, which brings down 26 bits at a time."""
    b = x.builder
    top, bottom = (abs(operand).bitcast("i32") for operand in (x, y))
    dividend, divisor = ((bits & 0x7FFFFF) | 0x800000 for bits in (top, bottom))
    distance, reciprocal = (top >> 23) - (bottom >> 23), 1 / b.pure("arith.sitofp", "f32", divisor)

    def divide(rest: Reg, steps: range) -> Reg:
        for done in steps:
            bits = b.apply("arith.minsi", b.apply("arith.maxsi", distance - done, 0), 26)
            guess = b.pure("arith.sitofp", "f32", rest) * reciprocal * (bits + 127 << 23).bitcast("f32")
            # The guess is made to fall short. What it leaves fits a word, though both terms wrap.
            left = (rest << bits) - (b.pure("arith.fptosi", "i32", guess) - 100) * divisor
            rest = b.apply("arith.remui", left, divisor)
        return rest

    first = divide(dividend, range(1))
    (rest,) = b.branch(distance > 26, ["i32"], lambda: [divide(first, range(26, 254, 26))], lambda: [first])
    size = b.pure("arith.sitofp", "f32", rest) * 2.0**-23 * (bottom & 0x7F800000).bitcast("f32")
    is_defined = (top < 0x7F800000) & (bottom >= 0x800000) & (bottom < 0x7F800001)
    return is_defined.select((top < bottom).select(x, copy_sign(size, x)), math.nan)
