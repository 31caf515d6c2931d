"""StableHLO: plain types against its interpreter, and quant types against its specification in numpy."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

import pipeline
from dialects.program import Program, array, assert_agree, parse, run, written
from dialects.stablehlo_cases import CASES, broadcast, combining, convolve, dot, pool
from dialects.stablehlo_region_cases import complex_input, parts
from pipeline._frontends.mlir.stablehlo.spellings import register_passes
from pipeline._frontends.mlir.stablehlo.walk import LOWERINGS
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.context import run_passes
from pipeline_ir.dtypes import dtype_of
from support.marks import repeats


def interpreted(text, inputs):
    module = parse(text)
    register_passes()
    run_passes(module, "func.func(chlo-legalize-to-stablehlo,canonicalize,stablehlo-canonicalize-dynamism)")
    if "stablehlo.map" not in text:
        run_passes(module, "func.func(stablehlo-legalize-deprecated-ops)")
    with module.context, ir.Location.unknown():
        arguments = [
            make_attribute(value)
            if value.dtype == bool
            else ir.DenseElementsAttr.get(value, signless=value.dtype.kind != "u", shape=value.shape)
            for value in inputs
        ]
        return [
            np.array(read_attribute(attribute)) for attribute in _stablehlo.eval_module(module, arguments)
        ]


@pytest.mark.parametrize("name", repeats(CASES, quick=[]))
def test_ops_agree_with_the_interpreter(name, driver):
    text, inputs = written("stablehlo", CASES[name])
    assert_agree(run(text, inputs, driver)[0], interpreted(text, inputs))


def batch_norm(p):
    x, statistics = p.input((3, 4), "f32"), [p.input([4], "f32", 0.5, 2) for _ in range(4)]
    return p.op("batch_norm_inference", x, *statistics, attributes="epsilon = 0.01 : f32, feature_index = 1")


@pytest.mark.models
def test_batch_norm_which_the_interpreter_lacks(driver):
    text, inputs = written("stablehlo", batch_norm)
    x, scale, offset, mean, variance = inputs
    assert_agree(run(text, inputs, driver)[0], [(x - mean) / np.sqrt(variance + 0.01) * scale + offset])


def test_total_order_and_leading_axes_which_the_interpreter_lacks():
    p, ascending = Program("stablehlo"), np.float32([-np.nan, -np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    attributes = "comparison_direction = #chlo<comparison_direction LT>, "
    attributes += f"compare_type = #chlo<comparison_type TOTALORDER>, broadcast_dimensions = {array(0)}"
    operands = p.given(np.tile(ascending, (8, 1)), "f32"), p.given(ascending, "f32")
    text = p.text([p.op("chlo.broadcast_compare", *operands, element="i1", attributes=attributes)])
    assert_agree([pipeline.load(parse(text), "reference")(*p.inputs)], [np.tri(8, k=-1, dtype=bool)])


def test_every_op_that_is_let_through_has_a_case():
    texts = [written("stablehlo", case)[0] for case in (*CASES.values(), batch_norm, lambda p: network(p)[0])]
    names = {name.removeprefix("stablehlo.") for text in texts for name in re.findall(r'"(\w+\.\w+)"', text)}
    # The interpreter lacks these, so test_jax.py has them, as it does the custom calls.
    against_jax = {"cholesky", "fft", "rng_bit_generator", "triangular_solve"}
    assert {name for name in LOWERINGS if not name.startswith(("@", "tosa."))} - names == against_jax


@dataclass
class Q:
    """A quant type, with the specification's `quantize` and `dequantize`. Scales vary along the last axis."""

    scale: object
    zero: int = 0
    storage: str = "i8"
    axis: int = 0

    def __str__(self):
        pairs = ", ".join(f"{scale:.9e}:{self.zero}" for scale in np.ravel(self.scale))
        parameters = f":{self.axis}, {{{pairs}}}" if np.ndim(self.scale) else f", {pairs}"
        return f"!quant.uniform<{self.storage.replace('ui', 'u')}:f32{parameters}>"

    def quantize(self, x):
        limits = np.iinfo(dtype_of(self.storage))
        shifted = np.float32(x) / np.float32(self.scale) + np.float32(self.zero)
        return np.rint(np.clip(shifted, limits.min, limits.max)).astype(limits.dtype)

    def dequantize(self, codes):
        return (codes.astype(np.int64) - self.zero).astype(np.float32) * np.float32(self.scale)


def network(p):
    """A convolution with a bias, a ReLU, a pool and a classifier. Gives results, and what they must be."""
    image, total, hidden, logit = Q(0.03, -7), Q(1e-4, 0, "i32"), Q(0.05, 31, "ui8"), Q(0.4, 3)
    filters, classes = (
        Q(p.random.uniform(0.002, 0.004, 8), axis=3),
        Q(p.random.uniform(0.002, 0.004, 10), axis=1),
    )
    x = p.input((2, 8, 8, 3), "f32")
    w, b, v = p.draw((3, 3, 3, 8), "i8"), p.draw([8], "i32", -9000, 9000), p.draw((128, 10), "i8")

    y = p.op("uniform_quantize", x, element=str(image))
    y = convolve(p, y, p.constant(w, "i8", str(filters)), (2, 8, 8, 8), str(total))
    y = p.op("add", y, broadcast(p, p.constant(b, "i32", str(total)), y.shape, 3))
    y = p.op("uniform_quantize", y, element=str(hidden))
    y = p.op("maximum", y, broadcast(p, p.constant(hidden.zero, "i8", str(hidden)), y.shape))
    features = pool(p, "maximum", y, p.constant(0, "i8", str(hidden)), (2, 4, 4, 8))
    y = dot(
        p, p.op("reshape", features, shape=(2, 128)), p.constant(v, "i8", str(classes)), (2, 10), str(logit)
    )
    results = [features, p.op("uniform_dequantize", y, element="f32")]

    z = np.pad(image.dequantize(image.quantize(p.inputs[0])), [(0, 0), (1, 1), (1, 1), (0, 0)])
    z = total.quantize(
        np.einsum("bhwiyx,yxio->bhwo", sliding_window_view(z, (3, 3), (1, 2)), filters.dequantize(w))
    )
    z = total.quantize(total.dequantize(z) + total.dequantize(b))
    z = np.maximum(hidden.quantize(total.dequantize(z)), hidden.zero).reshape(2, 4, 2, 4, 2, 8).max((2, 4))
    return results, [
        z,
        logit.dequantize(logit.quantize(hidden.dequantize(z).reshape(2, 128) @ classes.dequantize(v))),
    ]


def test_an_int8_network_agrees_with_the_specification_and_runs_on_integer_kernels(driver):
    p = Program("stablehlo")
    values, expected = network(p)
    results, artifact = run(p.text(values), p.inputs, driver)
    assert_agree(results, expected)
    assert len(np.unique(results[0])) > 40
    assert sum(kernel.kind.endswith("w8a8") for kernel in artifact.manifest.kernels) == 2


@pytest.mark.parametrize("q", [Q(0.5, 3), Q(0.1, 101, "ui8"), Q([0.5, 0.3], -5, axis=1)], ids=str)
def test_a_quantize_adds_its_zero_point_before_it_rounds(q, driver):
    p = Program("stablehlo")
    ties = np.float32(np.arange(-600, 600).reshape(-1, 1) / 4 * np.float32(q.scale) * [1, 1])
    x = np.concatenate([ties, np.nextafter(ties, 0)])
    flipped = p.op("reverse", p.given(x, "f32"), attributes=f"dimensions = {array(0)}")
    [codes], _ = run(p.text([p.op("uniform_quantize", flipped, element=str(q))]), p.inputs, driver)
    np.testing.assert_array_equal(codes, q.quantize(x[::-1]), strict=True)


def test_quantized_weights_alone_stay_packed(driver):
    p, q = Program("stablehlo"), Q([0.01, 0.02, 0.03, 0.04], axis=1)
    codes = p.draw((32, 4), "i8")
    product = dot(p, p.input((3, 32), "f32"), p.constant(codes, "i8", str(q)), (3, 4))
    results, artifact = run(p.text([product]), p.inputs, driver)
    assert_agree(results, [p.inputs[0] @ q.dequantize(codes)])
    assert [kernel.kind for kernel in artifact.manifest.kernels] == ["linear_w8"]


TRANSPOSE = """
!q = !quant.uniform<i8:f32, 0.5:3>
func.func @main(%q: tensor<?x4x!q>) -> tensor<4x?x!q> {
  %0 = stablehlo.uniform_dequantize %q : (tensor<?x4x!q>) -> tensor<?x4xf32>
  %1 = stablehlo.composite "mine.flip" %0 {decomposition = @flip} : (tensor<?x4xf32>) -> tensor<4x?xf32>
  %2 = stablehlo.uniform_quantize %1 : (tensor<4x?xf32>) -> tensor<4x?x!q>
  return %2 : tensor<4x?x!q>
}
func.func private @flip(%x: tensor<?x4xf32>) -> tensor<4x?xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x4xf32>) -> tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}
"""


def test_the_rewrites_serve_a_portable_artifact_with_a_dynamic_size(tmp_path, driver):
    path = tmp_path / "flip.mlirbc"
    path.write_bytes(_stablehlo.serialize_portable_artifact(parse(TRANSPOSE), "1.0.0"))
    optimized = str(pipeline.lower(path, "optimized"))
    assert "tensor<4x?xi8>" in optimized and "f32" not in optimized
    codes = np.arange(-128, 128, dtype=np.int8).reshape(-1, 4)
    assert_agree(run(path, [codes], driver, shapes={"arg0": codes.shape})[0], [codes.T])


def test_what_is_not_checked_is_refused_by_name():
    p, q = Program("stablehlo"), str(Q(0.5))
    x = p.op(
        "uniform_quantize",
        p.op("custom_call", p.input([4], "f32"), attributes='call_target_name = "mine"'),
        element=q,
    )
    total = p.op(
        "reduce",
        x,
        p.constant(0, "i8", q),
        shape=(),
        attributes=f"dimensions = {array(0)}",
        region=combining("add", q),
    )
    with pytest.raises(
        pipeline.CompileError, match=r'(?s)"mine" is not.*only as a maximum.*cbrt is not supported on complex'
    ):
        pipeline.compile(parse(p.text([total, *parts(p, p.op("cbrt", complex_input(p, [4])))])))


@pytest.mark.parametrize("shapes", [None, {"z": [(1, 4)]}])
def test_complex_numbers_stay_inside_a_program(shapes, tmp_path):
    text = """!r = tensor<4xf32> !c = tensor<4xcomplex<f32>>
      func.func @main(%z: !r) -> !c { %0 = stablehlo.complex %z, %z : !c  return %0 : !c }"""
    (path := tmp_path / "model.mlir").write_text(text.replace("4x", "?x") if shapes else text)
    with pytest.raises(pipeline.CompileError, match=r"model.mlir:2.*complex"):
        pipeline.compile(path, shapes=shapes)


# In the manner of JAX's exports with a symbolic batch, and of its argmax.
SYMBOLIC = """
!t = tensor<?x2xf32>
func.func @main(%x: !t) -> tensor<2xi32> {
  %two = stablehlo.constant dense<2> : tensor<i32>
  %least = stablehlo.constant dense<-1.0e30> : tensor<f32>
  %b = stablehlo.get_dimension_size %x, dim = 0 : (!t) -> tensor<i32>
  %enough = stablehlo.compare GE, %b, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%enough, %b) {error_message = "b is {0}", has_side_effect = true}
      : (tensor<i1>, tensor<i32>) -> ()
  %0 = stablehlo.reshape %b : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %two : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %rows = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<2xi32>) -> tensor<?x2xi32>
  %best:2 = stablehlo.reduce(%x init: %least), (%rows init: %two) across dimensions = [0]
      : (!t, tensor<?x2xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
    reducer(%p: tensor<f32>, %q: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>) {
      %wins = stablehlo.compare GT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %value = stablehlo.select %wins, %p, %q : tensor<i1>, tensor<f32>
      %row = stablehlo.select %wins, %i, %j : tensor<i1>, tensor<i32>
      stablehlo.return %value, %row : tensor<f32>, tensor<i32>
    }
  return %best#1 : tensor<2xi32>
}
"""


def test_computed_sizes_follow_from_the_given_shapes(driver):
    x = np.float32([[1, 9], [7, 2], [3, 4]])
    assert_agree(run(SYMBOLIC, [x], driver, shapes=[{"arg0": (5, 2)}, {"arg0": (3, 2)}])[0], [x.argmax(0)])
    with pytest.raises(pipeline.CompileError, match="b is 1"):
        pipeline.lower(parse(SYMBOLIC), "imported", shapes={"arg0": (1, 2)})


COMPUTED_SHAPES = """
!t = tensor<?x2xf32>
func.func @main(%x: !t) -> tensor<?xf32> {
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %bias = stablehlo.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %b = stablehlo.get_dimension_size %x, dim = 0 : (!t) -> tensor<i32>
  %rows = stablehlo.reshape %b : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %two, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %wide = stablehlo.dynamic_broadcast_in_dim %bias, %shape, dims = [1] : (tensor<2xf32>, tensor<2xi32>) -> !t
  %same = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [0, 1] : (!t, tensor<2xi32>) -> !t
  %sum = stablehlo.add %same, %wide : !t
  %count = stablehlo.multiply %rows, %two : tensor<1xi32>
  %flat = stablehlo.dynamic_reshape %sum, %count : (!t, tensor<1xi32>) -> tensor<?xf32>
  return %flat : tensor<?xf32>
}
"""


def test_computed_sizes_take_a_range(driver):
    x = np.float32([[1, 9], [7, 2], [3, 4]])
    results, _ = run(COMPUTED_SHAPES, [x], driver, shapes={"arg0": [(1, 8), 2]})
    assert_agree(results, [(x + np.float32([10, 20])).ravel()])


def test_a_tuple_is_returned_as_its_tensors():
    text = """!t = tensor<2xui8>  !inner = tuple<!t>  !outer = tuple<!t, !inner>
      func.func @main(%x: !t) -> !outer {
        %y = stablehlo.not %x : !t
        %inner = stablehlo.tuple %x : !inner
        %outer = stablehlo.tuple %y, %inner : !outer
        return %outer : !outer
      }"""
    x = np.uint8([3, 200])
    assert_agree(pipeline.load(parse(text), "reference")(x), [~x, x])
