"""Fourier transforms, as products with their constant basis. A complex tensor has a last axis of two."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, multiply, widened
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.movement import move_axis, pad, reshape
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError

# The basis grows with the square of the length.
_LONGEST = 4096


def _transform(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one."""
    if not 0 < length <= _LONGEST:
        raise CompileError(f"only transforms of 1 to {_LONGEST} points are supported")
    half = length // 2 + 1
    sources, results = (
        (half if onesided and inverse else length),
        (half if onesided and not inverse else length),
    )
    basis = np.exp(
        (2j if inverse else -2j) * np.pi * (np.outer(range(sources), range(results)) % length) / length
    )
    if inverse:
        # Of a one-sided spectrum, each bin but the first and the middle stands for its mirror image too.
        mirrored = onesided & (np.arange(sources) * 2 % length != 0)
        basis *= (1 + mirrored[:, None]) / length
    parts = np.stack([basis, 1j * basis], 1)[:, : x.shape[-1]]
    real = np.stack([parts.real] if onesided and inverse else [parts.real, parts.imag], -1)
    rows = reshape(pad(widened(x), [0, 0], [sources - x.shape[-2], 0]), (*x.shape[:-2], -1))
    product = matmul(rows, constant(real.reshape(rows.shape[-1], -1), rows.dtype))
    return cast(reshape(product, (*x.shape[:-2], *real.shape[2:])), x.dtype)


def _dft(node: Node) -> Tensor:
    axis = node[0].axis(node.number(2, -2) if node.opset >= 20 else node.get("axis", 1))
    inverse, onesided, size = bool(node.get("inverse")), bool(node.get("onesided")), node[0].shape[axis]
    length = node.number(1, 2 * (size - 1) if inverse and onesided else size)
    return move_axis(_transform(move_axis(node[0], axis, -2), length, inverse, onesided), -2, axis)


def _stft(node: Node) -> Tensor:
    if node[0].rank < 2 or node[0].shape[2:] not in ((), (1,), (2,)) or not is_floating(node[0].dtype):
        raise ModelError(f"a signal cannot be of type {node[0].dtype.name}{list(node[0].shape)}")
    x, step, window = reshape(node[0], (*node[0].shape[:2], -1)), node.number(1), node.optional(2)
    length = node.number(3, window.size if window else x.shape[1])
    if window and window.shape != (length,):
        raise ModelError(f"a window of shape {window.shape} does not fit frames of {length}")
    if step < 1 or length > x.shape[1]:
        raise ModelError(f"frames of {length} every {step} do not fit a signal of {x.shape[1]}")
    frames = take_known(x, np.add.outer(np.arange(0, x.shape[1] - length + 1, step), np.arange(length)), 1)
    frames = multiply(frames, window and reshape(window, (-1, 1)))
    return _transform(frames, length, inverse=False, onesided=bool(node.get("onesided", 1)))


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _stft}
