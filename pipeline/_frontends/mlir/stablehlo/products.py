"""Dot products and convolutions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, name_of
from pipeline._tensor_ops.arithmetic import add, cast, subtract
from pipeline._tensor_ops.complex_numbers import Complex, Value, parts_of
from pipeline._tensor_ops.movement import dilated, flip, move_axis, reshape, transpose
from pipeline._tensor_ops.products import convolution, matmul, transposed_convolution
from pipeline._tensor_ops.scalar import bits_of
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window, sliding
from pipeline_ir.traversal import producer

_VIEWS = ("convert", "dynamic_reshape", "reshape", "transpose")


def algorithm_problem(op: ir.Operation) -> str | None:
    """`precision_config` is ignored: it only lets a device be less exact."""
    algorithm = _stablehlo.DotAlgorithm(op.attributes["algorithm"])
    rounded_to = [algorithm.lhs_precision_type, algorithm.rhs_precision_type]
    is_split = algorithm.lhs_component_count > 1 or algorithm.rhs_component_count > 1
    if is_split or rounded_to != [operand.type.element_type for operand in op.operands]:
        return "is not supported with an algorithm that rounds its operands"
    if algorithm.accumulation_type.width > max(op.result.type.element_type.width, 32):
        return f"is not supported with an algorithm that sums in {algorithm.accumulation_type}"
    return None


def _bilinear(product: Callable[[Node, Tensor, Tensor], Tensor], node: Node) -> Value:
    """In the widest of its types."""
    a, b = node.operands[:2]
    dtype = max(node.dtype, *(part.dtype for part in parts_of([a, b])), key=bits_of)
    dtype = np.dtype(np.int32) if dtype == np.bool_ else dtype

    def times(left: Tensor, right: Tensor) -> Tensor:
        return cast(product(node, cast(left, dtype), cast(right, dtype)), node.dtype)

    if isinstance(a, Complex) and isinstance(b, Complex):
        real = subtract(times(a.real, b.real), times(a.imag, b.imag))
        return Complex(real, add(times(a.real, b.imag), times(a.imag, b.real)))
    if isinstance(a, Complex):
        return a.map(lambda part: times(part, node[1]))
    return b.map(partial(times, a)) if isinstance(b, Complex) else times(a, b)


def _dot_general(node: Node, a: Tensor, b: Tensor) -> Tensor:
    numbers = _stablehlo.DotDimensionNumbers(node.op.attributes["dot_dimension_numbers"])
    batch, depth = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    other_batch, other_depth = numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions
    rows = [axis for axis in range(a.rank) if axis not in (*batch, *depth)]
    columns = [axis for axis in range(b.rank) if axis not in (*other_batch, *other_depth)]
    if _is_softmax(node.op.operands[1]):
        # JAX's einsum may write attention as `v @ weights`, and the back end looks for `weights @ v`.
        flipped = matmul(_grouped(b, other_batch, columns, other_depth), _grouped(a, batch, depth, rows))
        product = move_axis(flipped, -1, -2)
    else:
        product = matmul(_grouped(a, batch, rows, depth), _grouped(b, other_batch, other_depth, columns))
    return reshape(product, [*(a.shape[axis] for axis in (*batch, *rows)), *(b.shape[n] for n in columns)])


def _is_softmax(value: ir.Value) -> bool:
    names: list[str] = []
    while (op := producer(value)) and len(op.operands) and len(names) < 2:
        names += [] if name_of(op) in _VIEWS else [name_of(op)]
        value = op.operands[0]
    return names == ["divide", "exponential"]


def _grouped(x: Tensor, batch: Sequence[int], *sides: Sequence[int]) -> Tensor:
    """As a batch of matrices, with the axes of each side merged."""
    merged = [math.prod(x.shape[axis] for axis in side) for side in sides]
    moved = transpose(x, [*batch, *(axis for side in sides for axis in side)])
    return reshape(moved, [*moved.shape[: len(batch)], *merged])


def _convolution(node: Node, x: Tensor, weights: Tensor) -> Tensor:
    numbers = _stablehlo.ConvDimensionNumbers(node.op.attributes["dimension_numbers"])
    ones = [1] * (x.rank - 2)
    strides, spacings, dilations = (
        node.integers(name, ones) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding = node.sizes(2) if node.name == "dynamic_conv" else node.integers("padding", [0, 0] * len(ones))
    taps = numbers.kernel_spatial_dimensions
    weights = flip(
        weights, [axis for axis, flips in zip(taps, node.integers("window_reversal"), strict=False) if flips]
    )
    sizes = [
        (x.shape[axis] - 1) * n + 1
        for axis, n in zip(numbers.input_spatial_dimensions, spacings, strict=True)
    ]
    kernel = [weights.shape[axis] for axis in taps]
    windows = list(map(sliding, sizes, kernel, strides, dilations, padding[::2], padding[1::2]))
    batch_groups, groups = node.get("batch_group_count"), node.get("feature_group_count")
    is_last = numbers.input_feature_dimension == x.rank - 1 and spacings == ones and batch_groups == 1

    def order(first: int, channels: int, spatial: Sequence[int]) -> list[int]:
        return [first, *spatial, channels] if is_last else [first, channels, *spatial]

    x = transpose(
        x,
        order(
            numbers.input_batch_dimension, numbers.input_feature_dimension, numbers.input_spatial_dimensions
        ),
    )
    weights = transpose(
        weights, order(numbers.kernel_output_feature_dimension, numbers.kernel_input_feature_dimension, taps)
    )
    if batch_groups > 1:
        x, groups = _swap_in_groups(x, batch_groups), batch_groups
    if spacings != ones and strides == ones and all(_overhang(window) >= 0 for window in windows):
        sums = _spread_convolution(x, weights, windows, spacings, groups)
    else:
        sums = convolution(
            dilated(x, [1, 1, *spacings]), weights, None, windows, groups, channels_last=is_last
        )
    axes = order(
        numbers.output_batch_dimension, numbers.output_feature_dimension, numbers.output_spatial_dimensions
    )
    return transpose(sums, np.argsort(axes).tolist())


def _swap_in_groups(x: Tensor, groups: int, *, transposes: bool = False) -> Tensor:
    """From [groups * m, n, ...] to [m, groups * n, ...]. If it `transposes`, to [groups * n, m, ...]."""
    m, n, rest = x.shape[0] // groups, x.shape[1], x.shape[2:]
    apart = reshape(x, (groups, m, n, *rest))
    if transposes:
        return reshape(move_axis(apart, 2, 1), (groups * n, m, *rest))
    return reshape(move_axis(apart, 0, 1), (m, groups * n, *rest))


def _overhang(window: Window) -> int:
    return (window.kernel - 1) * window.dilation - window.before


def _spread_convolution(
    x: Tensor, weights: Tensor, windows: Sequence[Window], spacings: Sequence[int], groups: int
) -> Tensor:
    """Of an input with zeros between its pixels. A transposed convolution never multiplies those."""
    over_result = [
        Window(window.count, window.kernel, spacing, window.dilation, _overhang(window), 0, size)
        for window, spacing, size in zip(windows, spacings, x.shape[2:], strict=True)
    ]
    filters = flip(_swap_in_groups(weights, groups, transposes=True), range(2, weights.rank))
    return transposed_convolution(x, filters, None, over_result, groups)


LOWERINGS: dict[str, Lowering] = {
    "convolution": partial(_bilinear, _convolution),
    "dot": partial(_bilinear, lambda _, a, b: matmul(a, b)),
    "dot_general": partial(_bilinear, _dot_general),
    "dynamic_conv": partial(_bilinear, _convolution),
}
