"""Arguments and results that are no tensors, and TOSA's variables."""

import numpy as np
import pytest

import pipeline
from dialects.program import parse, run

SCALARS = """
func.func @main(%x: tensor<?xf32>, %gain: f32, %at: index, %flag: i1) -> (tensor<?xf32>, f32, index) {
  %picked = tensor.extract %x[%at] : tensor<?xf32>
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%a: f32, %old: f32) {
    %0 = arith.mulf %a, %gain : f32
    %1 = arith.select %flag, %0, %picked : f32
    linalg.yield %1 : f32
  }
  %next = arith.addi %at, %at : index
  return %y, %picked, %next : tensor<?xf32>, f32, index
}
"""


@pytest.mark.parametrize("size", [4, (1, 8)])
def test_a_number_crosses_as_a_tensor_of_rank_zero(size, driver):
    x = np.float32([1, 2, 3, 4])
    with pipeline.load(
        pipeline.compile(parse(SCALARS), target=driver.target, shapes={"arg0": [size]})
    ) as model:
        assert [y.tolist() for y in model(x, 0.5, 3, True)] == [[0.5, 1, 1.5, 2], 4, 6]
        assert model(x, np.float32(0.5), np.int64(1), np.False_)[0].tolist() == [2] * 4
        with pytest.raises(pipeline.PipelineError, match="out of range"):
            model(x, 0.5, 4, False)


def test_the_torch_dialects_numbers_do_too(driver):
    text = """!t = !torch.vtensor<[3],f32>
    func.func @main(%x: !t, %gain: !torch.float, %n: !torch.int) -> (!t, !torch.int) {
      %0 = torch.aten.mul.Scalar %x, %gain : !t, !torch.float -> !t
      %1 = torch.aten.add.int %n, %n : !torch.int, !torch.int -> !torch.int
      return %0, %1 : !t, !torch.int
    }"""
    results, _ = run(text, [np.float32([1, 2, 3]), np.float64(1.5), np.int64(21)], driver)
    assert [y.tolist() for y in results] == [[1.5, 3, 4.5], 42]


TOKENS = """!token = !stablehlo.token
func.func @main(%a: !token, %x: tensor<2xi32> {pipeline.name = "x"}, %b: !token)
    -> (!token, tensor<2xi32> {pipeline.name = "y"}) {
  %y = stablehlo.negate %x : tensor<2xi32>
  %both = stablehlo.after_all %a, %b : !token
  return %both, %y : !token, tensor<2xi32>
}
"""


def test_tokens_that_order_nothing_leave_the_signature(driver):
    results, artifact = run(TOKENS, [np.int32([1, -2])], driver)
    (entry,) = artifact.manifest.entry_points
    assert [port.name for port in (*entry.inputs, *entry.outputs)] == ["x", "y"]
    assert results[0].tolist() == [-1, 2]


def test_an_effect_is_not_dropped_with_its_token():
    send = '"stablehlo.outfeed"(%y, %a) {outfeed_config = ""} : (tensor<2xi32>, !token) -> !token'
    with pytest.raises(pipeline.CompileError, match=r"stablehlo\.(outfeed|token).* not supported"):
        pipeline.compile(parse(TOKENS.replace("stablehlo.after_all %a, %b : !token", send)))


VARIABLES = """!t = tensor<2xi32>
tosa.variable @total = dense<[10, 20]> : !t
tosa.variable @step = dense<[1, 2]> : !t
func.func @main(%x: !t) -> !t {
  %0 = tosa.variable_read @total : !t
  %1 = tosa.add %0, %x : (!t, !t) -> !t
  tosa.variable_write @total, %1 : !t
  %2 = tosa.variable_read @total : !t
  %3 = tosa.variable_read @step : !t
  %4 = tosa.add %2, %3 : (!t, !t) -> !t
  return %4 : !t
}
"""


def test_a_tosa_variable_is_state(driver):
    with pipeline.load(pipeline.compile(parse(VARIABLES), target=driver.target)) as model:
        assert [model(np.int32([100, 200])).tolist() for _ in range(2)] == [[111, 222], [211, 422]]
        assert {name: x.tolist() for name, x in model.state().items()} == {"total": [210, 420]}


IN_TOSA_REGIONS = """!t = tensor<2xi32>
!n = tensor<1xi32>
tosa.variable @total = dense<[10, 20]> : !t
tosa.variable @step = dense<[1, 2]> : !t
func.func @main(%count: !n, %clears: tensor<i1>) -> !t {
  %zero = "tosa.const"() {values = dense<0> : !n} : () -> !n
  %one = "tosa.const"() {values = dense<1> : !n} : () -> !n
  %end = "tosa.while_loop"(%zero) ({
  ^test(%i: !n):
    %more = tosa.greater %count, %i : (!n, !n) -> tensor<1xi1>
    tosa.yield %more : tensor<1xi1>
  }, {
  ^body(%i: !n):
    %0 = tosa.variable_read @total : !t
    %1 = tosa.variable_read @step : !t
    %2 = tosa.add %0, %1 : (!t, !t) -> !t
    tosa.variable_write @total, %2 : !t
    %next = tosa.add %i, %one : (!n, !n) -> !n
    tosa.yield %next : !n
  }) : (!n) -> !n
  %y = tosa.variable_read @total : !t
  "tosa.cond_if"(%clears) ({
    %0 = tosa.sub %y, %y : (!t, !t) -> !t
    tosa.variable_write @total, %0 : !t
    "tosa.yield"() : () -> ()
  }, {
    "tosa.yield"() : () -> ()
  }) : (tensor<i1>) -> ()
  return %y : !t
}
"""
IN_SCF_REGIONS = """!t = tensor<2xi32>
ml_program.global private mutable @total(dense<[10, 20]> : !t) : !t
func.func @main(%count: tensor<1xi32>, %clears: i1) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %step = arith.constant dense<[1, 2]> : !t
  %number = tensor.extract %count[%c0] : tensor<1xi32>
  %end = arith.index_cast %number : i32 to index
  scf.for %i = %c0 to %end step %c1 {
    %0 = ml_program.global_load @total : !t
    %1 = arith.addi %0, %step : !t
    ml_program.global_store @total = %1 : !t
  }
  %y = ml_program.global_load @total : !t
  scf.if %clears {
    %0 = arith.subi %y, %y : !t
    ml_program.global_store @total = %0 : !t
  }
  return %y : !t
}
"""


@pytest.mark.parametrize("text", [IN_TOSA_REGIONS, IN_SCF_REGIONS], ids=["tosa", "scf"])
def test_loops_and_branches_read_and_write_variables(text, driver):
    calls = [(3, False), (0, False), (2, True), (1, False)]
    with pipeline.load(pipeline.compile(parse(text), target=driver.target)) as model:
        results = [model(np.int32([count]), clears).tolist() for count, clears in calls]
    assert results == [[13, 26], [13, 26], [15, 30], [1, 2]]


def test_a_counted_loop_of_stablehlo_stays_counted_around_a_global():
    text = """!n = tensor<i32>
    ml_program.global private mutable @total(dense<1> : !n) : !n
    func.func @main(%x: !n) -> !n {
      %zero = stablehlo.constant dense<0> : !n
      %end = stablehlo.while(%i = %zero) : !n cond {
        %three = stablehlo.constant dense<3> : !n
        %more = stablehlo.compare LT, %i, %three, SIGNED : (!n, !n) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %old = ml_program.global_load @total : !n
        %new = stablehlo.multiply %old, %x : !n
        ml_program.global_store @total = %new : !n
        %one = stablehlo.constant dense<1> : !n
        %next = stablehlo.add %i, %one : !n
        stablehlo.return %next : !n
      }
      %y = ml_program.global_load @total : !n
      return %y : !n
    }"""
    module = pipeline.lower(parse(text), "imported")
    model = pipeline.load(module, "reference")
    assert "scf.while" not in str(module) and [model(np.int32(2)) for _ in range(2)] == [8, 64]


def test_a_quantized_port_has_its_scale_and_zero_point(driver):
    text = """!x = tensor<2x!quant.uniform<u8:f32, 0.5:200>>
    !y = tensor<2x!quant.uniform<i5:f32, 0.25:-3>>
    !w = tensor<2x!quant.uniform<i8:f32:0, {1.0, 2.0}>>
    func.func @main(%x: !x, %w: !w) -> (!y, tensor<2xf32>) {
      %0 = quant.dcast %x : !x to tensor<2xf32>
      %1 = quant.qcast %0 : tensor<2xf32> to !y
      %2 = quant.dcast %w : !w to tensor<2xf32>
      return %1, %2 : !y, tensor<2xf32>
    }"""
    with pipeline.load(pipeline.compile(parse(text), target=driver.target)) as model:
        ports = [*model["main"].inputs, *model["main"].outputs]
    assert [port.scale for port in ports] == [0.5, 0, 0.25, 0]
    assert [port.zero_point for port in ports[::2]] == [200, -3]
