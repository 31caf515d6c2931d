"""Faults of other optimisers' rewrites, each compiled and run on the device, with the right value."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import pipeline
from dialect_passes import DEFAULT_PASSES, RemoveFakeQuant
from passes.graph import Graph, Node, params
from pipeline_ir import build

pytestmark = pytest.mark.usefixtures("driver")


def run(source, *inputs, **options):
    with pipeline.load(pipeline.compile(source, **options)) as model:
        results = model(*inputs)
    return list(results) if isinstance(results, tuple) else [results]


def checked(g, **options):
    results = run(g.module, *g.inputs, **options)
    g.check_results(results)
    return [result.tolist() for result in results]


def onnx_model(nodes, x, **constants):
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("x", TensorProto.INT8, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def test_scales_follow_their_axis():
    scales = np.array([1 / 64, 1 / 8, 1])
    with Graph() as g:
        results = []
        for move, axis in [
            (lambda x: g.transpose(x, [1, 2, 0]), 2),
            (lambda x: g.reshape(x, [1, 3, 3, 3]), 1),
            (lambda x: g.reshape(x, [3, 9]), 0),
            (lambda x: g.reshape(x, [9, 3]), 1),
        ]:
            x = move(g.dq(g.codes(3, 3, 3), params(scales.reshape(3, 1, 1))))
            grid = [3 if other == axis else 1 for other in range(len(x.shape))]
            results += [x, g.q(x, params(scales.reshape(grid)))]
        g.finish(*results)
    checked(g)


def test_scales_on_the_reduced_axis_are_not_per_output():
    with Graph() as g:
        x = g.input(g.random.integers(-4, 5, (3, 8)).astype(np.float32))
        codes = g.constant(g.random.integers(-128, 128, (8, 8)).astype(np.int8))
        weights = g.transpose(g.dq(codes, params([2.0 ** -np.arange(8)])), [1, 0])

        def body(left, right, total):
            return build.apply("arith.addf", total, build.apply("arith.mulf", left, right))

        zeros = build.fill([3, 8], build.scalar(0, "f32"))
        maps, loops = [[0, 2], [2, 1], [0, 1]], ["parallel", "parallel", "reduction"]
        g.finish(
            Node(
                build.generic([x.value, weights.value], [zeros], maps, body, loops)[0],
                x.array @ weights.array,
            )
        )
    checked(g)


@pytest.mark.parametrize("remove", [False, True])
def test_shape_ops_outlive_a_pair(remove):
    with Graph() as g:
        x, q = g.floats(4, 6), params(0.05, 3)
        y = g.dq(g.reshape(g.slice(g.q(x, q), slice(1, 3)), [3, 4]), q)
        g.finish(Node(y.value, x.array[1:3].reshape(3, 4)) if remove else y)
    checked(g, passes=[*([RemoveFakeQuant()] if remove else []), *DEFAULT_PASSES])


def test_sign_and_range_keep_their_clamp():
    with Graph() as g:
        x = g.dq(g.input(np.array([-128, -1, 0, 127], np.int8)), params(0.1))
        g.finish(g.q(x, params(0.1, 0, "u8")), g.q(x, params(0.1, limits=(-127, 127))))
    assert checked(g) == [[0, 0, 0, 127], [-127, -1, 0, 127]]


def test_relu_before_a_symmetric_quantize_stays():
    with Graph() as g:
        g.finish(g.q(g.clamp(g.input(np.float32([-1]))), params(0.1)))
    assert checked(g) == [[0]]


def test_a_negative_scale_reverses_a_max_pool():
    x = np.arange(1, 5, dtype=np.int8).reshape(1, 1, 2, 2)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
        helper.make_node("MaxPool", ["real"], ["pooled"], kernel_shape=[2, 2]),
        helper.make_node("QuantizeLinear", ["pooled", "scale", "zero"], ["y"]),
    ]
    assert run(onnx_model(nodes, x, scale=np.float32(-1), zero=np.int8(0)), x)[0].item() == 1


def test_two_pairs_are_not_merged():
    with Graph() as g:
        x = g.input(np.float32([0.4]))
        for q in (params(1.0), params(0.1)):
            x = g.dq(g.q(x, q), q)
        g.finish(x)
    assert checked(g) == [[0]]


def test_a_cat_does_not_take_one_input_s_parameters():
    with Graph() as g:
        parts = [g.dq(g.input(np.int8([100])), params(scale, 0, "u8")) for scale in (0.01, 1.0)]
        g.finish(g.q(g.cat(parts, 0), params(0.5, 0, "u8")))
    assert np.int8(checked(g)[0]).view(np.uint8).tolist() == [2, 200]


def test_a_pad_fills_with_the_zero_point():
    with Graph() as g:
        q = params(0.1, -5)
        g.finish(g.q(g.pad(g.dq(g.input(np.int8([7])), q), [1], [1]), q))
    assert checked(g) == [[-5, 7, -5]]


def test_a_convolution_pads_with_the_zero_point():
    x = np.full((1, 4, 3, 3), 5, np.int8)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
        helper.make_node("DequantizeLinear", ["codes", "one"], ["weights"]),
        helper.make_node("Conv", ["real", "weights"], ["y"], pads=[1, 1, 1, 1]),
    ]
    constants = {"scale": np.float32(0.1), "zero": np.int8(-5), "one": np.float32(1)}
    [y] = run(onnx_model(nodes, x, codes=np.ones((1, 4, 3, 3), np.int8), **constants), x)
    np.testing.assert_allclose(y[0, 0], 4 * np.outer([2, 3, 2], [2, 3, 2]), rtol=1e-6)


def test_the_float_user_of_a_shared_value_is_untouched():
    with Graph() as g:
        q = params(0.1, -128)
        real, relu = g.dq(g.codes(4, 6), q), g.clamp(g.floats(4, 6))
        g.finish(g.q(g.transpose(real, [1, 0]), q), real, g.q(relu, q), relu)
    checked(g)


class Clones(torch.nn.Module):
    def forward(self, x):
        y = x.relu()
        return y, y.clone(), x.clone()


def test_results_are_separate_arrays():
    x = np.float32([-1, 2, 3])
    results = run(Clones(), x, example_inputs=(torch.from_numpy(x),))
    assert [result.tolist() for result in results] == [[0, 2, 3], [0, 2, 3], [-1, 2, 3]]
    for index, result in enumerate(results):
        assert not any(np.shares_memory(result, other) for other in [x, *results[:index]])


class CopyThenMutate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(4))

    def forward(self, x):
        y = x + 1
        old, old_state = y.clone(), self.state.clone()
        y.mul_(2)
        self.state[1:3] = x[:2]
        return old, y, old_state


def test_a_copy_keeps_the_values_from_before_its_source_changed():
    x = np.float32([1, 2, 3])
    with pipeline.load(pipeline.compile(CopyThenMutate(), (torch.from_numpy(x),))) as model:
        assert [result.tolist() for result in model(x)] == [[2, 3, 4], [4, 6, 8], [0, 0, 0, 0]]
        assert model(x * 10)[2].tolist() == [0, 1, 2, 0]


def test_keep_does_not_leak_into_the_next_compilation():
    program = torch.export.export(torch.nn.Softmax(-1), (torch.ones(2, 3),))
    assert "pipeline.kept" in str(pipeline.lower(program, "optimized", keep=["softmax"]))
    assert "pipeline.kept" not in str(pipeline.lower(program, "optimized"))
