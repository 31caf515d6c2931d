"""The discrete Fourier transform, as a product with its constant basis."""

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.movement import move_axis, pad, reshape
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError

# The basis grows with the square of the length.
_LONGEST = 4096


def fourier(x: Tensor, axis: int, length: int, *, inverse: bool, onesided: bool, scale: float) -> Tensor:
    """A transform of `length` points along an axis, which is first cropped or padded with zeros.

    The last axis holds a real part, and then an imaginary one if there is one. A `onesided` spectrum has only
    the first `length // 2 + 1` bins, and its inverse transform is real.
    """
    if not 0 < length <= _LONGEST:
        raise CompileError(f"only transforms of 1 to {_LONGEST} points are supported")
    x, bins = move_axis(x, axis, -2), length // 2 + 1 if onesided else length
    sources, results = (bins, length) if inverse else (length, bins)
    turns = np.outer(range(sources), range(results)) % length / length
    basis = np.exp((2j if inverse else -2j) * np.pi * turns) * scale
    if to_real := inverse and onesided:
        # Each bin but the first and the middle stands for its mirror image too.
        basis *= 1 + (np.arange(sources)[:, None] * 2 % length != 0)
    parts = np.stack([basis, 1j * basis], 1)[:, : x.shape[-1]]
    matrix = np.stack([parts.real] if to_real else [parts.real, parts.imag], -1)
    rows = reshape(
        pad(widened(x), [0, 0], [sources - x.shape[-2], 0]), (*x.shape[:-2], sources * x.shape[-1])
    )
    product = matmul(rows, constant(matrix.reshape(rows.shape[-1], -1), rows.dtype))
    return move_axis(cast(reshape(product, (*x.shape[:-2], *matrix.shape[2:])), x.dtype), -2, axis)
