"""The builtin ops on quantized tensors, with the arithmetic of LiteRT's reference kernels, code for code.

The ops:

    casts        QUANTIZE, DEQUANTIZE
    unary        activations and other functions of one code
    binary       arithmetic and comparisons
    reductions   MEAN, SUM, REDUCE_PROD, L2_NORMALIZATION
    softmax      SOFTMAX, LOG_SOFTMAX
    images       the pools, RESIZE_BILINEAR

What they are made of:

    coding       a tensor's scale and zero point, and the step from one scale to another
    fractions    exp, log, 1 / x and 1 / sqrt(x) in fixed point
    sigmoids     the logistic function and tanh in int16
    tables       functions that are computed at compile time, and looked up
"""

from collections.abc import Mapping
from types import MappingProxyType

from pipeline._frontends.litert import ops
from pipeline._frontends.litert.codes import binary, casts, images, reductions, softmax, unary
from pipeline._frontends.litert.node import Lowering

# LiteRT's kernels take these codes for plain integers.
_WITHOUT_SCALES = ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "NEG", "REDUCE_MAX", "REDUCE_MIN")
_FAMILIES = (binary, casts, images, reductions, softmax, unary)

LOWERINGS: Mapping[str, Lowering] = MappingProxyType(
    {name: ops.LOWERINGS[name] for name in _WITHOUT_SCALES}
    | {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
)
