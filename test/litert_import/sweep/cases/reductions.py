"""Reductions, norms, pools and resizes, on floats and plain integers."""

import math

import numpy as np

from litert_import.graphs import ints, options
from litert_import.sweep.draw import generator

ORDERED_KINDS = ("float32", "float32", "int32", "qint8", "quint8")


def reduce(d, x, rank, **settings):
    axes = [d.axis(rank) for _ in range(d.between(0, rank + 1) if rank else 0)]
    return d.apply(x, ints(*axes), options("Reducer", keepDims=d.chance()), **settings)


@generator("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")
def totals(d):
    kind, shape = d.pick("float32", "float32", "int32", "int64"), d.shape(1, 5)
    # Floats of one sign, since a sum that cancels has few digits.
    return reduce(d, d.tensor(kind, shape, low=0 if kind == "float32" else -1000, high=900), len(shape))


@generator("REDUCE_PROD")
def products(d):
    shape = d.shape(1, 3, 3)
    return reduce(d, d.tensor(d.pick("float32", "int32", "int64"), shape, low=-2, high=2), len(shape))


@generator("REDUCE_ALL", "REDUCE_ANY")
def quantifiers(d):
    shape = d.shape(1, 3, 3)
    return reduce(d, d.tensor("bool", shape), len(shape))


@generator("ARG_MAX", "ARG_MIN")
def positions(d):
    kind, shape, wide = d.pick(*ORDERED_KINDS, "bool"), d.shape(1), d.chance()
    x = d.tensor(kind, shape, edges=(7, -math.inf, math.inf) if kind == "float32" else (1,))
    given = options(d.op.title().replace("_", ""), outputType=4 if wide else 2)
    return d.apply(
        x,
        np.array([d.axis(len(shape))], d.pick(np.int32, np.int64)),
        given,
        dtype=np.int64 if wide else np.int32,
    )


@generator("CUMSUM")
def cumsum(d):
    shape = d.pick(d.shape(1), (2, d.size(130, 300)))
    x = d.tensor(d.pick("float32", "int32", "int64"), shape, low=0, high=50)
    return d.apply(
        x, np.int32(d.axis(len(shape))), options("Cumsum", exclusive=d.chance(), reverse=d.chance())
    )


@generator("SOFTMAX", "LOG_SOFTMAX")
def softmax(d):
    x = d.tensor("float32", (*d.shape(0, 3), d.size(1, 40)), edges=(-1e4,))
    return d.apply(x, *[options("Softmax", beta=d.pick(1, 1, 0.3, 2))] * (d.op == "SOFTMAX"))


@generator("L2_NORMALIZATION")
def l2_normalization(d):
    return d.apply(d.tensor("float32", d.shape(1), edges=(0, 1e-9)), options("L2Norm"))


@generator("LOCAL_RESPONSE_NORMALIZATION", tolerance=3e-5, is_optimized=True)
def local_response_normalization(d):
    """The reference kernel alone leaves out the last channel of each window."""
    given = {
        "radius": d.between(0, 7),
        "bias": d.pick(1, 2.5),
        "alpha": d.pick(1e-4, 1),
        "beta": d.pick(0.5, 0.75),
    }
    return d.apply(d.tensor("float32", d.shape(4, 4, 6)), options("LocalResponseNormalization", **given))


def image(d, most=9):
    return d.size(1, 2), d.size(1, most), d.size(1, most), d.between(1, 5)


def pool_options(d, shape):
    padding = d.between(0, 1)
    height, width = (d.pick(int(size), d.between(1, min(size, 4) if padding else 4)) for size in shape[1:3])
    return options(
        "Pool2D",
        padding=padding,
        strideH=d.between(1, 3),
        strideW=d.between(1, 3),
        filterHeight=height,
        filterWidth=width,
        fusedActivationFunction=d.pick(0, 0, 1, 2, 3),
    )


@generator("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(d):
    return d.apply(d.tensor("float32", shape := image(d)), pool_options(d, shape))


def resize(d, kind):
    is_bilinear, shape = d.op == "RESIZE_BILINEAR", image(d, 14)
    aligns, centres = d.pick((False, False), (True, False), (False, True), (not is_bilinear, True))
    sizes = [d.pick(size, 2 * size, 1, d.between(1, 30), d.between(1, 30)) for size in shape[1:3]]
    given = options(d.op.title().replace("_", ""), alignCorners=aligns, halfPixelCenters=centres)
    return d.apply(d.tensor(kind, shape), d.setting(sizes), given)


@generator("RESIZE_BILINEAR")
def bilinear(d):
    return resize(d, "float32")


@generator("RESIZE_NEAREST_NEIGHBOR", tolerance=0)
def nearest(d):
    return resize(d, d.pick("float32", "qint8", "quint8", "qint16"))
