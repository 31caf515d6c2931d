"""`integer-ops` against numpy: on the reference, on the device and on IREE."""

import re

import numpy as np
import pytest
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

import pipeline
from dialect_passes import DEFAULT_PASSES, IntegerOps, LowerQuant, lower_quant
from passes.graph import Graph, Node, params
from passes.random_layers import OPS, assert_within_a_code, in_integers, layers, on_reference
from pipeline_ir import build
from pipeline_ir.sizes.dynamic import sizes_of
from support.integer_ops import float_ops, float_products
from support.iree import compile_for_iree, run_on_iree
from support.marks import repeats
from support.programs import DEMO

COMMON = ["matmul", "conv_2d_nchw_fchw", "depthwise_conv_2d_nchw_chw"]


@pytest.mark.parametrize("seed", repeats(range(12), quick=[0]))
def test_every_op_in_random_schemes(seed, jit):
    g = layers(list(OPS)[:: 1 if seed else 5], seed, dynamic=seed % 3 == 1)
    module = in_integers(g, fixed_point=seed % 2 == 1, optimize=seed % 4 < 2)
    assert_within_a_code(on_reference(module, g, jit), g.expected)


def test_on_dynamic_sizes(jit):
    g = layers([*COMMON, "batch_matmul"], 1, dynamic=True)
    module = in_integers(g, fixed_point=False)
    assert re.search(r"linalg.\w*(matmul|conv)\w* .*\?", str(module))
    assert_within_a_code(on_reference(module, g, jit), g.expected)


@pytest.mark.parametrize("seed", repeats(range(4), quick=[0]))
def test_fixed_point_leaves_no_float(seed, jit):
    g = layers(OPS if seed else COMMON, seed, is_plain=True)
    module = in_integers(g, fixed_point=True)
    assert not float_ops(module)
    assert_within_a_code(on_reference(module, g, jit), g.expected)


def matmul(a, b):
    def body(x, y, total):
        return build.apply("arith.addf", total, build.apply("arith.mulf", x, y))

    start = build.fill([sizes_of(a.value)[0], sizes_of(b.value)[1]], build.scalar(0, "f32"))
    value = build.structured("linalg.matmul", [a.value, b.value], [start], body).result
    return Node(value, np.float32(a.array.astype(np.float64) @ b.array))


def extreme_product(depth, weight):
    """16-bit codes at their lowest, times weights that all have one sign."""
    with Graph() as g:
        x = g.dq(g.input(np.full((1, depth), -32768, np.int16)), params(2**-15, 0, "i16"))
        g.finish(matmul(x, g.dq(g.constant(np.full((depth, 2), weight, np.int8)), params(2**-7))))
    return g


def test_a_sum_takes_all_of_an_i32_and_never_more(jit):
    fitting = extreme_product(516, -127)
    assert [remark.fired for remark in IntegerOps().run(fitting.module)] == [True]
    assert_within_a_code(on_reference(fitting.module, fitting, jit), fitting.expected)
    for g in (extreme_product(517, -127), extreme_product(512, -128)):
        (remark,) = IntegerOps().run(g.module)
        assert not remark.fired and "may pass 32 bits" in remark.message


def test_a_sum_over_a_dynamic_size_checks_its_length():
    q = "!quant.uniform<i8:f32, 1.0>"
    source = f"""func.func @main(%a: tensor<?x{q}>) -> tensor<f32> {{
      %x = quant.dcast %a : tensor<?x{q}> to tensor<?xf32>
      %zero = arith.constant dense<0.0> : tensor<f32>
      %y = linalg.dot ins(%x, %x : tensor<?xf32>, tensor<?xf32>) outs(%zero : tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }}"""
    module = ir.Module.parse(source, ir.Context())
    IntegerOps().run(module)
    assert not float_products(module)

    def run(length):
        fixed = pipeline.lower(module, "imported", shapes={"arg0": (length,)})
        return pipeline.load(fixed, "reference")(np.full(length, -128, np.int8))

    assert run(2**17 - 1) == (2**17 - 1) * 2**14
    with pytest.raises(pipeline.PipelineError, match="more than 131071 products"):
        run(2**17)


@pytest.mark.parametrize(("shape", "left_in_floats"), [(((1, 4), 6), 0), ((3, (1, 8)), 1)])
def test_a_range_of_sizes(shape, left_in_floats):
    q = "!quant.uniform<i8:f32, 0.5:3>"
    source = f"""func.func @main(%a: tensor<?x?x{q}>) -> tensor<?x?xf32> {{
      %x = quant.dcast %a : tensor<?x?x{q}> to tensor<?x?xf32>
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
      %empty = tensor.empty(%rows, %rows) : tensor<?x?xf32>
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
      %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
          affine_map<(m, n, k) -> (m, n)>] ins(%x, %x : tensor<?x?xf32>, tensor<?x?xf32>)
          outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
      return %y : tensor<?x?xf32>
    }}"""
    module = pipeline.lower(ir.Module.parse(source, ir.Context()), "imported", shapes={"arg0": shape})
    (remark,) = IntegerOps().run(module)
    assert len(float_products(module)) == left_in_floats != remark.fired
    codes = np.arange(-9, 9, dtype=np.int8).reshape(3, 6) * np.int8(13)
    x = (codes - 3.0) * 0.5
    np.testing.assert_array_equal(pipeline.load(module, "reference")(codes), x @ x.T)


@pytest.mark.parametrize(
    ("weight_scale", "bias", "output_scale"),
    [(1e-12, 0.7, 0.01), (1.0, 0.4, 0.25), (1e-3, 1e6, 0.01), (1e-30, 0.0, 1.0)],
    ids=["dead channel", "multiplier above one", "saturating bias", "vanishing multiplier"],
)
def test_fixed_point_with_constants_that_fit_no_i32(weight_scale, bias, output_scale, jit):
    with Graph() as g:
        x = g.dq(g.input(g.random.integers(-4, 5, (16, 4)).astype(np.int8)), params(1.0))
        weights = g.constant(g.random.integers(-2, 3, (4, 2)).astype(np.int8))
        y, biases = matmul(x, g.dq(weights, params([[weight_scale, 0.01]]))), np.float32([bias, -0.1])
        inputs = [y.value, g.constant(biases).value]
        total = build.elementwise(inputs, "f32", lambda a, b: build.apply("arith.addf", a, b))
        g.finish(g.q(Node(total, y.array + biases), params(output_scale, 3)))
    module = in_integers(g, fixed_point=True)
    assert not float_ops(module)
    assert_within_a_code(on_reference(module, g, jit), g.expected)


def test_fixed_point_takes_a_padded_mean_and_a_requantize(jit):
    with Graph() as g:
        x = g.dq(g.codes(3, 7), params([[0.1], [0.2], [0.3]], [[130], [0], [7]], "u8"))
        padded, start = g.pad(x, [0, 1], [0, 1]), build.fill([3], build.scalar(0, "f32"))
        kinds = ["parallel", "reduction"]
        (sums,) = build.generic(
            [padded.value], [start], [[0, 1], [0]], lambda a, b: build.apply("arith.addf", a, b), kinds
        )
        mean = build.elementwise(
            [sums], "f32", lambda a: build.apply("arith.divf", a, build.scalar(9, "f32"))
        )
        g.finish(g.q(Node(mean, padded.array.mean(1)), params(0.3, -20)), g.q(x, params(0.37, -90)))
    module = in_integers(g, fixed_point=True)
    assert not float_ops(module)
    assert_within_a_code(on_reference(module, g, jit), g.expected)


def test_fixed_point_takes_a_gate_and_an_activation(jit):
    def binary(name, function, a, b):
        value = build.elementwise([a.value, b.value], "f32", lambda x, y: build.apply(name, x, y))
        return Node(value, function(a.array, b.array))

    with Graph() as g:
        x = g.dq(g.input(np.arange(256).astype(np.int8).reshape(64, 4)), params(0.04, 120, "u8"))
        gated = binary("arith.mulf", np.multiply, x, g.dq(g.codes(4), params(1 / 256, -128)))
        shifted = binary("arith.addf", np.add, x, g.constant(np.full(4, 3, np.float32)))
        swish = binary("arith.mulf", np.multiply, x, g.clamp(shifted, 0.0, 6.0))
        g.finish(g.q(g.clamp(gated), params(0.02, -100)), g.q(swish, params(0.14, -110)))
    module = in_integers(g, fixed_point=True)
    assert not float_ops(module)
    assert_within_a_code(on_reference(module, g, jit), g.expected)


@pytest.mark.parametrize("seed", repeats(range(4), quick=[0]))
def test_our_back_end_runs_it_on_integer_kernels(seed, driver):
    g = layers(OPS if seed else COMMON[:2], seed)
    artifact = pipeline.compile(in_integers(g, fixed_point=seed % 2 == 0), target=driver.target)
    with pipeline.load(artifact) as model:
        assert_within_a_code(model(*g.inputs), g.expected)
    kinds = [
        kernel.kind for kernel in artifact.manifest.kernels if re.match("linear|conv|depth", kernel.kind)
    ]
    assert len(kinds) >= 2 and all(re.search(r"_w\d+a\d+$", kind) for kind in kinds), kinds


@pytest.mark.models
@pytest.mark.parametrize("seed", range(4))
def test_iree_runs_every_op(seed, tmp_path):
    g = layers(OPS, seed, dynamic=seed > 1)
    lower_quant(module := in_integers(g, fixed_point=seed % 2 == 1))
    results = run_on_iree(compile_for_iree(module, tmp_path), "main", g.inputs, len(g.expected))
    assert_within_a_code(results, g.expected)


def test_verify_allows_for_it():
    result = pipeline.verify(DEMO, device="reference", passes=[*DEFAULT_PASSES, "integer-ops{fixed-point}"])
    assert result.passed and "integer-ops" in [step.name for step in result.steps]


def test_it_joins_the_caller_s_pass_manager():
    with ir.Context():
        module, manager, remarks = ir.Module.parse(DEMO.read_text()), PassManager("builtin.module"), []
        IntegerOps(fixed_point=True).add_to(manager, remarks.append)
        LowerQuant().add_to(manager)
        manager.add("canonicalize")
        manager.run(module.operation)
    assert {"integer-product", "fixed-point"} <= {remark.pattern for remark in remarks if remark.fired}
    assert "linalg.quantized_matmul" in str(module)
