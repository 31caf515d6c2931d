"""The end of an SSD: boxes are decoded against their anchors, and the best that do not overlap are kept.

The results have a fixed length, and a count. The other rows are zeros, where LiteRT may leave them unset.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import get_type_hints

import numpy as np

from pipeline._frontends.litert.codes.casts import given_quantization
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.unknown import flex_map
from pipeline._tensor_ops.arithmetic import cast, compare, minimum, where
from pipeline._tensor_ops.gather import indexed, unstack
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast, narrowed, pad, reshape, stack, transpose
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.quantization import dequantize
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.sort import permuted, sort
from pipeline._tensor_ops.suppression import kept_boxes
from pipeline._tensor_ops.tensor import Tensor, check_size, constant
from pipeline_errors import ModelError
from pipeline_ir import sizes
from pipeline_ir.dtypes import Array

DETECTION = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class _Options:
    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0
    nms_iou_threshold: float = 0
    num_classes: int = 0
    y_scale: float = 0
    x_scale: float = 0
    h_scale: float = 0
    w_scale: float = 0

    @staticmethod
    def of(data: bytes) -> "_Options":
        given = flex_map(data) or {}
        kinds = get_type_hints(_Options)
        options = _Options(**{name: kind(given[name]) for name, kind in kinds.items() if name in given})
        counts = options.max_detections, options.max_classes_per_detection, options.detections_per_class
        if min(*counts, options.num_classes) < 1 or not 0 < options.nms_iou_threshold <= 1:
            raise ModelError("its counts must be positive, and its nms_iou_threshold above 0 and at most 1")
        check_size([options.max_detections, options.max_classes_per_detection, 4])
        return options


@dataclass(frozen=True)
class _Found:
    """Each row is a box, with its best classes and their scores. Only the first `count` rows are valid."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor
    count: Tensor


# From scores of [classes, boxes] and a limit: the boxes that each class keeps, and how many those are.
_Suppress = Callable[[Tensor, int], tuple[Tensor, Tensor]]


def written_rows(data: bytes, count: int) -> Array:
    """Which rows of the results are valid, for these options and that count."""
    options = _Options.of(data)
    rows, columns = np.indices((options.max_detections, options.max_classes_per_detection)).reshape(2, -1)
    return (
        np.arange(rows.size) < count
        if options.use_regular_nms
        else (rows < count) & (columns < options.num_classes)
    )


def _detect(node: Node) -> list[Tensor]:
    options = _Options.of(node.options)
    encoded, scores, anchors = (_values(node, position) for position in range(3))
    count, background = anchors.shape[0], scores.shape[-1] - options.num_classes
    are_for_each_box = all(x.rank == 3 and x.shape[:2] == (1, count) for x in (encoded, scores))
    if (
        not are_for_each_box
        or anchors.shape != (count, 4)
        or encoded.shape[2] < 4
        or background not in (0, 1)
    ):
        raise ModelError(
            f"for {count} anchors and {options.num_classes} classes, it cannot take "
            f"boxes of {list(encoded.shape)} and scores of {list(scores.shape)}"
        )
    boxes = _decoded(reshape(narrowed(encoded, 2, 0, 4), (count, 4)), anchors, options)
    scores = reshape(narrowed(scores, 2, background, options.num_classes), (count, options.num_classes))
    select = _best_of_all_classes if options.use_regular_nms else _best_by_top_class
    found = select(scores, partial(_suppress, boxes, options, node.name), options)
    rows, columns = options.max_detections, options.max_classes_per_detection

    def result(x: Tensor, *inner: int) -> Tensor:
        is_valid = compare("lt", positions(x.shape[0], 0, x.rank, np.uint32), found.count)
        x = where(is_valid, cast(x, np.float32), 0)
        # The regular form has one class to a box, and leaves no gaps between its rows.
        shape = (rows * columns, 1, *inner) if options.use_regular_nms else (rows, columns, *inner)
        x = pad(x, [0] * x.rank, [whole - size for whole, size in zip(shape, x.shape, strict=True)])
        return reshape(x, (1, rows * columns, *inner))

    corners = indexed(
        boxes, {0: broadcast(reshape(found.boxes, (-1, 1)), found.classes.shape)}, from_back=False
    )
    total = reshape(cast(found.count, np.float32), [1])
    return [result(corners, 4), result(found.classes), result(found.scores), total]


def _values(node: Node, position: int) -> Tensor:
    x = node[position]
    return (
        cast(x, np.float32)
        if is_floating(x.dtype)
        else dequantize(x, given_quantization(node.inputs[position], x.shape))
    )


def _decoded(encoded: Tensor, anchors: Tensor, options: _Options) -> Tensor:
    """From the centre's offset and the logarithm of the size, to the least y and x and the greatest."""
    offsets, anchor = unstack(encoded, 1), unstack(anchors, 1)
    scales = (options.y_scale, options.x_scale, options.h_scale, options.w_scale)

    def edge(axis: int, side: float) -> Tensor:
        def body(offset: Scalar, growth: Scalar, centre: Scalar, size: Scalar) -> Scalar:
            half = (growth / scales[axis + 2]).apply("math.exp") * size * side
            return offset / scales[axis] * size + centre + half

        return elementwise(body, offsets[axis], offsets[axis + 2], anchor[axis], anchor[axis + 2])

    return stack([edge(axis, side) for side in (-0.5, 0.5) for axis in (0, 1)], 1)


def _suppress(
    boxes: Tensor, options: _Options, name: str, scores: Tensor, limit: int
) -> tuple[Tensor, Tensor]:
    # A score may equal the threshold. A device may read the subnormal under 0 as 0.
    least = np.float32(options.nms_score_threshold)
    below = min(np.nextafter(least, np.float32(-math.inf)), least - np.finfo(np.float32).tiny)
    thresholds = constant(options.nms_iou_threshold, np.float32), constant(below, np.float32)
    batches = reshape(boxes, (1, *boxes.shape)), reshape(scores, (1, *scores.shape))
    kept, totals = kept_boxes(*batches, *thresholds, constant(limit), name)
    rest = sizes.minimum(limit, boxes.shape[0]) - kept.shape[2]
    kept = pad(reshape(kept, kept.shape[1:]), [0], [rest])
    totals = reshape(totals, (-1, 1))
    return where(compare("lt", positions(kept.shape[1], 1, 2, np.uint32), totals), kept, 0), totals


def _best_by_top_class(scores: Tensor, suppress: _Suppress, options: _Options) -> _Found:
    """The fast form: all boxes compete, each with its best score."""
    kept, total = suppress(reshape(reduce(scores, [1], "max", -math.inf), (1, -1)), options.max_detections)
    kept, wanted = reshape(kept, [-1]), min(options.max_classes_per_detection, options.num_classes)
    best, classes = sort(indexed(scores, {0: kept}, from_back=False), 1, descending=True, count=wanted)
    return _Found(kept, classes, best, reshape(total, ()))


def _best_of_all_classes(scores: Tensor, suppress: _Suppress, options: _Options) -> _Found:
    """The regular form: each class's boxes compete, and then all winners. The lower class wins a tie."""
    scores = transpose(scores, (1, 0))
    kept, totals = suppress(scores, min(options.detections_per_class, options.max_detections))
    is_kept = compare("lt", positions(length := kept.shape[1], 1, 2, np.uint32), totals)
    winners = reshape(where(is_kept, permuted(scores, kept, 1), -math.inf), [-1])
    best, places = sort(
        winners, 0, descending=True, count=sizes.minimum(options.max_detections, winners.size)
    )
    classes = elementwise(lambda place: place / length, places)
    count = minimum(reduce(totals, [0, 1], "add", 0), options.max_detections)
    return _Found(
        permuted(reshape(kept, [-1]), places, 0), reshape(classes, (-1, 1)), reshape(best, (-1, 1)), count
    )


LOWERINGS: dict[str, Lowering] = {DETECTION: _detect}
