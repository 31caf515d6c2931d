"""RoiAlign. Each result loops over its own samples, whose number may depend on the size of its box."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, scaled, subtract, widened
from pipeline._tensor_ops.gather import unstack
from pipeline._tensor_ops.lines import as_position, combiner
from pipeline._tensor_ops.loops import for_loop, generic
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir.dtypes import DType

# Samples along one axis of a bin. The cap keeps a box that is infinite or NaN from looping for ever.
_MOST_SAMPLES = 1 << 14


@dataclass(frozen=True)
class _Bin:
    """One result's share of its box, along an axis of `size` pixels."""

    dtype: DType
    size: int
    start: Scalar
    extent: Scalar
    samples: Scalar

    def taps(self, sample: Scalar) -> list[tuple[Scalar, Scalar]]:
        """The two pixels that a sample reads, with their weights."""
        at = self.start + (sample.to(self.dtype) + 0.5) * self.extent / self.samples.to(self.dtype)
        inside = at.compare("ge", -1) & at.compare("le", self.size)
        at = at.clamp(0, self.size - 1).where(inside, 0)
        below = at.to(np.int32)
        share = at - below.to(self.dtype)
        pairs = [(below, -share + 1), ((below + 1).binary("min", self.size - 1), share)]
        return [(pixel.to_index(), weight.where(inside, 0)) for pixel, weight in pairs]


def _roi_align(node: Node) -> Tensor:
    x, boxes, images = widened(node[0]), widened(node[1]), node[2]
    if boxes.shape != (images.size, 4) or not x.size:
        raise ModelError(f"boxes of shape {boxes.shape} do not fit {images.size} indices into {x.shape}")
    averages = node.choice("mode", "avg", "max") == "avg"
    modes = ("half_pixel", "output_half_pixel")
    centred = node.opset >= 16 and node.choice("coordinate_transformation_mode", *modes) == "half_pixel"
    boxes = subtract(scaled(boxes, node.get("spatial_scale", 1)), 0.5 if centred else None)
    shape = (images.size, x.shape[1], node.count("output_height", 1), node.count("output_width", 1))

    def bin_along(axis: int, low: Scalar, high: Scalar) -> _Bin:
        extent = (high - low if centred else (high - low).binary("max", 1)) / shape[axis]
        fitting = extent.apply("math.ceil").apply("arith.maxnumf", 0).binary("min", _MOST_SAMPLES)
        samples = extent.like(node.get("sampling_ratio")) if node.get("sampling_ratio", 0) > 0 else fitting
        place = Scalar.loop_index(axis).to(np.int64).to(x.dtype)
        return _Bin(x.dtype, x.shape[axis], low + place * extent, extent, samples.to(np.int32))

    def body(left: Scalar, top: Scalar, right: Scalar, bottom: Scalar, image: Scalar) -> Scalar:
        rows, columns = bin_along(2, top, bottom), bin_along(3, left, right)
        count, combine = rows.samples * columns.samples, combiner("add" if averages else "max")
        plane = image.to_index(), Scalar.loop_index(1)

        def step(position: Scalar, total: Scalar) -> list[Scalar]:
            sample = position.to(np.int64).to(np.int32)
            row = sample / columns.samples
            corners = itertools.product(rows.taps(row), columns.taps(sample - row * columns.samples))
            # The maximum too is of the weighted corners, as the standard has it.
            terms = [x.at(*plane, i, j) * (u * v) for (i, u), (j, v) in corners]
            return [functools.reduce(combine, terms, total)]

        (total,) = for_loop(as_position(0), count.to_index(), [left.like(0 if averages else -np.inf)], step)
        return (total / count.to(x.dtype) if averages else total).where(count.compare("gt", 0), 0)

    columns = [(column, [0]) for column in (*unstack(boxes, 1), images)]
    return cast(generic(body, columns, shape, x.dtype), node[0].dtype)


LOWERINGS: dict[str, Lowering] = {"RoiAlign": _roi_align}
