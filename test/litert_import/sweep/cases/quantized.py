"""The ops that compute on codes."""

from importlib.metadata import version

import numpy as np

from litert_import.graphs import Quant, options
from litert_import.sweep.cases.reductions import image, pool_options, reduce, resize
from litert_import.sweep.draw import generator

BYTES, SIGNED, ALL_KINDS = ("qint8", "quint8"), ("qint8", "qint16"), ("qint8", "quint8", "qint16")
IS_BEFORE_2_4 = version("ai-edge-litert").startswith("2.3.")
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


def near(d, kind, like):
    """Another scale, which is now and then the same, or its double."""
    own = d.quant(kind)
    return Quant(d.pick(like.scale, 2 * like.scale, *[own.scale] * 4), own.zero)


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
    x = d.tensor(kind := kind_of(d), d.shape())
    given = {
        "GELU": [options("Gelu", approximate=d.chance())],
        "LEAKY_RELU": [options("LeakyRelu", alpha=d.pick(0.01, 0.2, 0, 1.5, -0.3))],
    }
    return d.apply(x, *given.get(d.op, []), quant=near(d, kind, x.quant))


@generator("SQRT", "RSQRT")
def root(d):
    quant = d.quant(kind := kind_of(d))
    return d.apply(d.tensor(kind, d.shape(), quant, low=quant.zero), quant=d.quant(kind))


@generator("LOGISTIC", "TANH")
def sigmoid(d):
    kind = kind_of(d)
    quant = Quant(2.0 ** d.between(-13, -10)) if kind == "qint16" and d.chance() else None
    own = fixed(kind, 1, 0) if d.op == "LOGISTIC" else fixed(kind, 2, -1)
    return d.apply(d.tensor(kind, d.shape(), quant), quant=own)


@generator("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")
def arithmetic(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    x = d.tensor(kind, first)
    y = d.tensor(kind, second, near(d, kind, x.quant))
    given = [options(d.op.title(), **activation(d))] if len(d.op) == 3 else []
    return d.apply(x, y, *given, quant=near(d, kind, x.quant))


@generator("ADD", "SUB")
def powers_of_two(d):
    """LiteRT's ADD does not broadcast these."""
    shape, scale, finer = d.shape(), 2.0 ** d.between(-15, -8), d.between(0, 1)
    quants = [Quant(scale / 2 ** (d.between(0, 4) * (position == finer))) for position in range(2)]
    given = options(d.op.title(), potScaleInt16=d.chance(0.8), **activation(d))
    return d.apply(*(d.tensor("qint16", shape, quant) for quant in quants), given, quant=Quant(scale))


@generator("MUL")
def narrowing(d):
    shape, kind = d.shape(), d.pick(*BYTES)
    operands = [d.tensor("qint16", shape, Quant(1 / 32768)) for _ in range(2)]
    return d.apply(*operands, options("Mul", **activation(d)), dtype=np.dtype(kind[1:]), quant=d.quant(kind))


@generator("DIV", "FLOOR_DIV", "FLOOR_MOD")
def quotient(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    quant, values = d.quant(kind), d.array(kind, second)
    for avoided in (quant.zero,) if d.op == "DIV" else (-1, 0):
        values = np.where(values == avoided, values.dtype.type(1 if avoided != 1 else 2), values)
    given = [options("Div", **activation(d))] if d.op == "DIV" else []
    return d.apply(d.tensor(kind, first), d.input(values, quant, second), *given, quant=d.quant(kind))


@generator("PRELU")
def prelu(d):
    kind, shape = kind_of(d), d.shape(1)
    slope_kind = "quint8" if kind == "quint8" else "qint8"
    slopes = d.tensor(slope_kind, shape[d.between(0, len(shape)) :])
    return d.apply(d.tensor(kind, shape), slopes, quant=d.quant(kind))


@generator("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def comparison(d):
    kind, (first, second) = kind_of(d), d.broadcasting()
    x = d.tensor(kind, first)
    return d.apply(x, d.tensor(kind, second, near(d, kind, x.quant)), dtype=bool)


@generator("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def totals(d):
    x = d.tensor(kind := kind_of(d), shape := d.shape(1))
    return reduce(d, x, len(shape), quant=near(d, kind, x.quant) if d.op in ("MEAN", "SUM") else None)


@generator("REDUCE_PROD")
def product(d):
    kind, shape = kind_of(d), [d.between(1, 3) for _ in range(d.between(1, 3))]
    quant = Quant(d.random.uniform(1, 1.5) / np.iinfo(kind[1:]).max, d.quant(kind).zero // 8)
    x = d.input(d.array(kind, shape), quant)
    return reduce(d, x, len(shape), quant=Quant(x.quant.scale * d.random.uniform(0.5, 2), x.quant.zero))


@generator("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def rows(d):
    kind, shape = kind_of(d), (*d.shape(0, 2), d.size(1, d.pick(5, 300)))
    quant = d.quant(kind)
    x = d.tensor(kind, shape, Quant(quant.scale * d.pick(1, 1, 1, 1 / 16, 8, 512), quant.zero))
    if d.op == "SOFTMAX":
        given = options("Softmax", beta=d.pick(1, 1, 0.3, 2.5))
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
