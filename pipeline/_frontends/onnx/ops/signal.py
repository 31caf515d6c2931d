"""Fourier transforms. A complex tensor has a last axis of two."""

from functools import partial

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import multiply
from pipeline._tensor_ops.fourier import fourier
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import unfolded
from pipeline_errors import ModelError

# ONNX has no atan2, and what exporters write for it relies on ONNX Runtime's rounding errors. With exact
# zeros, a negative bin would have the phase -pi in place of pi, and an empty one NaN.
_transform = partial(fourier, exact_zeros=False)


def _dft(node: Node) -> Tensor:
    axis = node[0].axis(node.number(2, -2) if node.opset >= 20 else node.get("axis", 1))
    inverse, onesided, size = bool(node.get("inverse")), bool(node.get("onesided")), node[0].shape[axis]
    length = node.size(1, least=1) if node.optional(1) else 2 * (size - 1) if inverse and onesided else size
    return _transform(node[0], axis, length, inverse=inverse, onesided=onesided, power=-inverse)


def _stft(node: Node) -> Tensor:
    if node[0].rank < 2 or node[0].shape[2:] not in ((), (1,), (2,)) or not is_floating(node[0].dtype):
        raise ModelError(f"a signal cannot be of type {node[0].dtype.name}{list(node[0].shape)}")
    x, step, window = reshape(node[0], (*node[0].shape[:2], -1)), node.number(1), node.optional(2)
    length = node.number(3, window.size if window else x.shape[1])
    if window and window.shape != (length,):
        raise ModelError(f"a window of shape {window.shape} does not fit frames of {length}")
    if step < 1:
        raise ModelError(f"frames cannot come every {step} samples")
    frames = multiply(unfolded(x, 1, length, step), window)
    onesided = bool(node.get("onesided", 1))
    return _transform(move_axis(frames, -1, -2), -2, length, inverse=False, onesided=onesided, power=0)


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _stft}
