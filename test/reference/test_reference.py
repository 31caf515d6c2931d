import math

import ml_dtypes
import numpy as np
import pytest
from torch_mlir import ir

from pipeline._reference import Reference
from pipeline_errors import InputError
from support.cases import CASES

NARROW_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}


def reference(text):
    return Reference(ir.Module.parse(text, ir.Context()))


def unary(op, size, source, result):
    source, result = f"tensor<{size}x{source}>", f"tensor<{size}x{result}>"
    return reference(f"""
        func.func @main(%x: {source}) -> {result} {{
          %y = {op} %x : {source} to {result}
          return %y : {result}
        }}""")


def every_code(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


@pytest.mark.parametrize("name", CASES)
def test_cases(name):
    case = CASES[name]
    case.check(reference(case.path.read_text()).run(case.arrays("inputs")))


@pytest.mark.parametrize("name", [*NARROW_FLOATS, "f8E8M0FNU"])
def test_every_narrow_float_decodes(name):
    codes = every_code(NARROW_FLOATS.get(name, ml_dtypes.float8_e8m0fnu))
    (result,) = unary("arith.extf", codes.size, name, "f32").run([codes])
    np.testing.assert_array_equal(result, codes.astype(np.float32), strict=True)


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_floats_round_to_even(name):
    dtype = NARROW_FLOATS[name]
    values = every_code(dtype).astype(np.float32)
    values = np.sort(values[np.isfinite(values)])
    ties = values[:-1] / 2 + values[1:] / 2
    beyond = np.float32([np.inf, -np.inf, 3.4e38, 465, 61440, 65520])
    x = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond])
    (result,) = unary("arith.truncf", x.size, "f32", name).run([x])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result.astype(np.float32), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_narrow_arithmetic_rounds_after_each_op(name):
    dtype = NARROW_FLOATS[name]
    x = np.linspace(-2, 2, 64).astype(dtype)
    (result,) = reference(f"""
        func.func @main(%x: tensor<64x{name}>) -> tensor<64x{name}> {{
          %half = arith.constant 0.5 : {name}
          %y = linalg.map ins(%x : tensor<64x{name}>) outs(%x : tensor<64x{name}>) (%a: {name}, %_: {name}) {{
            %square = arith.mulf %a, %a : {name}
            %less = arith.cmpf olt, %a, %half : {name}
            %pick = arith.select %less, %half, %a : {name}
            %sum = arith.addf %square, %pick : {name}
            linalg.yield %sum : {name}
          }}
          return %y : tensor<64x{name}>
        }}""").run([x])
    np.testing.assert_array_equal(result, x * x + np.maximum(x, dtype(0.5)), strict=True)


@pytest.mark.parametrize("size", [16, 1 << 18])
def test_four_bit_integers_take_either_sign(size):
    codes = np.arange(size) % 16
    (signed,) = unary("arith.extsi", size, "i4", "i32").run([(codes - 8).astype(ml_dtypes.int4)])
    (unsigned,) = unary("arith.extui", size, "i4", "i32").run([codes.astype(ml_dtypes.uint4)])
    (narrowed,) = unary("arith.trunci", size, "i32", "i4").run([(codes - 8).astype(np.int32)])
    assert signed.tolist() == narrowed.astype(int).tolist() == (codes - 8).tolist()
    assert unsigned.tolist() == codes.tolist()


GATHER = """
func.func @main(%table: tensor<3xf32>, %at: tensor<2xi64>) -> tensor<2xf32> {
  %empty = tensor.empty() : tensor<2xf32>
  %rows = linalg.map ins(%at : tensor<2xi64>) outs(%empty : tensor<2xf32>) (%i: i64, %_: f32) {
    %unlucky = arith.constant 13 : i64
    %fine = arith.cmpi ne, %i, %unlucky : i64
    cf.assert %fine, "thirteen"
    %index = arith.index_cast %i : i64 to index
    %row = tensor.extract %table[%index] : tensor<3xf32>
    linalg.yield %row : f32
  }
  return %rows : tensor<2xf32>
}"""


@pytest.mark.parametrize(
    ("index", "message"), [(3, "size 3"), (-1, "size 3"), (1 << 50, "size 3"), (13, "thirteen")]
)
def test_a_bad_index_is_an_error_and_the_next_call_works(index, message):
    gather, table = reference(GATHER), np.float32([5, 6, 7])
    with pytest.raises(InputError, match=message):
        gather.run([table, np.array([0, index])])
    assert gather.run([table, np.array([2, 0])])[0].tolist() == [7, 5]


def test_integer_division_never_traps():
    divide = reference("""
        func.func @main(%a: tensor<2xi32>, %b: tensor<2xi32>) -> tensor<2xi32> {
          %c = arith.divsi %a, %b : tensor<2xi32>
          return %c : tensor<2xi32>
        }""")
    assert divide.run([np.int32([-(2**31), 7]), np.int32([-1, -2])])[0].tolist() == [-(2**31), -3]
    with pytest.raises(InputError, match="divided by zero"):
        divide.run([np.int32([1, 1]), np.int32([1, 0])])


@pytest.mark.parametrize("updates", ["2x2x3", "2x2x1x3"])
def test_scatter(updates):
    scatter = reference(f"""
        func.func @main(%new: tensor<{updates}xf32>, %old: tensor<2x5x3xf32>, %at: tensor<2x1xi64>)
            -> tensor<2x5x3xf32> {{
          %y = tensor.scatter %new into %old[%at] scatter_dims([1]) unique
            : (tensor<{updates}xf32>, tensor<2x5x3xf32>, tensor<2x1xi64>) -> tensor<2x5x3xf32>
          return %y : tensor<2x5x3xf32>
        }}""")
    new = np.arange(1, 13, dtype=np.float32).reshape([int(size) for size in updates.split("x")])
    old, expected = np.zeros((2, 2, 5, 3), np.float32)
    expected[:, [4, 1]] = new.reshape(2, 2, 3).transpose(1, 0, 2)
    np.testing.assert_array_equal(scatter.run([new, old, np.array([[4], [1]])])[0], expected)
    assert not old.any()
    with pytest.raises(InputError, match="out of range"):
        scatter.run([new, old, np.array([[5], [1]])])


def test_a_slice_at_a_run_time_offset_stays_inside():
    write = reference("""
        func.func @main(%old: tensor<5xi8>, %new: tensor<2xi8>, %at: tensor<i64>) -> tensor<5xi8> {
          %i = tensor.extract %at[] : tensor<i64>
          %offset = arith.index_cast %i : i64 to index
          %y = tensor.insert_slice %new into %old[%offset] [2] [1] : tensor<2xi8> into tensor<5xi8>
          return %y : tensor<5xi8>
        }""")
    old, new = np.zeros(5, np.int8), np.int8([1, 2])
    assert write.run([old, new, np.array(3)])[0].tolist() == [0, 0, 0, 1, 2]
    with pytest.raises(InputError, match="out of range"):
        write.run([old, new, np.array(4)])


def test_calls_are_observed_and_results_do_not_alias():
    module = reference("""
        func.func private @kept(%x: tensor<3xf32>) -> tensor<3xf32> {
          %y = linalg.softmax dimension(0) ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) -> tensor<3xf32>
          return %y : tensor<3xf32>
        }
        func.func @first(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
          return %x, %x : tensor<3xf32>, tensor<3xf32>
        }
        func.func @second(%x: tensor<3xf32>) -> tensor<3xf32> {
          %y = call @kept(%x) : (tensor<3xf32>) -> tensor<3xf32>
          return %y : tensor<3xf32>
        }""")
    x, calls = np.log(np.float32([1, 2, 5])), []
    a, b = module.run([x])
    assert not np.shares_memory(a, b) and not np.shares_memory(a, x)
    (y,) = module.run([x], "second", lambda name, arguments, results: calls.append(name))
    np.testing.assert_allclose(y, [0.125, 0.25, 0.625], rtol=1e-6)
    assert calls == ["kept"]


def test_half_precision_sums_accumulate_in_f32():
    (result,) = reference("""
        func.func @main(%a: tensor<1x4096xf16>, %b: tensor<4096x1xf16>, %c: tensor<1x1xf16>)
            -> tensor<1x1xf16> {
          %y = linalg.matmul ins(%a, %b : tensor<1x4096xf16>, tensor<4096x1xf16>)
            outs(%c : tensor<1x1xf16>) -> tensor<1x1xf16>
          return %y : tensor<1x1xf16>
        }""").run([np.ones((1, 4096), np.float16), np.ones((4096, 1), np.float16), np.float16([[4]])])
    assert result.tolist() == [[4100]]


IN_NUMPY = """acos asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1
    floor log log10 log1p log2 sin sinh sqrt tan tanh trunc"""
MATHS = {
    **{name: getattr(np, name) for name in IN_NUMPY.split()},
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: x**-0.5,
    "round": lambda x: np.floor(x + 0.5),
}


def test_maths_functions():
    types = ", ".join(["tensor<3xf32>"] * len(MATHS))
    body = "\n".join(f"%{name} = math.{name} %x : tensor<3xf32>" for name in MATHS)
    names = ", ".join(f"%{name}" for name in MATHS)
    x = np.float32([1e-7, 0.5, 0.9])
    results = reference(
        f"func.func @main(%x: tensor<3xf32>) -> ({types}) {{ {body} return {names} : {types} }}"
    ).run([x])
    for (name, function), result in zip(MATHS.items(), results, strict=True):
        np.testing.assert_allclose(result, function(x.astype(np.float64)), rtol=1e-6, err_msg=name)


def test_integer_maths():
    results = reference("""
        func.func @main(%n: tensor<2xi64>, %x: tensor<2xf32>)
            -> (tensor<2xi64>, tensor<2xi64>, tensor<2xf32>) {
          %size = math.absi %n : tensor<2xi64>
          %whole = math.ipowi %n, %size : tensor<2xi64>
          %power = math.fpowi %x, %n : tensor<2xf32>, tensor<2xi64>
          return %size, %whole, %power : tensor<2xi64>, tensor<2xi64>, tensor<2xf32>
        }""").run([np.array([-3, 2]), np.float32([2, -3])])
    assert [result.tolist() for result in results] == [[3, 2], [-27, 4], [0.125, 9]]


def test_a_sum_over_nothing_is_its_start():
    text = """func.func @main(%a: tensor<2x0xf32>, %b: tensor<0x3xf32>, %c: tensor<2x3xf32>)
        -> tensor<2x3xf32> {
      %y = linalg.matmul ins(%a, %b : tensor<2x0xf32>, tensor<0x3xf32>) outs(%c : tensor<2x3xf32>)
        -> tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }"""
    inputs = [np.ones(shape, "f4") for shape in ((2, 0), (0, 3), (2, 3))]
    np.testing.assert_array_equal(Reference(ir.Module.parse(text, ir.Context())).run(inputs)[0], inputs[2])
