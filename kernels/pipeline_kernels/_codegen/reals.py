"""What a formula needs in order to be written once for f32 and f64."""

from collections.abc import Sequence
from typing import TypeVar

from pipeline_kernels._codegen.doubles import Double
from pipeline_kernels._codegen.registers import Reg

# A float of either width. The narrower formats are held as f32.
Real = TypeVar("Real", Reg, Double)


def like(real: Real, number: float) -> Real:
    """A constant of the same width."""
    return (
        Double.of(real.builder, number) if isinstance(real, Double) else real.builder.constant(number, "f32")
    )


def where(condition: Reg, chosen: Real | float, otherwise: Real) -> Real:
    if isinstance(otherwise, Double):
        return Double(Double.of(condition.builder, chosen).bits.where(condition, otherwise.bits))
    return condition.select(chosen, otherwise)


def multiply_add(x: Real, y: Real, z: Real | float) -> Real:
    """For an f32, the device may round only once."""
    return x * y + z if isinstance(x, Double) else x.builder.apply("math.fma", x, y, z)


def polynomial(x: Real, coefficients: Sequence[float]) -> Real:
    """Horner's rule. The lowest power is first."""
    result = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result
