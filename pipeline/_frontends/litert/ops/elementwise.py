"""Elementwise arithmetic, comparisons and activations. Narrow floats are computed in f32."""

import functools
import math
from collections.abc import Callable

import numpy as np

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.operands import alike, ensure, listed, refuse_bare_codes
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.lines import combiner, first_above
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.scalar_functions import (
    absolute,
    floored_quotient,
    floored_remainder,
    gelu,
    integer_power,
    shift_left,
    sigmoid,
    sign,
    tanh_gelu,
    whole_power,
)
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError

_LARGEST_MULTIPLIED_POWER = 8
_MATH_FUNCTIONS = ("CEIL", "COS", "EXP", "FLOOR", "LOG", "RSQRT", "SIN", "SQRT", "TANH")
RELATIONS = {
    **{"EQUAL": "eq", "GREATER": "gt", "GREATER_EQUAL": "ge"},
    **{"LESS": "lt", "LESS_EQUAL": "le", "NOT_EQUAL": "ne"},
}
# The op of `Scalar.binary` that each is.
COMBINERS = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), "add"),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), "max"),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), "min"),
    **dict.fromkeys(("LOGICAL_AND", "STABLEHLO_AND"), "and"),
    **dict.fromkeys(("LOGICAL_OR", "STABLEHLO_OR"), "or"),
    "BITWISE_XOR": "xor",
    "DIV": "div",
    "SUB": "sub",
}


def floats(x: Tensor) -> Tensor:
    """An operand that must hold floats, in the type that they are computed in."""
    refuse_bare_codes(x)
    if not is_floating(x.dtype):
        raise ModelError(f"it takes floats, not {x.dtype.name}")
    return widened(x)


def _apply(body: Body, *operands: Tensor) -> Tensor:
    return cast(elementwise(body, *map(widened, alike(*operands))), operands[0].dtype)


def _unary(body: Body) -> Lowering:
    return lambda node: _apply(body, node[0])


def _on_floats(body: Body, count: int = 1) -> Lowering:
    def lower(node: Node) -> Tensor:
        return cast(_apply(body, *(floats(node[position]) for position in range(count))), node[0].dtype)

    return lower


def _math(name: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.apply(f"math.{name}", *others)


def _binary(node: Node) -> Tensor:
    name, activation = COMBINERS[node.op], node.option("fusedActivationFunction")
    if name in ("and", "or", "xor"):
        _check_integers(node[0])
    if node.op in ("DIV", "MUL"):
        refuse_bare_codes(node[0], 16 if node.op == "DIV" else 8)
    # Booleans add as a disjunction.
    combine = combiner("or" if name == "add" and node[0].dtype == np.bool_ else name)
    return _apply(lambda a, b: fused(activation, combine(a, b)), node[0], node[1])


def _extreme(node: Node) -> Tensor:
    """With a NaN among them, it gives the second operand."""
    relation = "gt" if node.op == "MAXIMUM" else "lt"
    return _apply(lambda a, b: a.where(a.compare(relation, b), b), node[0], node[1])


def _check_integers(x: Tensor) -> None:
    if is_floating(x.dtype):
        raise ModelError(f"it takes integers or booleans, not {x.dtype.name}")


def _floor_div(node: Node) -> Tensor:
    if not is_floating(node[0].dtype):
        return _apply(_floored_integers, node[0], node[1])
    ensure(lambda divisor: divisor.compare("ne", 0), widened(node[1]), message="a float is divided by zero")

    def quotient(a: Scalar, b: Scalar) -> Scalar:
        are_finite = absolute(a).binary("max", absolute(b)).compare("lt", math.inf)
        return floored_quotient(a, b).where(are_finite, a / b)

    return _apply(quotient, node[0], node[1])


def _floored_integers(a: Scalar, b: Scalar) -> Scalar:
    """As one op, which keeps a size's formula."""
    return a / b if a.unsigned else a.apply("arith.floordivsi", b)


def _floor_mod(a: Scalar, b: Scalar) -> Scalar:
    return floored_remainder(a, b) if a.floating else a - _floored_integers(a, b) * b


def _pow(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    known = exponent.array.item() if exponent.array is not None and exponent.size == 1 else None
    if known is not None and known in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return _apply(lambda x, _: whole_power(x, int(known)), base, exponent)
    if is_floating(base.dtype):
        return _apply(_math("powf"), base, exponent)
    ensure(lambda x: x.compare("ge", 0), exponent, message="an integer is raised to a negative power")
    return _apply(lambda x, power: integer_power(x, power).to(base.dtype), base, exponent)


def _shift(node: Node) -> Tensor:
    def right(x: Scalar, count: Scalar) -> Scalar:
        return x.binary("shr", count.clamp(0, bits_of(node[0].dtype) - 1))

    _check_integers(node[0])
    return _apply(right if node.op == "RIGHT_SHIFT" else shift_left, node[0], node[1])


def _leaky(x: Scalar, slope: Scalar | float) -> Scalar:
    return (x * slope).where(x.compare("lt", 0), x)


def _fake_quant(node: Node) -> Tensor:
    """The range is moved until zero is one of its levels."""
    low, high = np.float32(node.option("min")), np.float32(node.option("max"))
    bits = node.option("numBits")
    if node.option("narrowRange") or not 2 <= bits <= 16 or not low < high:
        raise ModelError("it needs a 'min' under its 'max', 2 to 16 bits, and no narrow range")
    last = np.float32((1 << bits) - 1)
    scale = (high - low) / last
    zero = np.float32(np.floor(np.clip(np.float64(-low / scale), 0, last) + 0.5))
    least, most, step, inverse = map(float, (-zero * scale, (last - zero) * scale, scale, 1 / scale))
    return _apply(
        lambda x: ((x.clamp(least, most) - least) * inverse).apply("math.round") * step + least,
        floats(node[0]),
    )


def _bucketize(node: Node) -> Tensor:
    """How many boundaries are at or under each element."""
    boundaries = np.asarray(listed(node, "boundaries"), np.float32)
    if (np.diff(boundaries) < 0).any():
        raise ModelError("its boundaries are not in order")
    real = np.float64 if node[0].dtype == np.float64 else np.float32
    table = constant([*boundaries, math.inf], real)

    def bucket(x: Scalar) -> Scalar:
        number = x.to(real)
        return (
            first_above(table, [], number).to(np.int32).where(number.compare("eq", number), len(boundaries))
        )

    return (
        elementwise(bucket, node[0], dtype=np.int32) if boundaries.size else full(node[0].shape, 0, np.int32)
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(COMBINERS, _binary),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _extreme),
    **dict.fromkeys(RELATIONS, lambda node: arithmetic.compare(RELATIONS[node.op], node[0], node[1])),
    **{name: _on_floats(_math(name.lower())) for name in _MATH_FUNCTIONS},
    "ABS": _unary(absolute),
    "ADD_N": lambda node: functools.reduce(arithmetic.add, node.tensors(1), node[0]),
    "ATAN2": _on_floats(_math("atan2"), 2),
    "BUCKETIZE": _bucketize,
    "ELU": _on_floats(lambda x: x.apply("math.expm1").where(x.compare("lt", 0), x)),
    "FAKE_QUANT": _fake_quant,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": lambda node: _apply(_floor_mod, node[0], node[1]),
    "GELU": lambda node: _on_floats(tanh_gelu if node.option("approximate") else gelu)(node),
    "HARD_SWISH": _on_floats(lambda x: x * (x + 3).clamp(0, 6) / 6),
    "LEAKY_RELU": lambda node: _on_floats(lambda x: _leaky(x, node.option("alpha")))(node),
    "LOGICAL_NOT": lambda node: arithmetic.compare("eq", node[0], 0),
    "LOGISTIC": _on_floats(sigmoid),
    "NEG": _unary(Scalar.__neg__),
    "POW": _pow,
    "PRELU": _on_floats(_leaky, 2),
    "RELU": _on_floats(lambda x: x.binary("max", 0)),
    "RELU6": _on_floats(lambda x: x.clamp(0, 6)),
    "RELU_0_TO_1": _on_floats(lambda x: x.clamp(0, 1)),
    "RELU_N1_TO_1": _on_floats(lambda x: x.clamp(-1, 1)),
    "RIGHT_SHIFT": _shift,
    "ROUND": _on_floats(_math("roundeven")),
    "SIGN": _unary(lambda x: sign(x, keeps_nan=True)),
    "SQUARE": _unary(lambda x: x * x),
    "SQUARED_DIFFERENCE": lambda node: _apply(lambda a, b: whole_power(a - b, 2), node[0], node[1]),
    "STABLEHLO_SHIFT_LEFT": _shift,
}
