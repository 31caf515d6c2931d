"""Each element type and op on the device, and in the constant folder, against numpy."""

import math

import ml_dtypes
import numpy as np
import pytest

from backend.harness import compiled, kinds, module_of, run
from pipeline_ir import build
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import type_name
from pipeline_ir.predicates import compare

RANDOM = np.random.default_rng(0)


def evaluate(formulas, *inputs, device, folded=False, target="portable"):
    """Each formula of the inputs, all in one kernel."""

    def body(*values):
        values = [make_constant(x) for x in inputs] if folded else values
        with_types = [(formula, _result_type(formula, values)) for formula in formulas]
        if folded:
            return [build.elementwise(values, element, formula) for formula, element in with_types]
        outputs = [build.empty(inputs[0].shape, element) for _, element in with_types]
        maps = [[0]] * (len(values) + len(outputs))
        return build.generic(
            values, outputs, maps, lambda *x: [formula(*x[: len(values)]) for formula in formulas]
        )

    results = run(compiled(module_of(body, *inputs), target), *inputs, device=device)
    return results if isinstance(results, tuple) else (results,)


def _result_type(formula, values):
    return formula(*(build.scalar(1, value.type.element_type) for value in values)).type


def op(name):
    return lambda *operands: build.apply(name, *operands)


def integers(dtype):
    info = np.iinfo(dtype)
    edges = [info.min + 1, info.max, -1, 1, 2, -7, 100]
    sizes = RANDOM.integers(info.min, info.max, 200, dtype) >> RANDOM.integers(0, info.bits, 200, dtype)
    values = np.concatenate([np.array(edges, dtype), np.where(sizes == 0, 3, sizes).astype(dtype)])
    return values, np.roll(values, 3)


def unsigned(array):
    return array.view(f"u{array.itemsize}")


INTEGER_OPS = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minui": lambda x, y: np.minimum(unsigned(x), unsigned(y)),
    "divsi": lambda x, y: (x - np.fmod(x, y)) // y,
    "remsi": np.fmod,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda x, y: -(-x // y),
    "divui": lambda x, y: unsigned(x) // unsigned(y),
    "remui": lambda x, y: unsigned(x) % unsigned(y),
}


@pytest.mark.parametrize("folded", [False, True], ids=["device", "folded"])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_ops_are_exact(dtype, folded, device):
    x, y = integers(dtype)
    by = (np.abs(y) % (8 * x.itemsize)).astype(dtype)
    cases = [(lambda a, b, _, n=n: build.apply(f"arith.{n}", a, b), f(x, y)) for n, f in INTEGER_OPS.items()]
    cases += [
        (lambda a, _, c: build.apply("arith.shli", a, c), x << by),
        (lambda a, _, c: build.apply("arith.shrsi", a, c), x >> by),
        (lambda a, _, c: build.apply("arith.shrui", a, c), unsigned(x) >> unsigned(by)),
        (lambda a, b, _: compare("slt", a, b), x < y),
        (lambda a, b, _: compare("uge", a, b), unsigned(x) >= unsigned(y)),
        (lambda a, *_: build.convert(a, "f32"), x.astype("f4")),
        (lambda a, *_: build.convert(a, "f32", signed=False), unsigned(x).astype("f4")),
        (lambda a, *_: build.convert(a, "i16"), x.astype("i2")),
    ]
    results = evaluate([formula for formula, _ in cases], x, y, by, device=device, folded=folded)
    for number, (result, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        np.testing.assert_array_equal(result, expected.view(result.dtype), f"case {number}")


def test_64_bit_values_need_no_64_bit_types(each_device):
    x, y = integers(np.int64)
    doubles = np.concatenate([RANDOM.normal(size=len(x) - 3) * 1e12, [0, np.inf, -1e-3]])
    formulas = [
        lambda a, b, _: build.apply("arith.muli", a, b),
        lambda a, b, _: build.apply("arith.divsi", a, b),
        lambda a, b, c: build.apply("arith.negf", c),
        lambda a, b, c: build.convert(build.apply("arith.minimumf", c, build.scalar(1e15, "f64")), "i64"),
    ]
    product, quotient, negated, whole = evaluate(formulas, x, y, doubles, device=each_device)
    np.testing.assert_array_equal(product, x * y)
    np.testing.assert_array_equal(quotient, INTEGER_OPS["divsi"](x, y))
    np.testing.assert_array_equal(negated, -doubles, strict=True)
    np.testing.assert_array_equal(whole, np.minimum(doubles, 1e15).astype("i8"))


ERF = np.vectorize(math.erf)
WIDE = np.concatenate([RANDOM.normal(size=300) * 3, [-100, 80, 0, 1e-4, -1e-6, 0.25]])
FUNCTIONS = {
    "erf": (ERF, WIDE),
    "tanh": (np.tanh, WIDE),
    "exp": (np.exp, WIDE.clip(-80)),
    "expm1": (np.expm1, WIDE),
    "sin": (np.sin, WIDE * 20),
    "cos": (np.cos, WIDE * 20),
    "atan": (np.arctan, WIDE),
    "asin": (np.arcsin, np.tanh(WIDE)),
    "asinh": (np.arcsinh, WIDE),
    "sinh": (np.sinh, WIDE.clip(-80)),
    "cbrt": (np.cbrt, WIDE),
    "log": (np.log, np.exp(WIDE.clip(-80))),
    "log1p": (np.log1p, np.abs(WIDE)),
    "log2": (np.log2, np.abs(WIDE) + 1e-3),
    "rsqrt": (lambda x: 1 / np.sqrt(x), np.abs(WIDE) + 1e-3),
    "round": (lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x), np.round(WIDE * 2) / 2),
    "trunc": (np.trunc, WIDE),
}


def test_functions_are_close_to_numpy(each_device):
    inputs = [x.astype("f4") for _, x in FUNCTIONS.values()]
    formulas = [
        lambda *x, n=n, name=name: build.apply(f"math.{name}", x[n]) for n, name in enumerate(FUNCTIONS)
    ]
    for (name, (function, _)), x, result in zip(
        FUNCTIONS.items(), inputs, evaluate(formulas, *inputs, device=each_device), strict=True
    ):
        absolute = 3e-7 if name in ("sin", "cos") else 0
        np.testing.assert_allclose(result, function(x.astype("f8")), rtol=1e-5, atol=absolute, err_msg=name)


def test_powers_keep_their_sign_and_their_special_cases(device):
    x, y = (grid.astype("f4").ravel() for grid in np.meshgrid([-2, -0.5, 0, 1, 3], [-1, 0, 0.5, 2, 3]))
    (result,) = evaluate([op("math.powf")], x, y, device=device)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, x**y, rtol=1e-6)


@pytest.mark.parametrize(
    "dtype",
    [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn],
)
def test_every_code_of_a_narrow_float_decodes_and_every_tie_rounds_to_even(dtype, each_device):
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        values = codes.astype("f4")
        # A device may flush what is subnormal in f32.
        is_normal = ~((np.abs(values) < 2.0**-126) & (values != 0))
        between = (
            np.nan_to_num(values / 2 + np.roll(values, 1) / 2, posinf=0, neginf=0)
            * is_normal
            * np.roll(is_normal, 1)
        )
        formulas = [lambda x, _: build.convert(x, "f32"), lambda _, y: build.convert(y, type_name(dtype))]
        decoded, rounded = evaluate(formulas, codes, between, device=each_device)
        np.testing.assert_array_equal(decoded[is_normal], values[is_normal])
        np.testing.assert_array_equal(rounded.astype("f4"), between.astype(dtype).astype("f4"))


def test_a_quantize_divides_exactly_on_the_portable_target(each_device):
    scales = RANDOM.uniform(0.001, 3, 20_000).astype("f4")
    ties = (RANDOM.integers(-128, 128, scales.size) + 0.5).astype("f4") * scales
    x = (ties.view("i4") + RANDOM.integers(-2, 3, scales.size, np.int32)).view("f4")
    x[:2] = np.inf, 0
    formula = lambda a, b: build.apply("math.roundeven", build.apply("arith.divf", a, b))  # noqa: E731
    np.testing.assert_array_equal(evaluate([formula], x, scales, device=each_device)[0], np.rint(x / scales))


def test_a_constant_subgraph_leaves_no_dispatch_of_its_own(device):
    x = RANDOM.normal(size=(64, 8)).astype("f4")
    table = RANDOM.normal(size=(8, 40)).astype("f4")

    def body(x):
        waves = build.elementwise([make_constant(table)], "f32", op("math.sin"))
        zeros = build.fill([8], build.scalar(0, "f32"))
        (sums,) = build.generic([waves], [zeros], [[0, 1], [0]], op("arith.addf"), ["parallel", "reduction"])
        maps = [[0, 1], [1], [0, 1]]
        return build.generic(
            [x, sums], [build.empty([64, 8], "f32")], maps, lambda a, b, _: build.apply("arith.mulf", a, b)
        )

    artifact = compiled(module_of(body, x))
    assert kinds(artifact) == {"elementwise": 1}
    np.testing.assert_allclose(
        run(artifact, x, device=device), x * np.sin(table).sum(1), rtol=1e-5, atol=1e-5
    )


def test_a_remainder_is_exact_however_large_the_quotient(device):
    x, y = (RANDOM.normal(size=(2, 500)) * [[1e9], [3]]).astype("f4")
    np.testing.assert_array_equal(evaluate([op("arith.remf")], x, y, device=device)[0], np.fmod(x, y))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_wrap(dtype, device):
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid([-3, -1, 0, 1, 2, 5], [0, 1, 9, 63, 64, 1001]))
    np.testing.assert_array_equal(evaluate([op("math.ipowi")], x, y, device=device)[0], x**y)


def test_leading_zeros(device):
    for bits in (8, 32, 64):
        x = np.array([0, -1, *(3 << n >> 1 for n in range(bits - 1))], f"int{bits}")
        expected = [bits, 0, *range(bits - 1, 0, -1)]
        np.testing.assert_array_equal(evaluate([op("math.ctlz")], x, device=device)[0], expected)
