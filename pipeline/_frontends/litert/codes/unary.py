"""Functions of one code. Those that LiteRT computes in floats are tables, and the others arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pipeline._frontends.litert.activations import codes_between
from pipeline._frontends.litert.codes import fractions, sigmoids
from pipeline._frontends.litert.codes.coding import (
    ALL_TYPES,
    BYTES,
    SIGNED,
    Coding,
    codings,
    ratio_of,
    rescaled,
)
from pipeline._frontends.litert.codes.tables import entry, every_code, libm, sampled, tabulated
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.fixed_point import FixedPoint

# Given the node and the codings of its operand and its result.
Function = Callable[[Node, Coding, Coding], Body]

_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_ROOTS = ("SQRT", "RSQRT")
# The fractional bits that an int8 RSQRT keeps between its two steps.
_ROOT_BITS = 20


def _lowering(function: Function, types: Sequence[str] = ALL_TYPES) -> Lowering:
    def lower(node: Node) -> Tensor:
        x, (source, target) = node[0], codings(node, 1, types)
        if node.op in _ROOTS and source.zero > source.low:
            x = checked(x, compare("ge", x, source.zero), f"a quantized {node.op} is given a negative number")
        return elementwise(function(node, source, target), x)

    return lower


def _relu(node: Node, source: Coding, target: Coding) -> Body:
    clamped = target.within(codes_between(*_CLAMPS[node.op], node.outputs[0]))
    return lambda x: clamped.code(rescaled(source.steps(x), ratio_of([source.scale], [target.scale])))


def _abs(_: Node, source: Coding, target: Coding) -> Body:
    ratio = ratio_of([source.scale], [target.scale])
    return lambda x: target.code(rescaled(absolute(source.steps(x)), ratio))


def _leaky_relu(node: Node, source: Coding, target: Coding) -> Body:
    def body(code: Scalar) -> Scalar:
        x = source.steps(code)
        below = rescaled(x, ratio_of([source.scale, node.option("alpha")], [target.scale]))
        above = rescaled(x, ratio_of([source.scale], [target.scale]))
        return target.code(below.where(x.compare("lt", 0), above))

    return body


def _hard_swish(_: Node, source: Coding, target: Coding) -> Body:
    """`x` times a `gate` from 0 to 1, in 16 bits."""
    fine = np.float32(source.scale) / 128
    to_result, to_gate = (FixedPoint.of(fine / unit).narrowed() for unit in (target.scale, 3 / 32768))
    result_shift, gate_shift = int(to_result.shift), int(to_gate.shift)
    if result_shift > 0:
        raise ModelError("its result's scale must be over 1/128 of its input's")

    def times(x: Scalar, scale: FixedPoint) -> Scalar:
        return (x * int(scale.multiplier) + (1 << 14)) >> 15

    def shifted(x: Scalar, left: int) -> Scalar:
        if left < 0:
            return fractions.shifted_right(x, -left)
        return (x << min(left, 15)).clamp(-32768, 32767) if left else x

    def body(code: Scalar) -> Scalar:
        x = source.steps(code) << 7
        # All of a left shift but its last bit comes before the multiplier.
        early = max(gate_shift - 1, 0)
        gate = (shifted(times(shifted(x, early), to_gate), gate_shift - early) + 32768) >> 1
        return target.code(shifted(gate * times(x, to_result) / 32768, result_shift))

    return body


def _exp(_: Node, source: Coding, target: Coding) -> Body:
    return sampled(partial(libm, "expf"), source, target)


def _elu(_: Node, source: Coding, target: Coding) -> Body:
    return sampled(lambda x: np.where(x < 0, libm("expm1f", x), x), source, target)


def _log(_: Node, source: Coding, target: Coding) -> Body:
    least = (target.low - target.zero) * target.scale
    return sampled(lambda x: np.where(x > 0, libm("logf", x), least), source, target)


def _gelu(node: Node, source: Coding, target: Coding) -> Body:
    def exact(x: Array) -> Array:
        return np.asarray(0.5 * x * libm("erfcf", x * -math.sqrt(0.5)))

    def approximate(x: Array) -> Array:
        return np.asarray(0.5 * x * (1 + libm("tanhf", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))

    return sampled(approximate if node.option("approximate") else exact, source, target)


def _sqrt(_: Node, source: Coding, target: Coding) -> Body:
    """This one rounds down."""
    reals = (every_code(source.dtype).astype(np.float32) - source.zero).clip(0) * source.scale
    codes = np.trunc(np.sqrt(reals) / target.scale) + target.zero
    return partial(entry, constant(codes.clip(target.low, target.high), target.dtype))


def _rsqrt(_: Node, source: Coding, target: Coding) -> Body:
    if source.dtype == np.int16:
        return sampled(lambda x: np.where(x > 0, 1 / np.sqrt(x), target.high * target.scale), source, target)

    def body(code: Scalar) -> Scalar:
        x = source.steps(code)
        multiplier, shift = fractions.inverse_root(x)
        root = fractions.scaled(x.like(1), multiplier, shift + _ROOT_BITS)
        ratio = 2.0**-_ROOT_BITS / ratio_of([math.sqrt(source.scale), target.scale], [])
        return target.code(rescaled(root, ratio)).where(x.compare("gt", 0), target.high)

    return partial(entry, tabulated(body, source.dtype, target.dtype))


def _logistic(_: Node, source: Coding, target: Coding) -> Body:
    if source.dtype != np.int16:
        return sampled(lambda x: 1 / (1 + libm("expf", -x)), source, target)
    target.require(1 / 32768, 0)
    return lambda code: sigmoids.logistic(code, source)


def _tanh(_: Node, source: Coding, target: Coding) -> Body:
    if source.dtype != np.int16:
        return sampled(partial(libm, "tanhf"), source, target)
    target.require(1 / 32768, 0)
    return lambda code: sigmoids.tanh(code, source)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_CLAMPS, _lowering(_relu)),
    "ABS": _lowering(_abs, SIGNED),
    "ELU": _lowering(_elu, ["int8"]),
    "EXP": _lowering(_exp, SIGNED),
    "GELU": _lowering(_gelu),
    "HARD_SWISH": _lowering(_hard_swish, BYTES),
    "LEAKY_RELU": _lowering(_leaky_relu),
    "LOG": _lowering(_log, SIGNED),
    "LOGISTIC": _lowering(_logistic),
    "RSQRT": _lowering(_rsqrt, SIGNED),
    "SQRT": _lowering(_sqrt, SIGNED),
    "TANH": _lowering(_tanh),
}
