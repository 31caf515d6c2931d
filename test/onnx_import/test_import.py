"""What users meet around the ops: shapes, names, files and errors."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import pipeline
from onnx_import.graphs import Graph, branches, codes, floats, op_names, run_onnx_runtime, run_ours, scales
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir import signature
from support.command import without_progress

pytestmark = pytest.mark.usefixtures("driver")


@pytest.fixture
def dynamic():
    """Splits its last axis in two, by the shape arithmetic that exporters write."""
    graph = Graph(opset=11)
    x = graph.input(floats(2, 3, 8), "x", ["batch", "time", 8])
    mask = graph.input(floats(2, 3), "mask", ["batch", "time"])
    sizes = [graph.Unsqueeze(graph.Gather(graph.Shape(x), axis), axes=[0]) for axis in range(3)]
    shape = graph.Concat(*sizes[:2], [2], graph.Div(sizes[2], [2]), axis=0)
    steps = graph.Cast(graph.Range(0, sizes[1], 1), to=onnx.TensorProto.FLOAT)
    return graph.model(
        graph.Mul(graph.Reshape(x, shape), graph.Unsqueeze(graph.Add(mask, steps), axes=[2, 3]))
    )


@pytest.fixture
def linear():
    graph = Graph()
    weights = graph.DequantizeLinear(codes(np.int8, 64, 32), scales(32))
    return graph.model(
        graph.MatMul(graph.input(floats(2, 64), "x"), weights, name="layer/product")
    ), graph.feeds


def test_dynamic_dimensions_are_listed_with_the_flag_to_type(dynamic):
    with pytest.raises(UsageError, match=r"(?s)x \[batch, time, 8\], mask \[batch, time\].*--shape x=1x1x8"):
        pipeline.lower(dynamic, "imported")


def test_shape_arithmetic_folds_away(dynamic):
    assert "i64" not in str(pipeline.lower(dynamic, "imported", shapes=[{"x": (2, 3, 8)}]))


def test_several_shapes_are_several_entry_points(dynamic):
    sizes = [(1, 2), (3, 5)]
    model = pipeline.load(pipeline.compile(dynamic, shapes=[{"mask": shape} for shape in sizes]))
    for size in sizes:
        feeds = {"x": floats(*size, 8), "mask": floats(*size)}
        np.testing.assert_array_equal(model(**feeds), run_onnx_runtime(dynamic, feeds)[0])


def test_given_shapes_overrule_the_names_of_dimensions_and_supply_a_missing_rank():
    graph = Graph()
    model = graph.model(
        graph.Add(graph.input(floats(2, 3), "x", ["size", "size"]), graph.input(floats(3), "y"))
    )
    model.graph.input[1].type.tensor_type.ClearField("shape")
    np.testing.assert_array_equal(run_ours(model, graph.feeds)[0], sum(graph.feeds.values()))
    with pytest.raises(UsageError, match="--shape y="):
        pipeline.lower(model, "imported", shapes=[{"x": (2, 3)}])


def test_names_signs_and_locations_are_kept():
    graph = Graph()
    y = graph.Neg(graph.Cast(graph.input(codes(np.uint8, 3), "pixel values"), to=1), name="head/negate")
    module = pipeline.lower(graph.model(y), "imported")
    (function,) = signature.entry_points(module)
    (argument,), (result,) = signature.argument_attributes(function), signature.result_attributes(function)
    assert {key: attribute.value for key, attribute in argument.items()} == {
        "pipeline.name": "pixel values",
        "pipeline.dtype": "uint8",
    }
    assert result["pipeline.name"].value == y
    assert 'loc("head/negate")' in module.operation.get_asm(enable_debug_info=True)


def test_products_and_pools_are_named_linalg_ops():
    graph = Graph()
    image, rows = graph.input(floats(1, 2, 6, 6)), graph.input(floats(1, 3, 8))
    model = graph.model(
        graph.MaxPool(graph.Conv(image, floats(4, 2, 3, 3)), kernel_shape=[2, 2]),
        graph.MatMul(rows, floats(8, 4)),
        graph.microsoft("MultiHeadAttention", rows, rows, rows, num_heads=2),
    )
    named = {f"linalg.{name}" for name in ("conv_2d_nchw_fchw", "pooling_nchw_max", "matmul", "batch_matmul")}
    assert named <= set(op_names(pipeline.lower(model, "imported")))
    assert op_names(pipeline.lower(model, "imported", keep=["softmax"])).count("func.call") == 1


@pytest.mark.parametrize("kept", ["softmax", "layer_norm"])
def test_kept_ops_are_calls(kept):
    graph = Graph()
    model = graph.model(
        graph.Softmax(graph.LayerNormalization(graph.input(floats(3, 8)), floats(8), floats(8)))
    )
    assert op_names(pipeline.lower(model, "imported", keep=[kept])).count("func.call") == 1
    actual = pipeline.load(pipeline.compile(model, keep=[kept]))(*graph.feeds.values())
    np.testing.assert_allclose(actual, run_onnx_runtime(model, graph.feeds)[0], atol=1e-6)


def test_nodes_may_be_unsorted_or_unused_and_weights_listed_as_inputs(linear):
    model, feeds = linear
    expected, original = run_onnx_runtime(model, feeds)[0], model.SerializeToString()
    pipeline.lower(model, "imported")
    assert model.SerializeToString() == original
    model.graph.node.reverse()
    model.graph.node.append(onnx.helper.make_node("Det", ["x"], ["unused"]))
    model.graph.input.extend(onnx.ValueInfoProto(name=tensor.name) for tensor in model.graph.initializer)
    np.testing.assert_allclose(run_ours(model, feeds)[0], expected, atol=1e-4)


def test_a_deep_graph_overflows_no_stack():
    graph = Graph()
    x = graph.input(floats(2))
    for _ in range(3 * sys.getrecursionlimit()):
        x = graph.Identity(x)
    assert op_names(pipeline.lower(graph.model(x), "imported")) == ["func.return"]


def test_external_data(linear, tmp_path):
    (model, feeds), path, data = linear, tmp_path / "model.onnx", tmp_path / "weights.bin"
    expected = run_onnx_runtime(model, feeds)[0]
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    # The Hugging Face cache holds links to files elsewhere.
    blob = data.rename(tmp_path / "blob")
    data.symlink_to(blob)
    np.testing.assert_allclose(run_ours(path, feeds)[0], expected, atol=1e-4)
    with pytest.raises(ModelError, match="external file: give the model's path"):
        pipeline.lower(model, "imported")
    blob.write_bytes(blob.read_bytes()[:100])
    with pytest.raises(ModelError, match=r"weights\.bin is truncated"):
        pipeline.lower(path, "imported")
    blob.unlink()
    with pytest.raises(ModelError, match=r"No such file.*weights\.bin"):
        pipeline.lower(path, "imported")
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        pipeline.lower(path, "imported")


def test_truncated_and_wrong_files_are_refused(linear, tmp_path):
    whole, path = linear[0].SerializeToString(), tmp_path / "model.onnx"
    others = [
        b"version https://git-lfs.github.com/spec/v1\n",
        b"PK\3\4" + bytes(60),
        linear[0].graph.initializer[0].SerializeToString(),
    ]
    for content in [whole[:size] for size in (0, 2, 40, len(whole) // 2, len(whole) - 1)] + others:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"model\.onnx is (empty|not an ONNX model)"):
            pipeline.lower(path, "imported")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda g, x: g.Unsqueeze(x, g.input([0], "to")),
            CompileError,
            "its input 'to' must be known at compile time",
        ),
        (lambda g, x: g.Reshape(x, [4, 2]), ModelError, "Reshape"),
        (lambda g, x: g.Add(x, floats(4), name="sum"), ModelError, r"sum \(Add\): Incompatible dimensions"),
        (lambda g, x: g.Add(x, "ghost"), ModelError, "nothing defines 'ghost'"),
        (lambda g, x: g.Add(x, "Add0_0"), ModelError, "cycle"),
        (lambda g, x: g.Gather(x, 2), ModelError, "the index 2 is out of range"),
        (lambda g, x: g.Range(0, 2**40, 1), CompileError, "past the limit"),
        (lambda g, x: g.Tile(floats(2), [2**40]), CompileError, "past the limit"),
        (lambda g, x: g.Softmax(x, axis=2), ModelError, "axis"),
        (lambda g, x: g.microsoft("MatMulNBits", x, K=3), ModelError, "lacks 'N'"),
        (lambda g, x: g.Cast(x, to=onnx.TensorProto.STRING), CompileError, "strings are not supported"),
    ],
)
def test_errors_name_the_cause(build, error, message):
    graph = Graph()
    model = graph.model(build(graph, graph.input(floats(2, 3), "x")))
    with pytest.raises(error, match=message):
        pipeline.lower(model, "imported")


def test_one_error_names_every_op_that_is_not_supported():
    g = Graph()
    x, flag = g.input(floats(1, 1, 3, 3), "x"), g.input(True)
    bent = g.DeformConv(x, floats(1, 1, 1, 1), floats(1, 2, 3, 3), name="bend")
    cubic = g.GridSample(bent, floats(1, 3, 3, 2), mode="cubic", name="warp")
    novel = g.microsoft("Novel", g.Relu(cubic), name="novel")
    either = g.If(
        flag,
        **branches(g, lambda: g.Det(x, name="inner"), lambda: g.StringSplit(novel, name="find")),
        name="either",
    )
    never = g.If(np.array(True), **branches(g, lambda: g.Neg(x), lambda: g.StringConcat(x, x)))
    called = g.node("local.Wrapped", novel, name="call")
    sizes = [g.Unsqueeze(x, g.input([0]), name=f"view{n}") for n in range(3)]
    model = g.model(either, never, called, *sizes)
    body = [onnx.helper.make_node("RegexFullMatch", ["a"], ["b"])]
    model.functions.append(
        onnx.helper.make_function("local", "Wrapped", ["a"], ["b"], body, model.opset_import)
    )
    with pytest.raises(CompileError) as caught:
        pipeline.compile(model, target="portable")
    *causes, hint = str(caught.value).splitlines()
    assert hint.startswith("A plugin can") and '"com.microsoft.Novel"' in hint
    assert sorted(causes) == [
        "bend (DeformConv): the op DeformConv is not supported",
        "call (Wrapped): b (RegexFullMatch): the op RegexFullMatch is not supported",
        "either (If): find (StringSplit): the op StringSplit is not supported",
        "either (If): inner (Det): the op Det is not supported",
        "novel (Novel): the op com.microsoft.Novel is not supported",
        "view0 (Unsqueeze): its input 'input2' must be known at compile time, but depends on the data"
        " (and 2 more)",
        "warp (GridSample): the mode 'cubic' is not supported, only linear, bilinear, nearest",
    ]


def test_the_command_line_is_quiet_and_needs_no_torch(linear, tmp_path):
    onnx.save(linear[0], tmp_path / "model.ONNX", "protobuf")
    script = "import sys; sys.modules['torch'] = None; from pipeline._cli import main; main()"
    command = [sys.executable, "-c", script, "compile", tmp_path / "model.ONNX", "--emit", "imported"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, without_progress(result.stderr)) == (0, "")
    assert "quant.dcast" in result.stdout
