"""The `math` dialect's functions to about f32's precision.

Vulkan has no `erf`, promises only eleven bits for `sin` and `cos`, and lets `tanh` and `pow` overflow, so
those are built from the few that every driver gets right.
"""

import math
from collections.abc import Callable, Sequence

from pipeline_kernels._emit.angles import quarter_turns
from pipeline_kernels._emit.floats import divide_exactly
from pipeline_kernels._emit.registers import Reg

_SMALLEST = 2.0**-126
# Vulkan promises nothing of a division by more than this.
_LARGEST_DIVISOR = 2.0**126
# Past this, one is lost beside the square.
_LARGE = 2.0**13
# erfc(x) / (t exp(-x²)) as a polynomial in t = 2 / (2 + x), fitted to a relative error of 2e-7.
_ERFC = (
    *(0.282077152, 0.282561562, 0.241559416, 0.209599129, -0.044951021),
    *(0.307651433, -0.515721427, 0.299650377, -0.0624268051),
)


def _native(name: str) -> Callable[..., Reg]:
    return lambda x, *others: x.builder.apply(name, x, *others)


exp, sqrt, floor, round_even = map(_native, ("math.exp", "math.sqrt", "math.floor", "math.roundeven"))


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Lowest power first."""
    result = x.builder.constant(coefficients[-1], "f32")
    for coefficient in reversed(coefficients[:-1]):
        result = x.builder.apply("math.fma", result, x, coefficient)
    return result


def _copy_sign(size: Reg, sign: Reg) -> Reg:
    return ((size.bitcast("i32") & 0x7FFFFFFF) | (sign.bitcast("i32") & 0x80000000)).bitcast("f32")


def _log(x: Reg) -> Reg:
    # A driver's error is absolute, which near one is most of the answer.
    ratio = (x - 1) / (x + 1)
    near_one = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(5)])
    result = ((x > 2 / 3) & (x < 1.5)).select(near_one, x.builder.apply("math.log", x))
    return ((x > 0) & (x < math.inf)).select(
        result, x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    )


def _log2(x: Reg) -> Reg:
    """Exact at powers of two, where block scales take its floor."""
    bits = x.bitcast("i32")
    exponent = x.builder.pure("arith.sitofp", "f32", (bits >> 23) - 127)
    is_power = (bits & 0x7FFFFF).equals(0) & (x > 0) & (x < math.inf)
    return is_power.select(exponent, _log(x) * (1 / math.log(2)))


def _log10(x: Reg) -> Reg:
    """Exact at powers of ten, where a count of digits takes its floor."""
    result = _log(x) * (1 / math.log(10))
    nearest = round_even(result)
    return (_whole_power(x.builder.constant(10, "f32"), nearest).equals(x) & (x < math.inf) & (x > 0)).select(
        nearest, result
    )


def _log1p(x: Reg) -> Reg:
    rounded = x + 1
    correction = (x < _LARGEST_DIVISOR).select(x / (rounded - 1), 1.0)
    return rounded.equals(1).select(x, _log(rounded) * correction)


def _expm1(x: Reg) -> Reg:
    return (abs(x) < 0.4).select(
        x * _polynomial(x, [1 / math.factorial(n + 1) for n in range(7)]), exp(x) - 1
    )


def _tanh(x: Reg) -> Reg:
    shrunk = _expm1(abs(x) * -2)
    return _copy_sign(shrunk / (shrunk + 2), x)


def _erfc(x: Reg) -> Reg:
    t = 2 / (abs(x) + 2)
    tail = t * _polynomial(t, _ERFC) * exp(-(x * x))
    return (x < 0).select(2 - tail, tail)


def _erf(x: Reg) -> Reg:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(4)]
    # Formula 7.1.26 of Abramowitz and Stegun is within 1.5e-7, which is enough beside one, and is shorter.
    t = 1 / _polynomial(abs(x), [1, 0.3275911])
    series = _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = _copy_sign(1 - t * series * exp(-(x * x)), x)
    return (abs(x) < 0.25).select(x * _polynomial(x * x, taylor), far)


def _sine(quadrant: Reg, rest: Reg) -> Reg:
    sine = rest * _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    size = (quadrant & 1).equals(0).select(sine, cosine)
    return (quadrant & 2).equals(0).select(size, -size)


def _cos(x: Reg) -> Reg:
    quadrant, rest = quarter_turns(x)
    return _sine(quadrant + 1, rest)


def _tan(x: Reg) -> Reg:
    quadrant, rest = quarter_turns(x)
    return _sine(quadrant, rest) / _sine(quadrant + 1, rest)


def _half_exp(size: Reg) -> Reg:
    """It is finite for a little longer than `exp` is."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def _sinh(x: Reg) -> Reg:
    return (abs(x) < 16).select((_expm1(x) - _expm1(-x)) * 0.5, _copy_sign(_half_exp(abs(x)), x))


def _atan2(y: Reg, x: Reg) -> Reg:
    is_steep = abs(y) > abs(x)
    small, large = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    shrink = (large > _LARGEST_DIVISOR).select(0.25, 1.0)
    small, large = small * shrink, large * shrink
    ratio = small.equals(large).select(large.equals(0).select(0.0, 1.0), small / large)
    is_far = ratio > math.tan(math.pi / 8)
    near = is_far.select((ratio - 1) / (ratio + 1), ratio)
    angle = near * _polynomial(near * near, [(-1) ** n / (2 * n + 1) for n in range(9)])
    angle = is_far.select(angle + math.pi / 4, angle)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return _copy_sign((x.bitcast("i32") < 0).select(math.pi - angle, angle), y)


def _truncate(x: Reg) -> Reg:
    return _copy_sign(floor(abs(x)), x)


def _round_away(x: Reg) -> Reg:
    whole = floor(abs(x))
    return _copy_sign((abs(x) - whole >= 0.5).select(whole + 1, whole), x)


def power(base: Reg, exponent: Reg) -> Reg:
    if exponent.constant == 0.5:
        return sqrt(base)
    if exponent.constant is not None and abs(exponent.constant) <= 16 and exponent.constant % 1 == 0:
        result = base.builder.constant(1, "f32")
        for step in range(int(abs(exponent.constant))):
            result = result * base if step else base
        return 1 / result if exponent.constant < 0 else result
    is_whole, is_even = floor(exponent).equals(exponent), floor(exponent * 0.5).equals(exponent * 0.5)
    size, product = exp(_log(abs(base)) * exponent), _whole_power(abs(base), exponent)
    is_in_reach = (abs(exponent) < 64) & (product > _SMALLEST) & (product < _LARGEST_DIVISOR)
    size = abs(base).equals(1).select(1.0, (is_whole & is_in_reach).select(product, size))
    signed = ((base.bitcast("i32") < 0) & is_whole & ~is_even).select(-size, size)
    is_undefined = (base < 0) & (base > -math.inf) & ~is_whole
    return exponent.equals(0).select(1.0, is_undefined.select(math.nan, signed))


def _whole_power(base: Reg, exponent: Reg) -> Reg:
    """By squaring, so a power that a float can hold is exact. Only six bits of the exponent count."""
    count = base.builder.pure("arith.fptosi", "i32", abs(exponent))
    result = base.builder.constant(1, "f32")
    for bit in range(6):
        result, base = (count & 1 << bit).equals(0).select(result, result * base), base * base
    return (exponent < 0).select(divide_exactly(base.builder.constant(1, "f32"), result), result)


def _remainder(x: Reg, y: Reg) -> Reg:
    """Exact: a long division of the mantissas, which brings down 26 bits at a time."""
    b = x.builder
    top, bottom = (abs(each).bitcast("i32") for each in (x, y))
    dividend, divisor = ((each & 0x7FFFFF) | 0x800000 for each in (top, bottom))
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
    return is_defined.select((top < bottom).select(x, _copy_sign(size, x)), math.nan)


def _inverse_hyperbolic(size: Reg, excess: Reg) -> Reg:
    """The log of `1 + excess`, which for a large size is twice that size, and may overflow."""
    is_large = size > _LARGE
    return _log1p(is_large.select(size - 1, excess)) + is_large.select(math.log(2), 0.0)


def _asinh(x: Reg) -> Reg:
    square = x * x
    return _copy_sign(_inverse_hyperbolic(abs(x), abs(x) + square / (sqrt(square + 1) + 1)), x)


def _acosh(x: Reg) -> Reg:
    return (x < 1).select(math.nan, _inverse_hyperbolic(x, x - 1 + sqrt((x - 1) * (x + 1))))


FUNCTIONS: dict[str, Callable[..., Reg]] = {
    **{
        f"math.{name}": _native(f"math.{name}")
        for name in ("absf", "ceil", "exp", "floor", "fma", "roundeven", "rsqrt", "sqrt")
    },
    "arith.remf": _remainder,
    "math.acos": lambda x: _atan2(sqrt((1 - x) * (x + 1)), x),
    "math.acosh": _acosh,
    "math.asin": lambda x: _atan2(x, sqrt((1 - x) * (x + 1))),
    "math.asinh": _asinh,
    "math.atan": lambda x: _atan2(x, x.builder.constant(1, "f32")),
    "math.atan2": _atan2,
    "math.atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "math.cbrt": lambda x: _copy_sign(exp(_log(abs(x)) * (1 / 3)), x),
    "math.copysign": _copy_sign,
    "math.cos": _cos,
    "math.cosh": lambda x: _half_exp(abs(x)) + exp(-abs(x)) * 0.5,
    "math.erf": _erf,
    "math.erfc": _erfc,
    "math.exp2": lambda x: x.builder.apply("spirv.GL.Exp2", x),
    "math.expm1": _expm1,
    "math.isfinite": lambda x: abs(x) < math.inf,
    "math.isinf": lambda x: abs(x).equals(math.inf),
    "math.isnan": Reg.is_nan,
    "math.log": _log,
    "math.log10": _log10,
    "math.log1p": _log1p,
    "math.log2": _log2,
    "math.powf": power,
    "math.round": _round_away,
    "math.sin": lambda x: _sine(*quarter_turns(x)),
    "math.sinh": _sinh,
    "math.tan": _tan,
    "math.tanh": _tanh,
    "math.trunc": _truncate,
}
