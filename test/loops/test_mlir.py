"""Loops and branches in `.mlir` input: scf and TOSA against numpy, and StableHLO against its interpreter."""

import numpy as np
import pytest

import pipeline
from dialects.program import assert_agree, parse
from dialects.test_stablehlo import interpreted
from loops.harness import check
from pipeline._reference.model import ReferenceModel
from support.marks import repeats

F32, I32 = np.float32, np.int32
RANDOM = np.random.default_rng(1)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(F32)


def models_of(text, **options):
    imported = pipeline.lower(parse(text), "imported", **options)
    artifact = pipeline.compile(imported, target="portable", disable=["merge-steps"])
    merged = pipeline.compile(imported, target="portable")
    return [ReferenceModel(imported), *(pipeline.load(x, cache=False) for x in (artifact, merged))], artifact


def controls(artifact):
    return [control.kind for control in artifact.manifest.entry_points[0].controls]


COUNTED = """
func.func @main(%x: tensor<9xf32>, %bounds: tensor<3xi32>) -> (tensor<9xf32>, tensor<f32>, tensor<i64>) {
  %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index  %c2 = arith.constant 2 : index
  %prime = arith.constant 1000003 : index
  %zero = arith.constant 0.0 : f32
  %a = tensor.extract %bounds[%c0] : tensor<3xi32>
  %b = tensor.extract %bounds[%c1] : tensor<3xi32>
  %c = tensor.extract %bounds[%c2] : tensor<3xi32>
  %r:3 = scf.for %n = %a to %b step %c iter_args(%y = %x, %sum = %zero, %hash = %c1)
      -> (tensor<9xf32>, f32, index) : i32 {
    %i = arith.index_cast %n : i32 to index
    %element = tensor.extract %x[%i] : tensor<9xf32>
    %next = arith.addf %sum, %element : f32
    %written = tensor.insert %next into %y[%i] : tensor<9xf32>
    %mixed = arith.muli %hash, %prime : index
    scf.yield %written, %next, %mixed : tensor<9xf32>, f32, index
  }
  %sum = tensor.from_elements %r#1 : tensor<f32>
  %wide = arith.index_cast %r#2 : index to i64
  %hash = tensor.from_elements %wide : tensor<i64>
  return %r#0, %sum, %hash : tensor<9xf32>, tensor<f32>, tensor<i64>
}"""


def test_a_loop_takes_its_bounds_from_the_data_and_carries_scalars():
    (models, _), x = models_of(COUNTED), floats(9)
    for bounds in ((1, 9, 3), (4, 2, 1), (7, 9, 1)):
        y, taken = x.copy(), slice(*bounds)
        y[taken] = x[taken].cumsum()
        check(models, [x, np.array(bounds, I32)], [y, x[taken].sum(), 1000003 ** len(x[taken])])
    for model in models:
        for bounds, error in (((0, 10, 1), "out of range"), ((0, 3, 0), "stride of a loop is not positive")):
            with pytest.raises(pipeline.InputError, match=error):
                model(x, np.array(bounds, I32))
    with pytest.raises(pipeline.InputError, match="does not end within 200,000 steps"):
        models[1](x, np.array([0, 2**31 - 1, 1], I32))


ENDLESS = """
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %zero = arith.constant 0 : i32
  %two = arith.constant dense<2> : tensor<i32>
  %r = scf.while (%now = %x) : (tensor<i32>) -> tensor<i32> {
    %n = tensor.extract %now[] : tensor<i32>
    %going = arith.cmpi ne, %n, %zero : i32
    scf.condition(%going) %now : tensor<i32>
  } do {
  ^body(%now: tensor<i32>):
    %next = arith.subi %now, %two : tensor<i32>
    scf.yield %next : tensor<i32>
  }
  return %r : tensor<i32>
}"""


def test_a_loop_that_never_ends_stops_at_its_bound():
    models, _ = models_of(ENDLESS, bounds={"steps": 50})
    for model in models:
        for start in (7, 102):
            with pytest.raises(pipeline.InputError, match=r"within 50 steps.*--bound steps=N"):
                model(np.array(start, I32))
    check(models, [np.array(100, I32)], [0])


ROWS = """
!t = tensor<?x4xf32>
func.func @main(%x: !t) -> !t {
  %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index  %c2 = arith.constant 2 : index
  %zeros = arith.constant dense<0.0> : tensor<4xf32>
  %n = tensor.dim %x, %c0 : !t
  %blank = tensor.empty(%n) : !t
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros, %all = %blank) -> (tensor<4xf32>, !t) {
    %row = tensor.extract_slice %x[%i, 0] [1, 4] [1, 1] : !t to tensor<4xf32>
    %next = arith.addf %sum, %row : tensor<4xf32>
    %written = tensor.insert_slice %next into %all[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into !t
    scf.yield %next, %written : tensor<4xf32>, !t
  }
  %is_long = arith.cmpi sgt, %n, %c2 : index
  %y = scf.if %is_long -> !t {
    %negated = arith.negf %r#1 : !t
    scf.yield %negated : !t
  } else {
    scf.yield %r#1 : !t
  }
  return %y : !t
}"""


@pytest.mark.parametrize("rows", [(1, 50), 5])
def test_counts_that_follow_from_the_sizes_need_no_wait(rows):
    models, artifact = models_of(ROWS, shapes={"arg0": [rows, 4]})
    for length in (2, 50, 3) if rows != 5 else (5,):
        x = floats(length, 4)
        check(models, [x], [x.cumsum(0) * (-1 if length > 2 else 1)])
    assert set(controls(artifact)) == {"repeat", "end"}


PREFIX = """
func.func @main(%x: tensor<8xf32>, %count: tensor<i32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %half = arith.constant 0.5 : f32
  %narrow = tensor.extract %count[] : tensor<i32>
  %n = arith.index_cast %narrow : i32 to index
  %blank = tensor.empty(%n) : tensor<?xf32>
  %filled = linalg.fill ins(%half : f32) outs(%blank : tensor<?xf32>) -> tensor<?xf32>
  %prefix = tensor.extract_slice %x[0] [%n] [1] : tensor<8xf32> to tensor<?xf32>
  return %filled, %prefix : tensor<?xf32>, tensor<?xf32>
}"""


def test_a_size_may_come_from_the_data():
    with pytest.raises(pipeline.CompileError, match="--bound line5=1024"):
        models_of(PREFIX)
    (models, _), x = models_of(PREFIX, bounds=8), floats(8)
    for count in (3, 0, 8):
        check(models, [x, np.array(count, I32)], [np.full(count, 0.5), x[:count]])


SCAN = """
!i = tensor<i32>  !h = tensor<2x4xf32>
func.func @main(%x: !h, %w: tensor<3x4x4xf32>, %side: !i, %codes: tensor<4xui8>) -> (!h, !h, tensor<4xui8>) {
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %r:3 = stablehlo.while(%i = %zero, %h = %x, %u = %codes) : !i, !h, tensor<4xui8>
  cond {
    %steps = stablehlo.constant dense<3> : !i
    %going = stablehlo.compare LT, %i, %steps, SIGNED : (!i, !i) -> tensor<i1>
    stablehlo.return %going : tensor<i1>
  } do {
    %slice = stablehlo.dynamic_slice %w, %i, %zero, %zero, sizes = [1, 4, 4]
        : (tensor<3x4x4xf32>, !i, !i, !i) -> tensor<1x4x4xf32>
    %layer = stablehlo.reshape %slice : (tensor<1x4x4xf32>) -> tensor<4x4xf32>
    %product = stablehlo.dot_general %h, %layer, contracting_dims = [1] x [0] : (!h, tensor<4x4xf32>) -> !h
    %next = stablehlo.tanh %product : !h
    %two = stablehlo.constant dense<2> : tensor<4xui8>
    %halved = stablehlo.divide %u, %two : tensor<4xui8>
    %j = stablehlo.add %i, %one : !i
    stablehlo.return %j, %next, %halved : !i, !h, tensor<4xui8>
  }
  %y = "stablehlo.case"(%side) ({
    stablehlo.return %x : !h
  }, {
    %is_one = stablehlo.compare EQ, %side, %one, SIGNED : (!i, !i) -> tensor<i1>
    %z = "stablehlo.if"(%is_one) ({
      %negated = stablehlo.negate %x : !h
      stablehlo.return %negated : !h
    }, {
      stablehlo.return %x : !h
    }) : (tensor<i1>) -> !h
    stablehlo.return %z : !h
  }, {
    %sum = stablehlo.add %x, %r#1 : !h
    stablehlo.return %sum : !h
  }) : (!i) -> !h
  return %r#1, %y, %r#2 : !h, !h, tensor<4xui8>
}"""


def test_stablehlo_agrees_with_its_interpreter_and_a_counting_while_needs_no_wait():
    models, artifact = models_of(SCAN)
    for side in (0, 1, 2, -1, 7):
        inputs = [floats(2, 4), floats(3, 4, 4), np.array(side, I32), np.uint8([255, 128, 9, 0])]
        for model in models:
            assert_agree(model(*inputs), interpreted(SCAN, inputs))
    assert "while" not in controls(artifact)


COLLATZ = """
!t = tensor<1xi32>  !b = tensor<1xi1>
func.func @main(%start: !t) -> !t {
  %zero = "tosa.const"() {values = dense<0> : !t} : () -> !t
  %r:2 = "tosa.while_loop"(%start, %zero) ({
  ^test(%n: !t, %steps: !t):
    %one = "tosa.const"() {values = dense<1> : !t} : () -> !t
    %going = tosa.greater %n, %one : (!t, !t) -> !b
    tosa.yield %going : !b
  }, {
  ^body(%n: !t, %steps: !t):
    %one = "tosa.const"() {values = dense<1> : !t} : () -> !t
    %low = tosa.bitwise_and %n, %one : (!t, !t) -> !t
    %is_odd = tosa.equal %low, %one : (!t, !t) -> !b
    %next = "tosa.cond_if"(%is_odd, %n, %one) ({
    ^odd(%m: !t, %unit: !t):
      %twice = tosa.add %m, %m : (!t, !t) -> !t
      %thrice = tosa.add %twice, %m : (!t, !t) -> !t
      %grown = tosa.add %thrice, %unit : (!t, !t) -> !t
      tosa.yield %grown : !t
    }, {
    ^even(%m: !t, %unit: !t):
      %half = tosa.logical_right_shift %m, %unit : (!t, !t) -> !t
      tosa.yield %half : !t
    }) : (!b, !t, !t) -> !t
    %more = tosa.add %steps, %one : (!t, !t) -> !t
    tosa.yield %next, %more : !t, !t
  }) : (!t, !t) -> (!t, !t)
  return %r#1 : !t
}"""


def test_tosa_counts_the_steps_of_the_collatz_sequence():
    models, _ = models_of(COLLATZ)
    for start, steps in ((1, 0), (6, 8), (27, 111)):
        check(models, [np.array([start], I32)], [[steps]])


PASSES = ["linalg", "normalize", "fuse", "skip-padding", "merge-steps", "spirv"]


@pytest.mark.parametrize("last", repeats(PASSES, quick=["fuse", "spirv"]))
def test_the_ir_after_a_pass_compiles_on_to_the_same_kernels(last, tmp_path):
    for text, options in ((ROWS, {"shapes": {"arg0": [(1, 9), 4]}}), (PREFIX, {"bounds": 8}), (COLLATZ, {})):
        direct = pipeline.compile(parse(text), target="portable", **options)
        (tmp_path / "part.mlir").write_text(
            str(pipeline.lower(parse(text), last, target="portable", **options))
        )
        resumed = pipeline.compile(tmp_path / "part.mlir", target="portable")
        assert list(map(bytes, resumed.shaders)) == list(map(bytes, direct.shaders))
        assert controls(resumed) == controls(direct)
