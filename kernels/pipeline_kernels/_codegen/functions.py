"""The `math` dialect's functions, to about the precision of their operands: f32 or f64.

Vulkan has no `erf`, promises only eleven bits for `sin` and `cos`, lets `tanh` and `pow` overflow, and has
none of them for f64. So each is built from a few primitives, in `single_functions` and `double_functions`.
"""

import math
from collections.abc import Callable
from typing import Any

from pipeline_kernels._codegen import angles, double_functions, single_functions
from pipeline_kernels._codegen.doubles import Double
from pipeline_kernels._codegen.floats import divide_exactly
from pipeline_kernels._codegen.reals import Real, like, multiply_add, polynomial, where
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.single_functions import native

# Vulkan promises nothing of a division by more than this.
_LARGEST_DIVISOR = 2.0**126


def _by_width(on_singles: Callable[..., Any], on_doubles: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *others: (on_doubles if isinstance(x, Double) else on_singles)(x, *others)


def _extreme(name: str) -> Callable[..., Any]:
    kind = {"is_maximum": "max" in name, "skips_nan": name.endswith("numf")}
    return _by_width(native(name), lambda x, y: double_functions.extreme(x, y, **kind))


exp = _by_width(single_functions.exp, double_functions.exp)
divide = _by_width(divide_exactly, Double.__truediv__)
_copy_sign = _by_width(single_functions.copy_sign, Double.with_sign_of)
_floor = _by_width(native("math.floor"), double_functions.floor)
_is_negative = _by_width(lambda x: x.bitcast("i32") < 0, Double.is_negative)
_log = _by_width(single_functions.log, double_functions.log)
_quarter_turns = _by_width(angles.quarter_turns, angles.double_quarter_turns)
_sqrt = _by_width(native("math.sqrt"), Double.sqrt)
# In base two, an f64's powers of two are exact over its whole range.
_positive_power = _by_width(
    lambda x, y: exp(_log(x) * y), lambda x, y: double_functions.exp2(double_functions.log2(x) * y)
)


def _for_width(x: Reg | Double, single: int, double: int) -> int:
    return double if isinstance(x, Double) else single


def _series(x: Real, coefficient: Callable[[int], float], terms: tuple[int, int]) -> Real:
    """A power series, with `terms[0]` terms for an f32 and `terms[1]` for an f64."""
    return polynomial(x, list(map(coefficient, range(_for_width(x, *terms)))))


def _log1p(x: Real) -> Real:
    rounded = x + 1
    correction = where(x < _LARGEST_DIVISOR, x / (rounded - 1), like(x, 1))
    return where(rounded.equals(1), x, _log(rounded) * correction)


def _expm1(x: Real) -> Real:
    return where(abs(x) < 0.4, x * _series(x, lambda n: 1 / math.factorial(n + 1), (7, 14)), exp(x) - 1)


def _tanh(x: Real) -> Real:
    shrunk = _expm1(abs(x) * -2)
    return _copy_sign(shrunk / (shrunk + 2), x)


def _sine(quadrant: Reg, rest: Real) -> Real:
    sine = rest * _series(rest * rest, lambda n: (-1) ** n / math.factorial(2 * n + 1), (5, 9))
    cosine = _series(rest * rest, lambda n: (-1) ** n / math.factorial(2 * n), (6, 9))
    size = where((quadrant & 1).equals(0), sine, cosine)
    return where((quadrant & 2).equals(0), size, -size)


def _cos(x: Real) -> Real:
    quadrant, rest = _quarter_turns(x)
    return _sine(quadrant + 1, rest)


def _tan(x: Real) -> Real:
    quadrant, rest = _quarter_turns(x)
    return _sine(quadrant, rest) / _sine(quadrant + 1, rest)


def _half_exp(size: Real) -> Real:
    """It is finite for a little longer than `exp` is."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def _sinh(x: Real) -> Real:
    is_near = abs(x) < _for_width(x, 16, 20)
    return where(is_near, (_expm1(x) - _expm1(-x)) * 0.5, _copy_sign(_half_exp(abs(x)), x))


def _atan2(y: Real, x: Real) -> Real:
    is_steep = abs(y) > abs(x)
    small, large = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    if isinstance(large, Reg):
        shrink = (large > _LARGEST_DIVISOR).select(0.25, 1.0)
        small, large = small * shrink, large * shrink
    ratio = where(small.equals(large), where(large.equals(0), 0.0, like(x, 1)), small / large)
    is_far = ratio > math.tan(math.pi / 8)
    near = where(is_far, (ratio - 1) / (ratio + 1), ratio)
    angle = near * _series(near * near, lambda n: (-1) ** n / (2 * n + 1), (9, 20))
    angle = where(is_far, angle + math.pi / 4, angle)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return _copy_sign(where(_is_negative(x), math.pi - angle, angle), y)


def _round_away(x: Real) -> Real:
    whole = _floor(abs(x))
    return _copy_sign(where(abs(x) - whole >= 0.5, whole + 1, whole), x)


def power(base: Real, exponent: Real) -> Real:
    if exponent.constant == 0.5:
        return _sqrt(base)
    if exponent.constant is not None and abs(exponent.constant) <= 16 and exponent.constant % 1 == 0:
        result = like(base, 1)
        for step in range(int(abs(exponent.constant))):
            result = result * base if step else base
        return 1 / result if exponent.constant < 0 else result
    is_whole, is_even = _floor(exponent).equals(exponent), _floor(exponent * 0.5).equals(exponent * 0.5)
    size, product = _positive_power(abs(base), exponent), _whole_power(abs(base), exponent)
    least, most = (2.0**-1022, math.inf) if isinstance(base, Double) else (2.0**-126, _LARGEST_DIVISOR)
    is_in_reach = (abs(exponent) < 64) & (product > least) & (product < most)
    size = where(abs(base).equals(1), 1.0, where(is_whole & is_in_reach, product, size))
    signed = where(_is_negative(base) & is_whole & ~is_even, -size, size)
    is_undefined = (base < 0) & (base > -math.inf) & ~is_whole
    return where(exponent.equals(0), 1.0, where(is_undefined, math.nan, signed))


def _whole_power(base: Real, exponent: Real) -> Real:
    """By squaring, so a power that a float can hold is exact. Only six bits of the exponent count."""
    size = abs(exponent)
    count = base.builder.pure("arith.fptosi", "i32", size.to_single() if isinstance(size, Double) else size)
    result = like(base, 1)
    for bit in range(6):
        result, base = where((count & 1 << bit).equals(0), result, result * base), base * base
    return where(exponent < 0, divide(like(base, 1), result), result)


def _single_log10(x: Reg) -> Reg:
    """Exact at powers of ten, where a count of digits takes its floor."""
    result = single_functions.log(x) * (1 / math.log(10))
    nearest = x.builder.apply("math.roundeven", result)
    return where(_whole_power(like(x, 10), nearest).equals(x) & (x < math.inf) & (x > 0), nearest, result)


def _inverse_hyperbolic(size: Real, excess: Real) -> Real:
    """The log of `1 + excess`, which for a large size is twice that size, and may overflow."""
    # Past this, one is lost beside the square.
    is_large = size > 2.0 ** _for_width(size, 13, 27)
    return _log1p(where(is_large, size - 1, excess)) + where(is_large, math.log(2), like(size, 0))


def _asinh(x: Real) -> Real:
    square = x * x
    return _copy_sign(_inverse_hyperbolic(abs(x), abs(x) + square / (_sqrt(square + 1) + 1)), x)


def _acosh(x: Real) -> Real:
    return where(x < 1, math.nan, _inverse_hyperbolic(x, x - 1 + _sqrt((x - 1) * (x + 1))))


# These give one of their operands, so there is nothing to round.
EXTREMES = {
    name: _extreme(name) for name in (f"arith.{x}f" for x in ("maximum", "minimum", "maxnum", "minnum"))
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "arith.remf": _by_width(single_functions.remainder, double_functions.remainder),
    "math.absf": abs,
    "math.acos": lambda x: _atan2(_sqrt((1 - x) * (x + 1)), x),
    "math.acosh": _acosh,
    "math.asin": lambda x: _atan2(x, _sqrt((1 - x) * (x + 1))),
    "math.asinh": _asinh,
    "math.atan": lambda x: _atan2(x, like(x, 1)),
    "math.atan2": _atan2,
    "math.atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "math.cbrt": lambda x: _copy_sign(exp(_log(abs(x)) * (1 / 3)), x),
    "math.ceil": _by_width(native("math.ceil"), lambda x: -_floor(-x)),
    "math.copysign": _copy_sign,
    "math.cos": _cos,
    "math.cosh": lambda x: _half_exp(abs(x)) + exp(-abs(x)) * 0.5,
    "math.erf": _by_width(single_functions.erf, double_functions.erf),
    "math.erfc": _by_width(single_functions.erfc, double_functions.erfc),
    "math.exp": exp,
    "math.exp2": _by_width(native("spirv.GL.Exp2"), double_functions.exp2),
    "math.expm1": _expm1,
    "math.floor": _floor,
    "math.fma": multiply_add,
    "math.isfinite": lambda x: abs(x) < math.inf,
    "math.isinf": lambda x: abs(x).equals(math.inf),
    "math.isnan": lambda x: x.is_nan(),
    "math.log": _log,
    "math.log10": _by_width(_single_log10, double_functions.log10),
    "math.log1p": _log1p,
    "math.log2": _by_width(single_functions.log2, double_functions.log2),
    "math.powf": power,
    "math.round": _round_away,
    "math.roundeven": _by_width(native("math.roundeven"), double_functions.round_even),
    "math.rsqrt": _by_width(native("math.rsqrt"), lambda x: 1 / x.sqrt()),
    "math.sin": lambda x: _sine(*_quarter_turns(x)),
    "math.sinh": _sinh,
    "math.sqrt": _sqrt,
    "math.tan": _tan,
    "math.tanh": _tanh,
    "math.trunc": lambda x: _copy_sign(_floor(abs(x)), x),
}
