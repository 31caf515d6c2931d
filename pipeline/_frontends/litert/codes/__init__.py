"""The builtin ops on quantized tensors, with the arithmetic of LiteRT's reference kernels, code for code.

The ops:

    casts        QUANTIZE, DEQUANTIZE
    unary        activations and other functions of one code
    binary       arithmetic and comparisons
    reductions   MEAN, SUM, REDUCE_PROD, L2_NORMALIZATION
    softmax      SOFTMAX, LOG_SOFTMAX
    images       AVERAGE_POOL_2D, RESIZE_BILINEAR

What they are made of:

    coding       a tensor's scale and zero point, and the step from one scale to another
    fractions    exp, log, 1 / x and 1 / sqrt(x) in fixed point
    tables       functions that are computed at compile time, and looked up
"""

from pipeline._frontends.litert.codes import casts
from pipeline._frontends.litert.node import Lowering

LOWERINGS: dict[str, Lowering] = {**casts.LOWERINGS}
