"""ONNX nodes that are left to a plugin, or kept."""

import numpy as np
import onnx
import pytest
from onnx import helper
from torch_mlir import ir

import pipeline
from onnx_import.graphs import Graph, run_onnx_runtime
from opaque.plugins import lowering, matrix
from support.ranges import poison

FLIP = lowering("com.acme.Flip")


def custom_model(rows=3, declared=True):
    g = Graph()
    x = g.input(matrix(3), "x", [rows, 4])
    y = g.node("com.acme.Flip", g.Relu(x), None, np.uint8([7]), axis=0, mode="fast", gains=[0.5, 2.0])
    if declared:
        g.proto.value_info.append(helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [rows, 4]))
    model = g.model(g.Mul(y, x))
    model.opset_import.append(helper.make_opsetid("com.acme", 1))
    return model


def test_a_custom_node_keeps_its_types_and_attributes():
    (line,) = [x for x in str(pipeline.lower(custom_model(), "linalg")).splitlines() if "com.acme.Flip" in x]
    assert (
        '{absent_operands = [1], axis = 0 : i64, gains = [5.000000e-01, 2.000000e+00], mode = "fast", '
        "pipeline.elements = (f32, ui8) -> f32} : (tensor<3x4xf32>, tensor<1xi8>) -> tensor<3x4xf32>"
    ) in line


def reversal(name, key, axis):
    def rewrite(op):
        attributes = {key: ir.Attribute.parse(axis)}
        return ir.Operation.create(name, op.results.types, [op.operands[0]], attributes).results

    return lowering("com.acme.Flip", rewrite=rewrite)


@pytest.mark.parametrize(
    "passes",
    [
        FLIP,
        reversal("tosa.reverse", "axis", "0 : i32"),
        reversal("stablehlo.reverse", "dimensions", "array<i64: 0>"),
    ],
    ids=["linalg", "tosa", "stablehlo"],
)
def test_a_custom_node_is_lowered_along_a_range(passes):
    model, dims = custom_model("n"), {"n": (1, 9)}
    with pipeline.load(pipeline.compile(model, dims=dims, passes=passes)) as loaded:
        for x in map(matrix, (9, 4)):
            np.testing.assert_array_equal(poison(loaded)(x), np.maximum(x, 0)[::-1] * x)
    padded = pipeline.lower(model, "imported", dims=dims)
    with pytest.raises(pipeline.CompileError, match=r"com.acme.Flip cannot take .* a range of sizes"):
        pipeline.compile(padded, target="portable", passes=FLIP)


def test_verify_says_that_onnx_runtime_lacks_the_op():
    result = pipeline.verify(custom_model(), passes=FLIP, device="reference")
    assert result.passed and not result.verified


def test_a_node_without_types_says_how_to_give_them():
    with pytest.raises(
        pipeline.CompileError, match=r"declare the type and the shape of 'Flip1_0' in .* value_info"
    ):
        pipeline.compile(custom_model(declared=False), target="portable", passes=FLIP)
    with pytest.raises(
        pipeline.CompileError, match=r'op com.acme.Flip is not supported\nA plugin .*"com.acme.Flip"'
    ):
        pipeline.compile(custom_model(declared=False), target="portable")


def test_a_node_with_only_effects_is_not_dropped():
    model = custom_model()
    model.graph.node.append(helper.make_node("Log", ["x"], [], domain="com.acme"))
    with pytest.raises(pipeline.CompileError, match=r"com.acme.Log is not supported: it has no output"):
        pipeline.compile(model, target="portable", passes=FLIP)


def test_a_standard_op_that_we_lack_gets_its_types_from_inference():
    g = Graph()
    model = g.model(g.Det(g.input(np.ones((5, 2, 2), np.float32))))
    assert '"onnx.Det"(%arg0) : (tensor<5x2x2xf32>) -> tensor<5xf32>' in str(pipeline.lower(model, "linalg"))


def layers():
    g = Graph()
    y = g.Gelu(g.MatMul(g.Neg(g.input(matrix(3))), matrix(4)))
    return g.model(g.Neg(y)), g.feeds


@pytest.mark.parametrize("name", ["onnx.gelu", "MatMul"])
def test_a_kept_op_is_a_dispatch_of_its_own(name):
    model, feeds = layers()
    artifact = pipeline.compile(model, keep=[name])
    assert str(pipeline.lower(model, "dispatches", keep=[name])).count(f'pipeline.kernel = "{name}"') == 1
    with pipeline.load(artifact) as loaded:
        np.testing.assert_allclose(loaded(*feeds.values()), run_onnx_runtime(model, feeds)[0], atol=1e-5)


def test_a_plugin_gets_an_op_that_we_know_only_if_it_is_kept():
    (model, _), passes = layers(), lowering("onnx.Gelu")
    assert "onnx.Gelu" not in str(pipeline.lower(model, "imported", passes=passes))
    assert "onnx.Gelu" in str(pipeline.lower(model, "imported", passes=passes, keep=["GELU"]))
    assert (
        pipeline.verify(model, passes=passes, keep=["gelu"], device="reference").departure.stage == "import"
    )


def test_a_name_that_matches_nothing_is_explained():
    with pytest.raises(
        pipeline.UsageError, match=r"'aten.gelu'.* mean onnx.Gelu. It has onnx.Gelu, onnx.MatMul"
    ):
        pipeline.lower(layers()[0], "imported", keep=["aten.gelu"])
    with pytest.warns(match="the model has no softmax to keep"):
        pipeline.lower(layers()[0], "imported", keep=["softmax"])
