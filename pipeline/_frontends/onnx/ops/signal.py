"""Fourier transforms. A complex tensor has a last axis of two."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import multiply
from pipeline._tensor_ops.fourier import fourier
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError


def _dft(node: Node) -> Tensor:
    axis = node[0].axis(node.number(2, -2) if node.opset >= 20 else node.get("axis", 1))
    inverse, onesided, size = bool(node.get("inverse")), bool(node.get("onesided")), node[0].shape[axis]
    length = node.number(1, 2 * (size - 1) if inverse and onesided else size)
    scale = 1 / max(length, 1) if inverse else 1
    return fourier(node[0], axis, length, inverse=inverse, onesided=onesided, scale=scale)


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
    return fourier(frames, -2, length, inverse=False, onesided=bool(node.get("onesided", 1)), scale=1)


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _stft}
