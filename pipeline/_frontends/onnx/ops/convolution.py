"""Convolution, and its transpose."""

import math

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate
from pipeline._frontends.onnx.ops.windows import auto_pad, geometry, split_padding, windows_of
from pipeline._tensor_ops.arithmetic import add, cast, multiply, widened
from pipeline._tensor_ops.conditions import are_alike, require_at_most
from pipeline._tensor_ops.movement import concat, narrowed, reshape, transpose
from pipeline._tensor_ops.products import convolution, transposed_convolution
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.windows import Window, overlap_add
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import maximum, minimum


def convolve(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    windows = windows_of(node, x, weights.shape[2:])
    if tuple(node.get("kernel_shape") or weights.shape[2:]) != weights.shape[2:]:
        raise ModelError(f"its 'kernel_shape' is not that of its weights, of shape {weights.shape}")
    return convolution(x, weights, bias, windows, node.get("group", 1))


def _fused_conv(node: Node) -> Tensor:
    result = add(convolve(node, node[0], node[1], node.optional(2)), node.optional(3))
    name = node.get("activation")
    return activate(name, result, *node.get("activation_params", ())) if name else result


def _causal_conv(node: Node) -> tuple[Tensor, Tensor]:
    """A depthwise convolution of the past and then the input. The end of those is the next past."""
    node.refuse("state_window")
    if node.get("ndim", 1) != 1:
        raise CompileError("an 'ndim' other than 1 is not supported")
    weights, dilation, is_last = node[1], node.count("dilation", 1), node.get("channels_last")

    def channels_first(x: Tensor) -> Tensor:
        return transpose(reshape(x, (*x.shape[:2], math.prod(x.shape[2:]))), (0, 2, 1)) if is_last else x

    def as_given(x: Tensor) -> Tensor:
        return (
            reshape(transpose(x, (0, 2, 1)), (x.shape[0], x.shape[2], *node[0].shape[2:])) if is_last else x
        )

    if node[0].rank < 3 or (x := channels_first(node[0])).rank != 3 or weights.rank != 3:
        raise ModelError(f"weights of shape {weights.shape} do not fit an input of shape {node[0].shape}")
    (batch, channels, length), taps = x.shape, weights.shape[2]
    shape = (batch, channels, kept := (taps - 1) * dilation)
    past = channels_first(node[3]) if node.optional(3) else full(shape, 0, x.dtype)
    if not are_alike(past.shape, shape):
        raise ModelError(f"its past has the shape {node[3].shape}, but must hold {kept} steps of the input")
    whole, window = concat([past, x], 2), Window(kept + length, taps, 1, dilation, 0, 0, length)
    result = convolution(whole, weights, node.optional(2), [window], channels)
    if node.choice("activation", "none", "silu", "swish") != "none":
        result = multiply(result, activate("Sigmoid", result))
    return as_given(result), as_given(narrowed(whole, 2, length, kept))


def _conv_transpose(node: Node) -> Tensor:
    x, weights = node[0], node[1]
    if weights.rank != x.rank:
        raise ModelError(f"weights of shape {weights.shape} do not fit an input of shape {x.shape}")
    windows = _transposed_windows(node, x, weights.shape[2:])
    return transposed_convolution(x, weights, node.optional(2), windows, node.get("group", 1))


def _col2im(node: Node) -> Tensor:
    x, image, kernel = widened(node[0]), node.known(1).tolist(), node.known(2).tolist()
    windows, rank = windows_of(node, full((1, 1, *image), 0, x.dtype), kernel), len(kernel)
    places = [window.count for window in windows]
    shares = reshape(x, (x.shape[0], -1, *kernel, *places))
    shares = transpose(shares, (0, 1, *(dim for axis in range(2, 2 + rank) for dim in (axis + rank, axis))))
    return cast(overlap_add(shares, windows), node[0].dtype)


def _transposed_windows(node: Node, x: Tensor, kernel: tuple[int, ...]) -> list[Window]:
    """The windows of the convolution whose transpose this is. They slide over our output."""
    windows, wanted = [], node.get("output_shape")
    extra = node.get("output_padding") or [0] * len(kernel)
    for axis, (taps, stride, dilation, before, after) in enumerate(geometry(node, kernel)):
        count = x.shape[2 + axis]
        whole = (count - 1) * stride + (taps - 1) * dilation + 1 + extra[axis]
        size = whole - before - after
        if wanted or auto_pad(node).startswith("SAME"):
            size = wanted[axis - len(kernel)] if wanted else minimum(count * stride, whole)
            before, after = split_padding(node, maximum(whole - size, 0))
        require_at_most(1, size, "its padding leaves no output")
        windows.append(Window(size, taps, stride, dilation, before, after, count))
    return windows


LOWERINGS: dict[str, Lowering] = {
    "Col2Im": _col2im,
    "Conv": lambda node: convolve(node, node[0], node[1], node.optional(2)),
    "ConvTranspose": _conv_transpose,
    "com.microsoft.CausalConvWithState": _causal_conv,
    "com.microsoft.FusedConv": _fused_conv,
}
