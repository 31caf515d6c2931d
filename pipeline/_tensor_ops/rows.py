"""Softmax, the norms, scans and sorts: ops along whole lines, some of which may be partly dead."""

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops import lines
from pipeline._tensor_ops.arithmetic import divide, reduction
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.relayout import compact, masked
from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.sizes import is_ranged, most


def softmax(x: Tensor, axis: int) -> Tensor:
    weights = elementwise(lambda a, top: (a - top).apply("math.exp"), x, reduction("max", x, [axis]))
    return divide(weights, reduction("add", weights, [axis]))


def scan(x: Tensor, axis: int, combine: lines.Combine) -> Tensor:
    x = masked(compact(x, [axis]), 0)
    return x.alike(lines.scan(x.padded, axis, combine))


def permuted(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """By the result of `sorted_positions`."""
    return positions.alike(
        lines.permute(masked(compact(x, [axis]), 0).padded, positions.padded, axis), x.dtype
    )


def sorted_positions(x: Tensor, axis: int, order: str, count: int | None = None) -> Tensor:
    """Of the first `count` elements in a stable sort by the comparison `order`."""

    def in_order(earlier: ir.Value, later: ir.Value, *are_padding: ir.Value) -> ir.Value:
        holds = Scalar(earlier, is_unsigned(x.dtype)).compare(order, Scalar(later))
        if are_padding:
            holds = Scalar(are_padding[1]) | (holds & Scalar(are_padding[0]).compare("eq", 0))
        return holds.value

    x, size = masked(compact(x, [axis]), 0), x.shape[axis]
    count = size if count is None else count
    require_at_most(count, size, f"an axis of size {size} has no top {count}")
    keys = [x.padded]
    if is_ranged([size]):
        line = [size if each == axis else 1 for each in range(x.rank)]
        is_padding = masked(full(line, False, np.bool_), True)
        keys.append(is_padding.padded)
    extents = [count if each == axis else old for each, old in enumerate(x.extents)]
    return Tensor(lines.sorted_order(keys, axis, in_order, most(count)), np.int32, extents)
