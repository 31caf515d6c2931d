"""The scale and zero point of a tensor that has one of each, and the step from one scale to another.

A *step* is a code less its zero point, as an i32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import ai_edge_litert
import numpy as np

from pipeline._frontends.litert.activations import code_range
from pipeline._frontends.litert.node import Node, Port
from pipeline._tensor_ops.arithmetic import limits
from pipeline._tensor_ops.scalar import Scalar
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import DType
from pipeline_ir.fixed_point import FixedPoint, Rounding

BYTES = ("int8", "uint8")
SIGNED = ("int8", "int16")
ALL_TYPES = ("int8", "uint8", "int16")
# Some of LiteRT 2.3's kernels take a ratio of scales in f32, and later ones in f64. That changes a few codes,
# and `verify` compares with the version that is installed.
_RATIO_TYPE = np.float32 if ai_edge_litert.__version__.startswith("2.3.") else np.float64


@dataclass(frozen=True)
class Coding:
    dtype: DType
    scale: float
    zero: int
    # The codes that a result may have.
    low: int
    high: int

    @staticmethod
    def of(port: Port | None, types: Sequence[str] = ALL_TYPES) -> Coding:
        if port is None:
            raise ModelError("an input is missing")
        if port.dtype.name not in types:
            raise CompileError(f"'{port.name}' must have codes of {' or '.join(types)}, not {port.dtype}")
        if port.quantization is None or port.quantization.scale.size != 1:
            raise CompileError(f"'{port.name}' must have one scale and one zero point")
        scale, zero = float(port.quantization.scale.item()), int(port.quantization.zero.item())
        low, high = map(int, limits(port.dtype))
        if not (0 < scale < math.inf and low <= zero <= high):
            raise ModelError(f"'{port.name}' cannot have the scale {scale} and the zero point {zero}")
        return Coding(port.dtype, scale, zero, low, high)

    @property
    def power(self) -> int | None:
        """The power of two that the scale is, as near as LiteRT asks."""
        exact = math.log2(self.scale)
        return round(exact) if abs(exact - round(exact)) < 1e-3 else None

    def steps(self, code: Scalar) -> Scalar:
        return code.to(np.int32) - self.zero if self.zero else code.to(np.int32)

    def code(self, steps: Scalar) -> Scalar:
        """Saturates."""
        return (steps + self.zero if self.zero else steps).clamp(self.low, self.high).to(self.dtype)

    def within(self, codes: tuple[int, int]) -> Coding:
        return replace(self, low=codes[0], high=codes[1])

    def require(self, scale: float, zero: int) -> None:
        """For a result whose scale and zero point are built into the kernel."""
        if not math.isclose(self.scale, scale, rel_tol=1e-3) or self.zero != zero:
            raise ModelError(f"its result must have the scale 1/{1 / scale:g} and the zero point {zero}")


def codings(node: Node, inputs: int, types: Sequence[str] = ALL_TYPES) -> list[Coding]:
    """Those of the first operands, and of the result with its fused activation. All are of one type."""
    first = Coding.of(input_port(node, 0), types)
    others = [Coding.of(input_port(node, position), [first.dtype.name]) for position in range(1, inputs)]
    return [first, *others, activated(node, [first.dtype.name])]


def activated(node: Node, types: Sequence[str]) -> Coding:
    """The result's, with the range that the fused activation leaves."""
    port = node.outputs[0]
    return Coding.of(port, types).within(code_range(node.option("fusedActivationFunction"), port))


def input_port(node: Node, position: int) -> Port | None:
    return node.inputs[position] if position < len(node.inputs) else None


def ratio_of(above: Sequence[float], below: Sequence[float]) -> float:
    """One product over another, for the kernels in which LiteRT's versions differ."""
    return float(np.divide(np.array(above, _RATIO_TYPE).prod(), np.array(below, _RATIO_TYPE).prod()))


def rescaled(steps: Scalar, ratio: float) -> Scalar:
    """An i32 times a real number, with LiteRT's two roundings."""
    if ratio == 1:
        return steps
    return Scalar(FixedPoint.of(ratio).multiply(steps.value, rounding=Rounding.DOUBLE))
