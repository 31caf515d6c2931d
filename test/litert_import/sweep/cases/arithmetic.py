"""Elementwise ops on floats, plain integers and booleans."""

import math

import numpy as np

from litert_import.graphs import options
from litert_import.sweep.draw import generator

_SPECIAL = (0.0, -0.0, math.inf, -math.inf, math.nan)
_HALVES = (0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 3, -3, 6)
_CAST_TYPES = (
    "float32",
    "float16",
    "float64",
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
)


def _numbers(d, kind, shape):
    """Small enough for no integer to overflow."""
    if kind.startswith("float"):
        return d.tensor(kind, shape, edges=_HALVES)
    return d.tensor(kind, shape, low=0 if kind[0] == "u" else -100, high=100)


def _divisors(d, kind, shape):
    array = d.array(kind, shape, low=-9, high=9)
    return d.input(np.where(array == 0, 3, array).astype(kind), shape=shape)


@generator("ADD", "SUB", "MUL", "DIV")
def binary(d):
    kind, (left, right) = (
        d.pick("float32", "float32", "int32", "int32" if d.op == "DIV" else "int64"),
        d.broadcasting(2, 5),
    )
    second = _divisors if d.op == "DIV" else _numbers
    fused = options(d.op.title(), fusedActivationFunction=d.between(0, 3))
    return d.apply(_numbers(d, kind, left), second(d, kind, right), fused)


@generator("ADD", "MUL")
def wrapping_and_halves(d):
    kind, shapes = (
        d.pick("int16", "int32", "float16", "uint32" if d.op == "MUL" else "int16"),
        d.broadcasting(),
    )
    return d.apply(*(d.tensor(kind, shape) for shape in shapes), options(d.op.title()))


@generator("FLOOR_DIV", "FLOOR_MOD")
def floored(d):
    kind, (left, right) = d.pick("float32", "int32", "int16", "int8"), d.broadcasting()
    return d.apply(_numbers(d, kind, left), _divisors(d, kind, right))


@generator("MAXIMUM", "MINIMUM", tolerance=0)
def extremes(d):
    kind = d.pick("float32", "int32", "int64", "int16", "int8", "uint8")
    edges = _SPECIAL * (kind == "float32")
    return d.apply(*(d.tensor(kind, shape, edges=edges) for shape in d.broadcasting()))


@generator("SQUARED_DIFFERENCE")
def squared_difference(d):
    kind = d.pick("float32", "int32")
    return d.apply(*(_numbers(d, kind, shape) for shape in d.broadcasting()))


@generator("POW", tolerance=3e-5)
def power(d):
    left, right = d.broadcasting()
    if d.chance(0.3):
        return d.apply(d.tensor("int32", left, low=-9, high=9), d.tensor("int32", right, low=0, high=8))
    if d.chance():
        return d.apply(d.tensor("float32", left), np.float32(d.pick(-2, 0, 1, 2, 3, 9, 0.5)))
    return d.apply(d.tensor("float32", left, edges=_HALVES), d.tensor("float32", right, edges=_HALVES))


@generator("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
def comparison(d):
    kind = d.pick("float32", "int32", "int64", "bool" if d.op in ("EQUAL", "NOT_EQUAL") else "float32")
    edges = _SPECIAL if kind == "float32" else (0, 1)
    return d.apply(*(d.tensor(kind, shape, edges=edges) for shape in d.broadcasting()), dtype=bool)


@generator("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def logic(d):
    return d.apply(*(d.tensor("bool", shape) for shape in d.broadcasting(1 if d.op == "LOGICAL_NOT" else 2)))


@generator("BITWISE_XOR", "RIGHT_SHIFT")
def bits(d):
    kind, (left, right) = d.pick("int8", "uint8", "int16", "uint16", "int32", "uint32"), d.broadcasting()
    counts = {"low": 0 if kind[0] == "u" else -3, "high": 40} if d.op == "RIGHT_SHIFT" else {}
    return d.apply(d.tensor(kind, left), d.tensor(kind, right, **counts))


@generator("CEIL", "FLOOR", "ROUND", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", tolerance=0)
def exact_function(d):
    return d.apply(d.tensor("float32", d.shape(1), edges=(*_HALVES, *_SPECIAL, 1e30, -1e30)))


@generator("COS", "SIN", "ELU", "EXP", "LOG", "LOGISTIC", "RSQRT", "SQRT", "TANH", "SQUARE", "HARD_SWISH")
def function(d):
    return d.apply(d.tensor("float32", d.shape(1), edges=(*_HALVES, *_SPECIAL)))


@generator("ABS", "NEG", "SIGN", tolerance=0)
def signs(d):
    kind = d.pick("float32", "float32", "int32", {"ABS": "int32", "NEG": "int64", "SIGN": "float64"}[d.op])
    values = (
        {"edges": _SPECIAL}
        if kind.startswith("float")
        else {"low": -(2**31) + 1, "high": 2**31 - 1, "edges": (0,)}
    )
    return d.apply(d.tensor(kind, d.shape(), **values))


@generator("GELU")
def gelu(d):
    return d.apply(d.tensor("float32", (*d.shape(), 8)), options("Gelu", approximate=d.chance()))


@generator("LEAKY_RELU")
def leaky_relu(d):
    return d.apply(_numbers(d, "float32", d.shape()), options("LeakyRelu", alpha=d.pick(0, 0.2, 1.5, -1)))


@generator("PRELU")
def prelu(d):
    shape = d.shape(1)
    slopes = tuple(size if d.chance() else 1 for size in shape[d.between(0, len(shape) - 1) :])
    return d.apply(_numbers(d, "float32", shape), _numbers(d, "float32", slopes))


@generator("ATAN2")
def atan2(d):
    kind, shape = d.pick("float32", "float64"), d.shape()
    return d.apply(*(d.tensor(kind, shape, edges=_SPECIAL) for _ in range(2)))


@generator("ADD_N")
def add_n(d):
    kind, shape = d.pick("float32", "int32"), d.shape()
    return d.apply(*(_numbers(d, kind, shape) for _ in range(d.between(2, 5))))


@generator("FAKE_QUANT", tolerance=0)
def fake_quant(d):
    low = d.pick(-6, -1.3, 0, -0.01, d.random.uniform(-4, 0))
    given = options(
        "FakeQuant", min=low, max=d.pick(0.7, 6, d.random.uniform(0.1, 4)), numBits=d.pick(2, 4, 8, 16)
    )
    return d.apply(d.tensor("float32", d.shape(), edges=_HALVES), given)


@generator("BUCKETIZE")
def bucketize(d):
    boundaries = np.sort(d.array("float32", [d.between(1, 9)], edges=_HALVES))
    x = _numbers(d, d.pick("float32", "float64", "int32", "int64"), d.shape())
    return d.apply(x, options("Bucketize", boundaries=boundaries), dtype=np.int32)


@generator("CAST", tolerance=0)
def cast(d):
    source, target = d.pick(*_CAST_TYPES), d.pick(*_CAST_TYPES)
    # C leaves it open what becomes of a float that the new type cannot hold.
    values = (
        {"low": 0 if target[0] == "u" else -120, "high": 120, "edges": (0, 0.5)} if source[0] == "f" else {}
    )
    return d.apply(d.tensor(source, d.shape(), **values), dtype=np.dtype(target))


@generator("CAST")
def saturating_cast(d):
    x = d.tensor(
        "float32", (*d.shape(), 8), edges=(*_SPECIAL, 255.9, 256, -32769, 4e4, 2**31, -3e9, 2**31 - 128)
    )
    return d.apply(x, dtype=d.pick(np.uint8, np.int16, np.int32))


@generator("BITCAST", tolerance=0)
def bitcast(d):
    kinds = ("int8", "uint8", "int16", "int32", "uint32", "int64", "float32", "float16")
    source, target = np.dtype(d.pick(*kinds)), np.dtype(d.pick(*kinds))
    parts = (target.itemsize // source.itemsize,) * (target.itemsize > source.itemsize)
    shape = (*d.shape(), *parts)
    # Bytes of this range make no subnormal float.
    octets = d.array("uint8", [math.prod(shape) * source.itemsize], low=8, high=120) | np.uint8(
        d.pick(0, 128)
    )
    return d.apply(d.input(octets.view(source).reshape(shape), shape=shape), dtype=target)
