"""An op's fused activation, which is a clamp: of a number, or of the range of codes."""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from pipeline._frontends.litert.node import Port
from pipeline._tensor_ops.arithmetic import limits
from pipeline._tensor_ops.scalar import Scalar
from pipeline_errors import CompileError
from pipeline_ir.scalar_ops import round_away

_BOUNDS = {
    Activation.NONE: (-math.inf, math.inf),
    Activation.RELU: (0, math.inf),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


def fused(activation: int, x: Scalar) -> Scalar:
    """For floats and plain integers."""
    low, high = _bounds(activation)
    x = x.binary("max", low) if low > -math.inf and not x.unsigned else x
    return x.binary("min", high) if high < math.inf else x


def code_range(activation: int, port: Port) -> tuple[int, int]:
    """The least and the greatest code that a result may have."""
    return codes_between(*_bounds(activation), port)


def codes_between(low: float, high: float, port: Port) -> tuple[int, int]:
    """The codes of two numbers, as far as the type has them."""
    assert port.quantization is not None
    scale, zero = port.quantization.scale[0], port.quantization.zero[0]
    with np.errstate(all="ignore"):
        codes = round_away(np.array([low, high], np.float32) / scale) + zero
    least, most = np.clip(codes, *limits(port.dtype))
    return int(least), int(most)


def _bounds(activation: int) -> tuple[float, float]:
    if activation not in _BOUNDS:
        raise CompileError("only a ReLU can be fused into it: make its activation an op of its own")
    return _BOUNDS[activation]
