"""`MatMulNBits` with `accuracy_level=4` rounds its input to int8, as ONNX Runtime does."""

import numpy as np
import onnx
import pytest

import pipeline
from backend.harness import kinds
from backend.stored import rounded
from onnx_import.graphs import Graph, codes, floats, run_onnx_runtime, run_ours, scales
from support.cases import relative_error
from support.marks import repeats

pytestmark = pytest.mark.usefixtures("driver")


def packed_linear(graph, x, level, bits=4, depth=96, columns=13, block=32, dtype=np.float32):
    blocks = -(-depth // block)
    weights, zeros = (
        codes(np.uint8, columns, blocks, block * bits // 8),
        codes(np.uint8, columns, -(-blocks * bits // 8)),
    )
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    return graph.microsoft("MatMulNBits", x, weights, scales(columns, blocks).astype(dtype), zeros, **sizes)


def model_of(x, level, **options):
    graph = Graph()
    return graph.model(packed_linear(graph, graph.input(x), level, **options)), graph.feeds


def without_the_level(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    next(x for x in model.graph.node[0].attribute if x.name == "accuracy_level").i = 0
    return model


@pytest.mark.parametrize(
    "options",
    repeats([{}, {"bits": 8}, {"bits": 2}, {"block": 16}, {"block": 128, "depth": 256}], quick=[{}]),
    ids=str,
)
def test_the_result_is_that_of_the_rounded_input(options):
    x = floats(2, 7, options.get("depth", 96))
    model, feeds = model_of(x, 4, **options)
    (expected,) = run_onnx_runtime(without_the_level(model), dict.fromkeys(feeds, np.float32(rounded(x))))
    assert relative_error(run_ours(model, feeds)[0], expected) < 1e-5


@pytest.mark.parametrize("options", repeats([{"depth": 70}, {"dtype": np.float16}], quick=[]), ids=str)
def test_a_last_block_that_is_not_whole_or_an_input_in_f16(options):
    model, feeds = model_of(
        floats(9, options.get("depth", 96)).astype(options.get("dtype", "f4")), 4, **options
    )
    assert "linear_w4a8" in kinds(pipeline.compile(model))
    assert (
        relative_error(run_ours(model, feeds)[0], run_onnx_runtime(without_the_level(model), feeds)[0]) < 1e-2
    )


@pytest.mark.parametrize(
    ("level", "precision", "kind"),
    [(4, None, "w4a8"), (4, "f32", "w4"), (1, None, "w4"), (0, "int8", "w4a8")],
)
def test_a_precision_overrides_the_model(level, precision, kind):
    model, _ = model_of(floats(9, 96), level)
    assert f"linear_{kind}" in kinds(pipeline.compile(model, target="mali", precision=precision))


def test_printed_ir_compiles_on_to_the_same_shaders(tmp_path):
    model, _ = model_of(floats(9, 96), 4)
    shaders = pipeline.compile(model, target="adreno").shaders
    for stop in ("imported", "quantize-activations", "select-kernels"):
        (path := tmp_path / "model.mlir").write_text(str(pipeline.lower(model, stop, target="adreno")))
        assert pipeline.compile(path, target="adreno").shaders == shaders
