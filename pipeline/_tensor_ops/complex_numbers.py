"""Complex numbers, as pairs of real ones. They exist only while a program is imported."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy.typing as npt

from pipeline._tensor_ops.fourier import fourier
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape, split, stack
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute, hypotenuse
from pipeline._tensor_ops.tensor import Shape, Tensor

# Past this, the real part of a hyperbolic tangent is 1 in any type.
_SATURATED = 20


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imag: Tensor

    @property
    def rank(self) -> int:
        return self.real.rank

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))


@dataclass(frozen=True)
class ComplexScalar:
    """One element, in the body of a loop."""

    real: Scalar
    imag: Scalar

    def map(self, function: Callable[[Scalar], Scalar]) -> ComplexScalar:
        return ComplexScalar(function(self.real), function(self.imag))

    def like(self, number: float) -> ComplexScalar:
        return ComplexScalar(self.real.like(number), self.real.like(0))

    def where(self, condition: Scalar, other: ComplexScalar) -> ComplexScalar:
        return ComplexScalar(self.real.where(condition, other.real), self.imag.where(condition, other.imag))

    def compare(self, name: str, other: ComplexScalar) -> Scalar:
        """By the real parts, and then by the imaginary ones."""
        is_tie = self.real.compare("eq", other.real)
        return self.imag.compare(name, other.imag).where(is_tie, self.real.compare(name, other.real))

    def __add__(self, other: ComplexScalar) -> ComplexScalar:
        return ComplexScalar(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: ComplexScalar) -> ComplexScalar:
        return ComplexScalar(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> ComplexScalar:
        return self.map(Scalar.__neg__)

    def __mul__(self, other: ComplexScalar) -> ComplexScalar:
        real = self.real * other.real - self.imag * other.imag
        return ComplexScalar(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: ComplexScalar) -> ComplexScalar:
        """The square of the divisor's size could overflow or vanish."""
        size = abs(other)
        return (self * other.conjugate().map(lambda part: part / size)).map(lambda part: part / size)

    def __abs__(self) -> Scalar:
        return hypotenuse(self.real, self.imag)

    def conjugate(self) -> ComplexScalar:
        return ComplexScalar(self.real, -self.imag)

    def turned(self, quarters: int) -> ComplexScalar:
        """Times `1j` for 1, and times `-1j` for -1."""
        return ComplexScalar(-self.imag, self.real) if quarters == 1 else ComplexScalar(self.imag, -self.real)

    def sign(self) -> ComplexScalar:
        size = abs(self)
        return self.map(lambda part: part.where(size.compare("eq", 0), part / size))

    def exp(self) -> ComplexScalar:
        size = self.real.apply("math.exp")
        imag = self.imag.where(self.imag.compare("eq", 0), size * self.imag.apply("math.sin"))
        return ComplexScalar(size * self.imag.apply("math.cos"), imag)

    def expm1(self) -> ComplexScalar:
        sine = (self.imag * 0.5).apply("math.sin")
        real = self.real.apply("math.expm1") * self.imag.apply("math.cos") - sine * sine * 2
        return ComplexScalar(real, self.exp().imag)

    def log(self) -> ComplexScalar:
        return ComplexScalar(abs(self).apply("math.log"), self.imag.apply("math.atan2", self.real))

    def log1p(self) -> ComplexScalar:
        far = ComplexScalar(self.real + 1, self.imag).log()
        near = (self.real * (self.real + 2) + self.imag * self.imag).apply("math.log1p") * 0.5
        return ComplexScalar(near.where(abs(self).compare("lt", 0.5), far.real), far.imag)

    def sqrt(self) -> ComplexScalar:
        large = (abs(self) * 0.5 + absolute(self.real) * 0.5).apply("math.sqrt")
        large = large.where(absolute(self.imag).compare("ne", math.inf), math.inf)
        small = (absolute(self.imag) / large * 0.5).where(large.compare("ne", 0), 0)
        is_right = self.real.compare("ge", 0)
        imag = small.where(is_right, large).apply("math.copysign", self.imag)
        return ComplexScalar(large.where(is_right, small), imag)

    def power(self, exponent: ComplexScalar) -> ComplexScalar:
        vanishes = abs(self).compare("eq", 0) & exponent.real.compare("gt", 0)
        general = self.like(0).where(vanishes, (self.log() * exponent).exp())
        return self.like(1).where(abs(exponent).compare("eq", 0), general)

    def sin(self) -> ComplexScalar:
        real = self.real.apply("math.sin") * self.imag.apply("math.cosh")
        return ComplexScalar(real, self.real.apply("math.cos") * self.imag.apply("math.sinh"))

    def cos(self) -> ComplexScalar:
        real = self.real.apply("math.cos") * self.imag.apply("math.cosh")
        return ComplexScalar(real, -(self.real.apply("math.sin") * self.imag.apply("math.sinh")))

    def tanh(self) -> ComplexScalar:
        real, cosine = self.real.clamp(-_SATURATED, _SATURATED), self.imag.apply("math.cos")
        sinh = real.apply("math.sinh")
        divisor = sinh * sinh + cosine * cosine
        imag = self.imag.apply("math.sin") * cosine
        return ComplexScalar(sinh * real.apply("math.cosh") / divisor, imag / divisor)


Value = Tensor | Complex
Element = Scalar | ComplexScalar


def parts_of(values: Iterable[Value]) -> list[Tensor]:
    return [part for x in values for part in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def next_element(parts: Iterator[Scalar], is_complex: bool) -> Element:
    return ComplexScalar(next(parts), next(parts)) if is_complex else next(parts)


def real_elementwise(
    body: Callable[..., Scalar],
    *operands: Value,
    dtype: npt.DTypeLike | None = None,
    shape: Shape | None = None,
) -> Tensor:
    """`elementwise`, where `body` gets a `ComplexScalar` of each complex operand."""

    def on_parts(*parts: Scalar) -> Scalar:
        remaining = iter(parts)
        return body(*(next_element(remaining, isinstance(x, Complex)) for x in operands))

    return elementwise(on_parts, *parts_of(operands), dtype=dtype, shape=shape)


def complex_elementwise(
    body: Callable[..., ComplexScalar],
    *operands: Value,
    dtype: npt.DTypeLike | None = None,
    shape: Shape | None = None,
) -> Complex:
    """The same for a `body` that gives one too. `dtype` is that of the parts."""
    real = real_elementwise(lambda *elements: body(*elements).real, *operands, dtype=dtype, shape=shape)
    imag = real_elementwise(lambda *elements: body(*elements).imag, *operands, dtype=dtype, shape=shape)
    return Complex(real, imag)


def transform(
    x: Value, axes: Sequence[int], lengths: Sequence[int], *, inverse: bool, onesided: bool, power: float
) -> Value:
    """`fourier` along each of the axes. Only the last can be `onesided`."""
    pairs, steps = stack(parts_of([x]), -1), list(zip(axes, lengths, strict=True))
    to_real = inverse and onesided
    for axis, length in steps if to_real else steps[::-1]:
        is_half = onesided and axis == axes[-1]
        pairs = fourier(pairs, axis, length, inverse=inverse, onesided=is_half, power=power)
    parts = [reshape(part, pairs.shape[:-1]) for part in split(pairs, [1] * pairs.shape[-1], -1)]
    return parts[0] if to_real else Complex(*parts)
