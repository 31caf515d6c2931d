"""Non-maximum suppression, alone and at the end of a detector, against ONNX Runtime."""

import numpy as np
import pytest

from loops.harness import built, check, models_of
from loops.onnx_models import compare_calls, graph_of
from onnx_import.graphs import run_onnx_runtime
from pipeline._tensor_ops.suppression import nms
from pipeline_errors import InputError

RANDOM = np.random.default_rng(0)
f32 = np.float32


def scene(batch, classes, count, side=30):
    """On a grid, so that scores tie and overlaps equal the threshold. Some boxes are flipped or flat."""
    starts = RANDOM.integers(0, side, (batch, count, 2))
    boxes = np.concatenate([starts, starts + RANDOM.integers(-3, 9, starts.shape)], 2)
    return boxes.astype(f32), (RANDOM.integers(-2, 20, (batch, classes, count)) / 20).astype(f32)


@pytest.mark.models
def test_a_detector_gives_the_same_boxes_at_every_image_size():
    """As YOLO: each cell of two strides predicts a box and its classes, and the kept ones are gathered."""

    def weights(*shape):
        return (RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(f32)

    def head(g, features, stride):
        raw = g.Conv(features, weights(7, 8, 1, 1) * 3)
        rows, columns = (g.Cast(g.Gather(g.Shape(raw), np.int64(axis)), to=1) for axis in (2, 3))
        xs, ys = (g.Range(f32(0), size, f32(1)) for size in (columns, rows))
        x, y, sides, classes = g.Split(g.Sigmoid(raw), [1, 1, 2, 3], axis=1, outputs=4)
        box = g.Concat(g.Add(x, xs), g.Add(y, g.Unsqueeze(ys, [1])), g.Mul(sides, f32(5)), axis=1)
        return g.Reshape(g.Concat(g.Mul(box, f32(stride)), classes, axis=1), [1, 7, -1])

    def define(g, image):
        fine = g.Relu(g.Conv(image, weights(8, 3, 4, 4), strides=[4, 4]))
        coarse = g.Relu(g.Conv(fine, weights(8, 8, 2, 2), strides=[2, 2]))
        boxes, scores = g.Split(
            g.Concat(head(g, fine, 4), head(g, coarse, 8), axis=2), [4, 3], axis=1, outputs=2
        )
        boxes = g.Transpose(boxes, perm=[0, 2, 1])
        kept = g.NonMaxSuppression(boxes, scores, [10], f32([0.45]), f32([0.8]), center_point_box=1)
        return g.GatherND(boxes, g.Gather(kept, [0, 2], axis=1)), g.GatherND(scores, kept), kept

    calls = [[RANDOM.standard_normal((1, 3, *size)).astype(f32)] for size in ((40, 40), (16, 32), (24, 8))]
    calls.append([np.zeros((1, 3, 32, 24), f32)])
    model = graph_of(define, calls[0], {0: [1, 3, "height", "width"]})
    counts = [len(run_onnx_runtime(model, {"input0": image})[2]) for (image,) in calls]
    assert counts[-1] == 0 and len(set(counts)) > 2
    compare_calls(model, calls, tolerance=1e-4, dims={"height": (8, 40), "width": (8, 40)})


@pytest.mark.models
@pytest.mark.parametrize("centred", [0, 1])
def test_thresholds_as_inputs_over_several_blocks(centred):
    def call(sizes, limit, overlap, score):
        return *scene(*sizes), np.int64([limit]), f32([overlap]), f32([score])

    calls = [
        call((2, 3, 700), 2**63 - 1, 0.5, -1),
        call((2, 3, 700), 270, 1 / 3, 0),
        call((1, 3, 257), 3, 0, 0.5),
        call((1, 3, 256), 999, 1, -1),
        call((2, 3, 1), 5, 0.25, 0.3),
        call((2, 3, 40), 0, 0.25, 0.3),
        call((2, 3, 40), -1, 0.25, 0.3),
        call((1, 3, 40), 9, 0.25, 1),
    ]
    calls[1][0][:, ::7, 1], calls[1][0][:, ::11, 2], calls[1][1][..., ::5] = np.nan, np.inf, np.nan
    model = graph_of(
        lambda g, *operands: g.NonMaxSuppression(*operands, center_point_box=centred, name="nms"),
        calls[0],
        {0: ["b", "n", 4], 1: ["b", 3, "n"]},
    )
    _, models = compare_calls(model, calls, dims={"b": (1, 2), "n": (1, 700)})
    for ours in models:
        with pytest.raises(InputError, match="iou_threshold must be from 0 to 1"):
            ours(*call((1, 3, 4), 1, 1.5, 0))


@pytest.mark.models
def test_operands_that_are_left_out_and_boxes_that_are_measured():
    def define(g, boxes, scores):
        mask = g.Greater(g.ReduceMax(scores, [0, 1], keepdims=0), f32(0.9))
        some = g.Compress(boxes, mask, axis=1), g.Compress(scores, mask, axis=2)
        return g.NonMaxSuppression(*some, [99], f32([0.2])), g.NonMaxSuppression(boxes, scores)

    calls = [scene(1, 2, 30, 5), [x * f32(0.5) for x in scene(1, 2, 30)]]
    compare_calls(graph_of(define, calls[0]), calls)


@pytest.mark.models
def test_more_boxes_than_the_bound_are_an_error():
    def define(g, boxes, scores):
        return g.NonMaxSuppression(boxes, scores, [99], f32([1]), f32([0.5]), name="nms")

    boxes, scores = scene(1, 2, 30)[0], np.zeros((1, 2, 30), f32)
    scores[0, 0, :6] = 1
    _, models = compare_calls(
        graph_of(define, (boxes, scores)), [(boxes, scores)], bounds={"nms": 6, "nms.candidates": 7}
    )
    for model in models:
        for count, name in ((7, "nms"), (8, "nms.candidates")):
            with pytest.raises(InputError, match=f"{name} is past its bound"):
                model(boxes, np.broadcast_to(np.arange(30) < count, scores.shape).astype(f32))


@pytest.mark.models
def test_the_threshold_is_compared_in_f64_as_torchvision_does():
    """The overlap is f32's nearest to 1/3, which is above f64's."""
    models = models_of(
        built(lambda boxes, scores: [nms(boxes, scores, 1 / 3, "nms")], boxes=("f4", 3, 4), scores=("f4", 3))
    )
    check(models, [f32([[0, 0, 2, 1], [1, 0, 3, 1], [2, 0, 4, 1]]), f32([2, 3, 1])], [[1]])


@pytest.mark.models
def test_the_boxes_and_classes_of_yolo():
    boxes = scene(1, 1, 8400, 60)[0]
    calls = [(boxes, RANDOM.random((1, 80, 8400), f32) ** power) for power in (2000, 20)]
    compare_calls(
        graph_of(lambda g, *given: g.NonMaxSuppression(*given, [300], f32([0.45]), f32([0.25])), calls[0]),
        calls,
    )


@pytest.mark.models
def test_suppression_and_unique_on_each_driver(each_driver):
    def define(g, boxes, scores):
        kept = g.NonMaxSuppression(boxes, scores, [280], f32([1 / 3]), f32([0.1]))
        return kept, *g.Unique(g.Gather(kept, np.int64(2), axis=1), sorted=0, outputs=4)

    calls = [scene(1, 2, 600), scene(1, 2, 600, 4), [x * 0 for x in scene(1, 2, 600)]]
    compare_calls(graph_of(define, calls[0]), calls, target="auto")
