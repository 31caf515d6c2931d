"""`index` has 64 bits, though a kernel computes it in 32 wherever its bounds allow."""

import numpy as np
import pytest

from backend.harness import compiled, module_of, parsed, run
from backend.test_scalars import INTEGER_OPS, evaluate
from pipeline import InputError
from pipeline_ir import build
from pipeline_ir.predicates import compare

X = np.array([5, 0, 1, -1, -77, 2**31 - 1, -(2**31), 123456789], np.int32)


def mapped(body, *, dtype="i64"):
    """A function of `X`, whose body computes `%r` from the index `%i`."""
    return compiled(
        parsed(f"""
        func.func @main(%x: tensor<8xi32>) -> tensor<8x{dtype}> {{
          %e = tensor.empty() : tensor<8x{dtype}>
          %y = linalg.map ins(%x : tensor<8xi32>) outs(%e : tensor<8x{dtype}>) (%v: i32, %o: {dtype}) {{
            %i = arith.index_cast %v : i32 to index
            {body}
            %w = arith.index_cast %r : index to {dtype}
            linalg.yield %w : {dtype}
          }}
          return %y : tensor<8x{dtype}>
        }}""")
    )


def test_a_product_past_32_bits_keeps_its_high_word(device):
    body = """%k = arith.constant 1103515245 : index
              %n = arith.constant 1000 : index
              %m = arith.muli %i, %k : index
              %r = arith.remui %m, %n : index"""
    expected = (X.astype("i8") * 1103515245).view("u8") % 1000
    np.testing.assert_array_equal(run(mapped(body, dtype="i32"), X, device=device), expected)


@pytest.mark.parametrize("operand", ["%i", "%n"])
def test_affine_maps_do_not_wrap(operand, device):
    formula = "(d * 1103515245) mod 1000 + (d * 3) floordiv 2"
    body = f"""%n = linalg.index 0 : index
               %r = affine.apply affine_map<(d) -> ({formula})>({operand})"""
    d = X.astype("i8") if operand == "%i" else np.arange(8)
    np.testing.assert_array_equal(run(mapped(body), X, device=device), d * 1103515245 % 1000 + d * 3 // 2)


def test_a_loop_whose_bounds_pass_32_bits_is_an_error(device):
    body = """%far = arith.constant 1099511627776 : index
              %one = arith.constant 1 : index
              %end = arith.addi %far, %one : index
              %r = scf.for %n = %far to %end step %one iter_args(%sum = %i) -> index {
                %next = arith.addi %sum, %n : index
                scf.yield %next : index
              }"""
    with pytest.raises(InputError, match="bounds pass 32 bits"):
        run(mapped(body), X, device=device)


def test_an_index_that_wraps_into_range_is_still_reported(device):
    def body(x):
        def element(at):
            return build.extract(x, [build.apply("arith.muli", at[0], build.index(1 << 32))])

        return build.generate([8], "i32", element)

    with pytest.raises(InputError, match="out of range"):
        run(compiled(module_of(body, X)), X, device=device)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_operands_of_known_bounds_give_what_i64_gives(dtype, device):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.min + 1, info.max, 1, 2, 7, 100, -1, -7]).astype(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(edges, edges[edges != 0]))
    codes = [array.view(f"i{array.itemsize}") for array in (x, y)]
    wide_x, wide_y = x.astype("i8"), y.astype("i8")

    def on_indices(formula):
        def widened(*values):
            result = formula(*(build.convert(value, "index", signed=info.min < 0) for value in values))
            return build.convert(result, "i64")

        return widened

    cases = [
        (lambda a, b, name=name: build.apply(f"arith.{name}", a, b), function(wide_x, wide_y))
        for name, function in INTEGER_OPS.items()
    ]
    cases += [
        (lambda a, _: build.apply("arith.shli", a, build.index(20)), wide_x << 20),
        (lambda a, _: build.apply("arith.shrui", a, build.index(3)), wide_x.view("u8") >> 3),
        (lambda a, _: build.apply("arith.floordivsi", a, build.index(3)), wide_x // 3),
        (
            lambda a, b: build.apply("arith.select", compare("ult", a, b), a, b),
            INTEGER_OPS["minui"](wide_x, wide_y),
        ),
    ]
    results = evaluate([on_indices(formula) for formula, _ in cases], *codes, device=device)
    for number, (result, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        np.testing.assert_array_equal(result, expected.view("i8"), f"case {number}")
