"""The ops that multiply by weights, in any scheme, with random operands whose results seldom saturate."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litert_import.graphs import Quant, codes, floats, ints, options

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


@dataclass(frozen=True)
class Scheme:
    activations: type
    weights: type
    bias: type
    per_channel: bool = True
    # Of a float input, where the op has the choice.
    is_asymmetric: bool = False


FLOAT = Scheme(np.float32, np.float32, np.float32)
INT8 = Scheme(np.int8, np.int8, np.int32)
INT8_PER_TENSOR = Scheme(np.int8, np.int8, np.int32, per_channel=False)
UINT8 = Scheme(np.uint8, np.uint8, np.int32, per_channel=False)
INT4 = Scheme(np.int8, ml_dtypes.int4, np.int32)
INT2 = Scheme(np.int8, ml_dtypes.int2, np.int32)
WIDE = Scheme(np.int16, np.int8, np.int64)
WIDE_SHORT_BIAS = Scheme(np.int16, np.int8, np.int32)
WIDE_WEIGHTS = Scheme(np.int16, np.int16, np.int64, per_channel=False)
HYBRID = Scheme(np.float32, np.int8, np.float32)
HYBRID_ASYMMETRIC = Scheme(np.float32, np.int8, np.float32, is_asymmetric=True)
HYBRID_PER_TENSOR = Scheme(np.float32, np.int8, np.float32, per_channel=False)
HYBRID_INT4 = Scheme(np.float32, ml_dtypes.int4, np.float32)
HYBRID_INT2 = Scheme(np.float32, ml_dtypes.int2, np.float32, is_asymmetric=True)
SCHEMES = {name.lower(): scheme for name, scheme in dict(globals()).items() if isinstance(scheme, Scheme)}
# The schemes that LiteRT's kernels take. FULLY_CONNECTED takes them all.
TRANSPOSED = [
    "float",
    "int8",
    "int8_per_tensor",
    "uint8",
    "wide",
    "wide_short_bias",
    "hybrid",
    "hybrid_per_tensor",
]
DENSE = [*TRANSPOSED, "int4", "hybrid_int4"]
DEPTHWISE = ["float", "int8", "int8_per_tensor", "uint8", "int4", "wide", "hybrid"]
BATCHED = ["float", "int8_per_tensor", "wide_weights", "hybrid", "hybrid_asymmetric", "hybrid_per_tensor"]


def _quant(dtype, spread, count=1, axis=0, *, is_symmetric=False):
    """For codes of the whole range, which stand for numbers up to about `spread`."""
    if dtype == np.float32:
        return None
    limits = ml_dtypes.iinfo(dtype)
    scale = spread * (1 + codes(np.uint16, count) / 2**16) / (limits.max - limits.min)
    shift = 0 if limits.bits != 8 or (is_symmetric and dtype == np.int8) else int(codes(np.int8)) // 4
    return Quant(scale.astype(np.float32), (limits.max + limits.min + 1) // 2 + shift, axis)


def sample(scheme, *shape):
    """An activation's array and scales."""
    dtype = scheme.activations
    return floats(*shape) if dtype == np.float32 else codes(dtype, *shape), _quant(dtype, 2)


def activations(g, scheme, *shape):
    return g.input(*sample(scheme, *shape))


def parameters(g, scheme, x, shape, axis):
    """Weights with their output channels along `axis`, a bias, and the keywords for the result."""
    channels, dtype = shape[axis], scheme.weights
    spread = 4 / math.sqrt(math.prod(shape) / channels)
    quant = _quant(dtype, spread, channels if scheme.per_channel else 1, axis, is_symmetric=True)
    array = codes(dtype, *shape) if quant else floats(*shape) * np.float32(spread / 4)
    # LiteRT's specification leaves out -128, which its hybrid kernel for x86 negates wrongly.
    weights = g.constant(np.maximum(array, -127) if dtype == np.int8 and not x.quant else array, quant)
    if not x.quant:
        return weights, g.constant(floats(channels)), {"dtype": np.float32}
    scale = x.quant.scale * quant.scale
    bias = g.constant((floats(channels) / 4 / scale).astype(scheme.bias), Quant(scale))
    return weights, bias, {"dtype": x.dtype, "quant": _quant(x.dtype.type, 5)}


def _window(strides, dilations=(), padding=SAME, activation=0):
    fields = {f"stride{axis}": step for axis, step in zip("WHD", strides[::-1], strict=False)}
    fields |= {f"dilation{axis}Factor": step for axis, step in zip("WHD", dilations[::-1], strict=False)}
    return {**fields, "padding": padding, "fusedActivationFunction": activation}


def _bias_type(scheme):
    is_wide = scheme.activations == np.int16
    return {"quantizedBiasType": getattr(schema.TensorType, np.dtype(scheme.bias).name.upper()) * is_wide}


def conv_2d(g, scheme, x, filters, strides=(1, 1), **window):
    weights, bias, result = parameters(g, scheme, x, filters, 0)
    table = options("Conv2D", **_window(strides, **window), **_bias_type(scheme))
    return g.CONV_2D(x, weights, bias, table, **result)


def depthwise_conv_2d(g, scheme, x, filters, strides=(1, 1), **window):
    weights, bias, result = parameters(g, scheme, x, (1, *filters), 3)
    return g.DEPTHWISE_CONV_2D(
        x, weights, bias, options("DepthwiseConv2D", **_window(strides, **window)), **result
    )


def transpose_conv(g, scheme, x, filters, shape, strides, has_bias=True, **window):
    weights, bias, result = parameters(g, scheme, x, filters, 0)
    table = options("TransposeConv", **_window(strides, **window), **_bias_type(scheme))
    return g.TRANSPOSE_CONV(ints(*shape), weights, x, *[bias] * has_bias, table, **result)


def conv_3d(g, x, filters, strides, **window):
    weights, bias, _ = parameters(g, FLOAT, x, filters, 4)
    return g.CONV_3D(x, weights, bias, options("Conv3D", **_window(strides, **window)))


def conv_3d_transpose(g, x, filters, shape, strides, **window):
    weights, bias, result = parameters(g, FLOAT, x, filters, 3)
    table = options("Conv3D", **_window(strides, **window))
    return g.CONV_3D_TRANSPOSE(ints(*shape), weights, x, bias, table, **result)


def fully_connected(g, scheme, x, shape, has_bias=True, activation=0, **fields):
    weights, bias, result = parameters(g, scheme, x, shape, 0)
    fields |= {"fusedActivationFunction": activation, "asymmetricQuantizeInputs": scheme.is_asymmetric}
    table = options("FullyConnected", **fields, **_bias_type(scheme))
    return g.FULLY_CONNECTED(x, weights, bias if has_bias else None, table, **result)


def batch_matmul(g, scheme, x, right, **fields):
    """`right` is the shape of constant weights, or a second activation."""
    if isinstance(right, tuple):
        right, _, result = parameters(g, scheme, x, right, len(right) - 1 - fields.get("adjY", 0))
    else:
        result = {"quant": _quant(x.dtype.type, 10)}
    table = options("BatchMatMul", asymmetricQuantizeInputs=scheme.is_asymmetric, **fields)
    return g.BATCH_MATMUL(x, right, table, **result)
