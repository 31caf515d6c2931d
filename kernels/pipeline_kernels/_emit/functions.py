"""The `math` dialect's functions to about f32's precision.

Vulkan has no `erf`, promises only eleven bits for `sin` and `cos`, and lets `tanh` and `pow` overflow, so
those are built from the few that every driver gets right.
"""

import math
from collections.abc import Callable, Sequence

from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.floats import residual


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
    result = (abs(ratio) < 0.2).select(near_one, x.builder.apply("math.log", x))
    return ((x > 0) & (x < math.inf)).select(
        result, x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    )


def _log2(x: Reg) -> Reg:
    """Exact at powers of two, where block scales take its floor."""
    bits = x.bitcast("i32")
    exponent = x.builder.pure("arith.sitofp", "f32", (bits >> 23) - 127)
    is_power = (bits & 0x7FFFFF).equals(0) & (x > 0) & (x < math.inf)
    return is_power.select(exponent, _log(x) * (1 / math.log(2)))


def _log1p(x: Reg) -> Reg:
    rounded = x + 1
    return (rounded.equals(1) | x.equals(math.inf)).select(x, _log(rounded) * (x / (rounded - 1)))


def _expm1(x: Reg) -> Reg:
    return (abs(x) < 0.4).select(
        x * _polynomial(x, [1 / math.factorial(n + 1) for n in range(7)]), exp(x) - 1
    )


def _tanh(x: Reg) -> Reg:
    shrunk = _expm1(abs(x) * -2)
    return _copy_sign(shrunk / (shrunk + 2), x)


def _erfc_of_size(size: Reg) -> Reg:
    # Formula 7.1.26 of Abramowitz and Stegun, within 1.5e-7.
    t = 1 / _polynomial(size, [1, 0.3275911])
    series = _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return t * series * exp(-(size * size))


def _erf(x: Reg) -> Reg:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(4)]
    return (abs(x) < 0.25).select(x * _polynomial(x * x, taylor), _copy_sign(1 - _erfc_of_size(abs(x)), x))


def _sine(x: Reg, quarter_turns: int = 0) -> Reg:
    turns = round_even(x * (2 / math.pi))
    rest, remaining = x, math.pi / 2
    # Takes off pi/2 in pieces short enough for their products to be exact.
    for bits in (7, 16, 25, 60):
        piece = math.floor(remaining * 2**bits) / 2**bits
        rest, remaining = rest - turns * piece, remaining - piece
    sine = rest * _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    quadrant = x.builder.pure("arith.fptosi", "i32", turns) + quarter_turns
    size = (quadrant & 1).equals(0).select(sine, cosine)
    return (quadrant & 2).equals(0).select(size, -size)


def _atan2(y: Reg, x: Reg) -> Reg:
    is_steep = abs(y) > abs(x)
    small, large = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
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
    size = exp(_log(abs(base)) * exponent)
    is_whole, is_even = floor(exponent).equals(exponent), floor(exponent * 0.5).equals(exponent * 0.5)
    signed = (base < 0).select(is_whole.select(is_even.select(size, -size), math.nan), size)
    return (exponent.equals(0) | base.equals(1)).select(1.0, signed)


def _remainder(x: Reg, y: Reg) -> Reg:
    rest = abs(x)
    # Each round takes some 22 bits off the quotient.
    for _ in range(3):
        rest = residual(rest, _truncate(rest / abs(y)), abs(y))
    rest = (rest < 0).select(rest + abs(y), (rest >= abs(y)).select(rest - abs(y), rest))
    return (abs(x) < abs(y)).select(x, _copy_sign(rest, x))


def _asinh(x: Reg) -> Reg:
    square = x * x
    return _copy_sign(_log1p(abs(x) + square / (sqrt(square + 1) + 1)), x)


FUNCTIONS: dict[str, Callable[..., Reg]] = {
    **{
        f"math.{name}": _native(f"math.{name}")
        for name in ("absf", "ceil", "exp", "floor", "fma", "roundeven", "rsqrt", "sqrt")
    },
    "arith.remf": _remainder,
    "math.acos": lambda x: _atan2(sqrt((1 - x) * (x + 1)), x),
    "math.acosh": lambda x: _log(x + sqrt((x - 1) * (x + 1))),
    "math.asin": lambda x: _atan2(x, sqrt((1 - x) * (x + 1))),
    "math.asinh": _asinh,
    "math.atan": lambda x: _atan2(x, x.builder.constant(1, "f32")),
    "math.atan2": _atan2,
    "math.atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "math.cbrt": lambda x: _copy_sign(exp(_log(abs(x)) * (1 / 3)), x),
    "math.copysign": _copy_sign,
    "math.cos": lambda x: _sine(x, quarter_turns=1),
    "math.cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "math.erf": _erf,
    "math.erfc": lambda x: (x < 0).select(2 - _erfc_of_size(abs(x)), _erfc_of_size(abs(x))),
    "math.exp2": lambda x: x.builder.apply("spirv.GL.Exp2", x),
    "math.expm1": _expm1,
    "math.isfinite": lambda x: abs(x) < math.inf,
    "math.isinf": lambda x: abs(x).equals(math.inf),
    "math.isnan": Reg.is_nan,
    "math.log": _log,
    "math.log10": lambda x: _log(x) * (1 / math.log(10)),
    "math.log1p": _log1p,
    "math.log2": _log2,
    "math.powf": power,
    "math.round": _round_away,
    "math.sin": _sine,
    "math.sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "math.tan": lambda x: _sine(x) / _sine(x, quarter_turns=1),
    "math.tanh": _tanh,
    "math.trunc": _truncate,
}
