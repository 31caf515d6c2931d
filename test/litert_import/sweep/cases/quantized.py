"""The ops that compute on codes."""

import math
from importlib.metadata import version

import numpy as np

from litert_import.graphs import Quant, options
from litert_import.sweep.cases.reductions import image, pool_options, reduce, resize
from litert_import.sweep.draw import generator

BYTES, SIGNED, ALL_KINDS = ("qint8", "quint8"), ("qint8", "qint16"), ("qint8", "quint8", "qint16")
IS_BEFORE_2_4 = version("ai-edge-litert").startswith("2.3.")
# Before 2.4, these take the ratio of their scales in f32.
_RATIOS_IN_F32 = ("ABS", "DIV", "HARD_SWISH", "LEAKY_RELU", "MUL", "PRELU", "RELU", "RSQRT", "SOFTMAX")
_KINDS = {
    **dict.fromkeys(("ABS", "EXP", "LOG", "NEG", "RSQRT", "SQRT", "FLOOR_DIV", "FLOOR_MOD"), SIGNED),
    **dict.fromkeys(("HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1", "L2_NORMALIZATION", "LOG_SOFTMAX"), BYTES),
    **dict.fromkeys(("ELU", "SQUARED_DIFFERENCE"), ("qint8",)),
    "REDUCE_PROD": SIGNED,
    # Before 2.4, LiteRT sums signed codes as if they were uint8.
    "SUM": ("quint8",) if IS_BEFORE_2_4 else ALL_KINDS,
}


def kind_of(d):
    return d.pick(*_KINDS.get(d.op, ALL_KINDS))


def fixed(kind, span, start):
    """For a result from `start` to `start + span`. int16 is symmetric."""
    if kind == "qint16":
        return Quant(1 / 32768)
    return Quant(span / 256, min(round(-start / span * 256), 255) + int(np.iinfo(kind[1:]).min))


def scales(d, kind, like=None, divides=False):
    """Now and then the scale is that of `like`, or its double. Its ratios are exact where they need to be."""
    own = d.quant(kind)
    scale = d.pick(like.scale, 2 * like.scale, *[own.scale] * 4) if like else own.scale
    if IS_BEFORE_2_4 and d.op.startswith(_RATIOS_IN_F32):
        fraction, exponent = math.frexp(scale)
        scale = math.ldexp(1 if divides else round(fraction * 16) ** 2 / 256, exponent // 2 * 2)
    return Quant(scale, own.zero)


def operand(d, kind, shape, like=None):
    return d.tensor(kind, shape, scales(d, kind, like))


def result(d, kind, like=None):
    return scales(d, kind, like, divides=True)


def activation(d):
    return {"fusedActivationFunction": d.pick(0, 0, 1, 2, 3)}


@generator("QUANTIZE", tolerance=0)
def quantize(d):
    source = d.pick("float32", "float32", *ALL_KINDS)
    target = d.pick(*(SIGNED if source == "qint16" else ALL_KINDS))
    return d.apply(d.tensor(source, d.shape()), dtype=np.dtype(target[1:]), quant=d.quant(target))


@generator("DEQUANTIZE", tolerance=0)
def dequantize(d):
    return d.apply(d.tensor(kind_of(d), d.shape()), dtype=np.float32)


@generator("ABS", "ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "NEG")
@generator("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def function(d):
    x = operand(d, kind := kind_of(d), d.shape())
    given = {
        "GELU": [options("Gelu", approximate=d.chance())],
        "LEAKY_RELU": [options("LeakyRelu", alpha=d.pick(1 / 128, 3 / 16, 0, 1.5, -5 / 16))],
    }
    return d.apply(x, *given.get(d.op, []), quant=result(d, kind, x.quant))


@generator("SQRT", "RSQRT")
def root(d):
    quant = scales(d, kind := kind_of(d))
    return d.apply(d.tensor(kind, d.shape(), quant, low=quant.zero), quant=result(d, kind))


@generator("LOGISTIC", "TANH")
def sigmoid(d):
    kind = kind_of(d)
    quant = Quant(2.0 ** d.between(-13, -10)) if kind == "qint16" and d.chance() else None
    own = fixed(kind, 1, 0) if d.op == "LOGISTIC" else fixed(kind, 2, -1)
    return d.apply(d.tensor(kind, d.shape(), quant), quant=own)


@generator("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")
def arithmetic(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    x = operand(d, kind, first)
    y = operand(d, kind, second, x.quant)
    given = [options(d.op.title(), **activation(d))] if len(d.op) == 3 else []
    return d.apply(x, y, *given, quant=result(d, kind, x.quant))


@generator("ADD", "SUB")
def powers_of_two(d):
    """LiteRT's ADD does not broadcast these."""
    shape, scale, finer = d.shape(), 2.0 ** d.between(-15, -8), d.between(0, 1)
    quants = [Quant(scale / 2 ** (d.between(0, 4) * (position == finer))) for position in range(2)]
    given = options(d.op.title(), potScaleInt16=d.chance(0.8), **activation(d))
    return d.apply(*(d.tensor("qint16", shape, quant) for quant in quants), given, quant=Quant(scale))


@generator("DIV", "FLOOR_DIV", "FLOOR_MOD")
def quotient(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    quant, values = scales(d, kind, divides=True), d.array(kind, second)
    for avoided in (quant.zero,) if d.op == "DIV" else (-1, 0):
        values = np.where(values == avoided, values.dtype.type(1 if avoided != 1 else 2), values)
    given = [options("Div", **activation(d))] if d.op == "DIV" else []
    return d.apply(operand(d, kind, first), d.input(values, quant, second), *given, quant=result(d, kind))


@generator("PRELU")
def prelu(d):
    kind, shape = kind_of(d), d.shape(1)
    slope_kind = "quint8" if kind == "quint8" else "qint8"
    slopes = operand(d, slope_kind, shape[d.between(0, len(shape)) :])
    return d.apply(operand(d, kind, shape), slopes, quant=result(d, kind))


@generator("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    x = d.tensor(kind, first)
    return d.apply(x, operand(d, kind, second, x.quant), dtype=bool)


@generator("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def totals(d):
    x = d.tensor(kind := kind_of(d), shape := d.shape(1))
    return reduce(d, x, len(shape), quant=result(d, kind, x.quant) if d.op in ("MEAN", "SUM") else None)


@generator("REDUCE_PROD")
def product(d):
    kind, shape = kind_of(d), [d.between(1, 3) for _ in range(d.between(1, 3))]
    quant = Quant(d.random.uniform(1, 1.5) / np.iinfo(kind[1:]).max, d.quant(kind).zero // 8)
    x = d.input(d.array(kind, shape), quant)
    return reduce(d, x, len(shape), quant=Quant(x.quant.scale * d.random.uniform(0.5, 2), x.quant.zero))


@generator("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def rows(d):
    kind, shape = kind_of(d), (*d.shape(0, 2), d.size(1, d.pick(5, 300)))
    quant = scales(d, kind)
    x = d.tensor(kind, shape, Quant(quant.scale * d.pick(1, 1, 1, 1 / 16, 8, 512), quant.zero))
    if d.op == "SOFTMAX":
        given = options("Softmax", beta=d.pick(1, 1, 0.375, 2.5))
        if kind != "qint16" and d.chance(0.2):
            return d.apply(x, given, dtype=np.int16, quant=Quant(1 / 65536, -32768))
        return d.apply(x, given, quant=fixed(kind, 1, 0))
    if d.op == "LOG_SOFTMAX":
        return d.apply(x, quant=fixed(kind, 16, -16))
    return d.apply(x, options("L2Norm"), quant=fixed(kind, 2, -1))


@generator("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(d):
    return d.apply(d.tensor(kind_of(d), shape := image(d)), pool_options(d, shape))


@generator("RESIZE_BILINEAR")
def bilinear(d):
    return resize(d, kind_of(d))
