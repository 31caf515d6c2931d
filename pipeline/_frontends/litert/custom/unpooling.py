"""MediaPipe's max pool that says where in each window the maximum is, and the op that puts it back there."""

import itertools
import math
import struct

import numpy as np

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.windows import windows_of
from pipeline._tensor_ops.lines import Point, per_point
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import pad, reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError

# Each is an op in the kernel.
_MOST_TAPS = 64


def _options(node: Node) -> tuple[int, list[int], list[int], int]:
    """They are a `TfLitePoolParams`, whose padding counts from 1 and whose widths come before its heights."""
    padding, stride_x, stride_y, width, height, activation = struct.unpack_from("<6i", node.options)
    if width * height > _MOST_TAPS:
        raise CompileError(f"a window of over {_MOST_TAPS} elements is not supported")
    return padding - 1, [height, width], [stride_y, stride_x], activation


def _max_pool(node: Node) -> list[Tensor]:
    padding, kernel, strides, activation = _options(node)
    batch, height, width, channels = node[0].shape
    rows, columns = windows_of(padding, (height, width), kernel, strides)
    x = pad(node[0], [rows.before, columns.before, 0], [rows.reach, columns.reach, 0], -math.inf)

    def best(at: Point) -> tuple[Scalar, Scalar]:
        """The window's largest element, and its first position. MediaPipe adds 0.1 to that."""
        image, row, column, channel = at
        taps = [
            x.unchecked_at(image, row * rows.stride + down, column * columns.stride + across, channel)
            for down, across in itertools.product(*map(range, kernel))
        ]
        largest, place = taps[0].like(float(np.finfo(np.float32).min)), taps[0].like(0.1)
        for number, tap in enumerate(taps):
            is_larger = tap.compare("gt", largest)
            largest, place = tap.where(is_larger, largest), place.like(number + 0.1).where(is_larger, place)
        return fused(activation, largest), place

    shape = (batch, rows.count, columns.count, channels)
    return [
        per_point(shape, x.dtype, lambda at: best(at)[0]),
        per_point(shape, x.dtype, lambda at: best(at)[1]),
    ]


def _unpool(node: Node) -> Tensor:
    _, kernel, strides, _ = _options(node)
    if kernel != strides:
        raise CompileError(f"its strides {strides} must equal its window {kernel}")
    batch, height, width, channels = node[0].shape
    x, places = (reshape(node[n], (batch, height, 1, width, 1, channels)) for n in (0, 1))
    taps = constant(np.arange(math.prod(kernel)).reshape(kernel[0], 1, kernel[1], 1), np.int32)
    spread = elementwise(
        lambda a, place, tap: a.where(place.to(np.int32).compare("eq", tap), 0), x, places, taps
    )
    return reshape(spread, (batch, height * kernel[0], width * kernel[1], channels))


LOWERINGS: dict[str, Lowering] = {"MaxPoolingWithArgmax2D": _max_pool, "MaxUnpooling2D": _unpool}
