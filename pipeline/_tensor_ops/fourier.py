"""The discrete Fourier transform, as a product with its basis."""

import math

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.filters import evaluated
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import move_axis, pad, reshape
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.attributes import EXACT
from pipeline_ir.sizes import is_ranged, maximum, most

# The basis grows with the square of the length.
_LONGEST = 4096


def fourier(
    x: Tensor,
    axis: int,
    length: int,
    *,
    inverse: bool,
    onesided: bool,
    power: float,
    exact_zeros: bool = True,
) -> Tensor:
    """A transform of `length` points along an axis, which is first cropped or padded with zeros.

    The last axis holds a real part, and then an imaginary one if there is one. A `onesided` spectrum has only
    the first `length // 2 + 1` bins, and its inverse transform is real. All is scaled by `length ** power`.
    Without `exact_zeros`, the first and middle bins of a real signal have a rounding error for an imaginary
    part. In the first its sign is opposite to the real part's.
    """
    if not 0 < most(length) <= _LONGEST:
        raise CompileError(f"only transforms of 1 to {_LONGEST} points are supported")
    require_at_most(1, length, "a transform needs at least one point")
    x, bins = move_axis(x, axis, -2), length // 2 + 1 if onesided else length
    sources, results = (bins, length) if inverse else (length, bins)
    to_real, wide, period = inverse and onesided, widened(x), maximum(length, 1)
    real = wide.dtype if is_ranged([length]) else np.dtype(np.float64)

    def root(turn: Scalar, phase: Scalar) -> Scalar:
        """The real part of a root of unity times `1j ** (phase - 1)`."""
        points = turn.like(period).to(np.int32).to(real)
        angle = (turn if inverse else turn.like(period) - turn).to(np.int32).to(real) / points * math.tau
        sine = angle.apply("math.sin")
        sine = sine.where((turn * 2).binary("rem", period).compare("ne", 0), 0) if exact_zeros else sine
        part = angle.apply("math.cos").where(
            phase.compare("eq", 1), sine.where(phase.compare("eq", 0), -sine)
        )
        return part * points.apply("math.powf", power) if power else part

    roots = evaluated(cast(tabulate((length, 3), real, root), wide.dtype))

    def element(source: Scalar, source_part: Scalar, result: Scalar, result_part: Scalar) -> Scalar:
        factor = roots.unchecked_at((source * result).binary("rem", period), source_part + 1 - result_part)
        # Each bin but the first and the middle stands for its mirror image too.
        is_alone = (source * 2).binary("rem", period).compare("eq", 0)
        return factor.where(is_alone, factor * 2) if to_real else factor

    shape = (sources, x.shape[-1], results, 1 if to_real else 2)
    basis = reshape(evaluated(tabulate(shape, wide.dtype, element)), (sources * shape[1], results * shape[3]))
    if basis.array is not None:
        EXACT.set(basis.padded.owner.operation, True)
        basis = basis.alike(basis.padded)
    rows = reshape(pad(wide, [0, 0], [sources - x.shape[-2], 0]), (*x.shape[:-2], basis.shape[0]))
    product = reshape(matmul(rows, basis), (*x.shape[:-2], *shape[2:]))
    return move_axis(cast(product, x.dtype), -2, axis)
