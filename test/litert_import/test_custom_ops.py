"""The detection post-process, and MediaPipe's pool and unpool."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from litert_import.graphs import Graph, Quant, assert_same, codes, floats, loaded, oracle
from support.marks import repeats


def detect(g, boxes, scores, anchors, **settings):
    given = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.4}
    given |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | settings
    return g.op(
        "TFLite_Detection_PostProcess",
        boxes,
        scores,
        anchors,
        bytes(flexbuffers.Dumps(given)),
        dtype=np.float32,
        outputs=4,
    )


def assert_same_detections(actual, expected, columns=1, classes=3):
    """LiteRT leaves the other rows unset."""
    rows = np.arange(expected[1].shape[1])
    is_set = (rows // columns < expected[3][0]) & (rows % columns < classes)
    for array in expected[:3]:
        array[0, ~is_set] = 0
    assert_same(tuple(actual), expected)


# Whether the inputs are codes, how many boxes there are, and the options.
CASES = {
    "fast": (True, 300, {"nms_score_threshold": 0.5}),
    "regular": (True, 40, {"nms_score_threshold": 0.5, "use_regular_nms": True, "detections_per_class": 4}),
    "two classes": (
        False,
        40,
        {"nms_score_threshold": 0.0, "max_classes_per_detection": 2, "num_classes": 4},
    ),
    "few boxes": (False, 6, {"nms_score_threshold": -9.0, "max_classes_per_detection": 5}),
    "many boxes": (
        False,
        600,
        {"nms_score_threshold": 0.1, "use_regular_nms": True, "max_classes_per_detection": 2},
    ),
}


@pytest.mark.parametrize("device", repeats(["reference", "vulkan"], quick=["reference"]))
@pytest.mark.parametrize("case", repeats(CASES, quick=["regular"]))
def test_the_detection_post_process(driver, case, device):
    is_quantized, count, settings = CASES[case]
    g, anchors = Graph(), codes(np.uint8, count, 4)
    if is_quantized:
        # Many scores tie, and some equal the threshold.
        boxes, scores = codes(np.uint8, 1, count, 6), codes(np.uint8, 1, count, 4) & 0xF0
        operands = (
            g.input(boxes, Quant(0.02, 120)),
            g.input(scores, Quant(1 / 256)),
            g.constant(anchors, Quant(0.004)),
        )
    else:
        boxes, scores = floats(1, count, 4), floats(1, count, 4)
        operands = g.input(boxes), g.input(scores), g.constant(anchors / np.float32(256))
    ours = loaded(model := g.model(*detect(g, *operands, **settings)), device)
    columns = 1 if "use_regular_nms" in settings else settings.get("max_classes_per_detection", 1)
    few = np.where(np.arange(count)[:, None] < 2, scores, scores.min())
    for given in (scores, few, np.full_like(scores, scores.min())):
        assert_same_detections(ours(boxes, given), oracle(model, [boxes, given]), columns)


@pytest.mark.models
def test_mediapipes_pool_and_unpool(driver):
    """LiteRT's own kernels have neither, so numpy is the oracle."""
    g, x = Graph(), np.round(floats(2, 5, 6, 3))
    same_2x3 = struct.pack("<10i", 1, 3, 2, 3, 2, 0, 0, 0, 0, 0)
    pooled = g.op("MaxPoolingWithArgmax2D", g.input(x), same_2x3, outputs=2)
    model = g.model(*pooled, g.op("MaxUnpooling2D", *pooled, same_2x3))
    padded = np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)], constant_values=-np.inf)
    windows = padded.reshape(2, 3, 2, 2, 3, 3).transpose(0, 1, 3, 5, 2, 4).reshape(2, 3, 2, 3, 6)
    spread = np.where(windows.argmax(4)[..., None] == np.arange(6), windows, 0)
    unpooled = spread.reshape(2, 3, 2, 3, 2, 3).transpose(0, 1, 4, 2, 5, 3).reshape(2, 6, 6, 3)
    assert_same(loaded(model)(x), [windows.max(4), (windows.argmax(4) + 0.1).astype(np.float32), unpooled], 0)
