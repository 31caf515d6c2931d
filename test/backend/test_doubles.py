"""f64 on the device against numpy: in the device's own arithmetic, and in integers without it."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest

from backend.test_scalars import evaluate, op
from pipeline_ir import build
from pipeline_ir.predicates import compare
from support.whole_range import FUNCTIONS

TINY, HUGE = np.finfo("f8").tiny, np.finfo("f8").max
SIZES = [
    0,
    5e-324,
    3e-320,
    TINY,
    1e-200,
    0.1,
    0.5,
    1 - 2**-53,
    1,
    1 + 2**-52,
    1.5,
    2.5,
    3,
    709.7,
    710.4,
    745.1,
]
SIZES += [1.7e9 + 0.25, 2**52 - 0.5, 2.0**53, 1e22, 1e300, HUGE, np.inf]
SPECIAL = np.array([*SIZES, *(-float(size) for size in SIZES), np.nan])

targets = pytest.mark.parametrize("target", ["portable", "software"])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def doubles(count, seed=0):
    """A third each: any bits, ordinary sizes, and few bits, whose sums and products are often ties."""
    random = np.random.default_rng(seed)
    short = np.ldexp(random.integers(1, 1 << 28, count).astype("f8"), random.integers(-40, 14, count))
    sizes = [random.integers(0, 0x7FF << 52, count).view("f8"), 10 ** random.uniform(-3, 2, count), short]
    return np.concatenate(sizes) * random.choice([-1, 1], 3 * count)


def pairs(count):
    x, y = doubles(count), doubles(count, seed=1)
    nearly_opposite = (-x).view("i8") + np.random.default_rng(2).integers(0, 99, x.size)
    edges = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    return np.concatenate([edges[0], x, x]), np.concatenate([edges[1], y, nearly_opposite.view("f8")])


def assert_same_bits(name, result, expected, *inputs, target="portable"):
    bits = f"u{expected.itemsize}"
    wrong = (result.view(bits) != expected.view(bits)) & ~((result != result) & (expected != expected))
    if target == "software":
        # A device's own arithmetic may flush subnormals, as it may in f32.
        wrong &= np.all([(array == 0) | ~(np.abs(array) <= TINY) for array in (*inputs, expected)], axis=0)
    examples = [[array[n] for array in (*inputs, result, expected)] for n in np.flatnonzero(wrong)[:5]]
    assert not examples, f"{name} is wrong {wrong.sum()} times, as in (inputs, got, right): {examples}"


def assert_near(name, result, expected, *inputs, target):
    is_near = np.isclose(result, expected, rtol=1e-12, atol=1e-322)
    assert_same_bits(name, np.where(is_near, expected, result), expected, *inputs, target=target)


@targets
def test_arithmetic_is_correctly_rounded(target, device):
    x, y = pairs(10_000)
    exact = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod}
    formulas = [*(op(f"arith.{name}") for name in exact), lambda a, _: build.apply("math.sqrt", a)]
    *results, roots = evaluate(formulas, x, y, device=device, target=target)
    for (name, function), result in zip(exact.items(), results, strict=True):
        assert_same_bits(name, result, function(x, y), x, y, target=target)
    assert_same_bits("sqrt", roots, np.sqrt(x), x, target=target)


def test_comparisons_and_extremes(each_device):
    x, y = pairs(100)
    unordered = np.isnan(x) | np.isnan(y)
    cases = [(lambda a, b: compare("uno", a, b), unordered), (lambda a, b: compare("ord", a, b), ~unordered)]
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        holds = getattr(operator, name)(x, y)
        cases.append((lambda a, b, name=name: compare(f"o{name}", a, b), holds & ~unordered))
        cases.append((lambda a, b, name=name: compare(f"u{name}", a, b), holds | unordered))
    extremes = {"maximumf": np.maximum, "minimumf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin}
    cases += [(op(f"arith.{name}"), function(x, y)) for name, function in extremes.items()]
    results = evaluate([formula for formula, _ in cases], x, y, device=each_device)
    for number, (result, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        np.testing.assert_array_equal(result, expected, f"case {number}")


def test_conversions_round_once(each_device):
    # Just past a tie of f16, by too little for an f32 to tell.
    x = np.concatenate([SPECIAL, doubles(2000), [1 + 2**-11 + 2**-40, 2**-149 * 1.5, 2**-150, 2**-127]])
    whole = np.where(np.abs(x) < 2.0**63, x, 0)
    integers = x.view("i8") >> np.arange(x.size) % 64
    singles = integers.astype("i4").view("f4")
    cases = {
        "f32": (lambda a, *_: build.convert(a, "f32"), x.astype("f4")),
        "f16": (lambda a, *_: build.convert(a, "f16"), x.astype("f2")),
        "i64": (lambda _, a, *__: build.convert(a, "i64"), whole.astype("i8")),
        "from i64": (lambda *a: build.convert(a[2], "f64"), integers.astype("f8")),
        "from u64": (lambda *a: build.convert(a[2], "f64", signed=False), integers.view("u8").astype("f8")),
        "from i32": (lambda *a: build.convert(a[3], "f64"), integers.astype("i4").astype("f8")),
        "from f32": (lambda *a: build.convert(a[4], "f64"), singles.astype("f8")),
        "from bf16": (lambda *a: build.convert(a[5], "f64"), whole.astype(ml_dtypes.bfloat16).astype("f8")),
    }
    inputs = x, whole, integers, integers.astype("i4"), singles, whole.astype(ml_dtypes.bfloat16)
    results = evaluate([formula for formula, _ in cases.values()], *inputs, device=each_device)
    for (name, (_, expected)), result in zip(cases.items(), results, strict=True):
        assert_same_bits(name, result, expected, x)


def check_functions(names, target, device):
    # The last is the f64 nearest to any multiple of pi/2.
    x = np.concatenate([SPECIAL, doubles(2000), np.arange(99) * (math.pi / 2), [6381956970095103 * 2.0**797]])
    results = evaluate([op(f"math.{name}") for name in names], x, device=device, target=target)
    for name, result in zip(names, results, strict=True):
        check = assert_same_bits if name in ("ceil", "floor", "roundeven", "trunc") else assert_near
        check(name, result, FUNCTIONS[name](x), x, target=target)


def test_functions_keep_twelve_digits(device):
    check_functions(list(FUNCTIONS), "software", device)


def test_functions_need_no_f64_in_the_device(device):
    check_functions(["exp", "floor"], "portable", device)


def test_functions_of_two_doubles(device):
    x, y = pairs(2000)
    powers, angles = evaluate([op("math.powf"), op("math.atan2")], x, y, device=device, target="software")
    assert_near("powf", powers, np.power(x, y), x, y, target="software")
    assert_near("atan2", angles, np.arctan2(x, y), x, y, target="software")


def test_whole_powers_and_their_logs_are_exact(device):
    exponents = np.arange(-1074.0, 1024)
    decimals = np.array([float(f"1e{int(n) % 300}") for n in exponents])
    formulas = [
        lambda n, *_: build.apply("math.powf", build.scalar(2, "f64"), n),
        lambda _, binary, __: build.apply("math.log2", binary),
        lambda *x: build.apply("math.log10", x[2]),
    ]
    expected = np.ldexp(1.0, exponents.astype(int)), exponents, exponents % 300
    results = evaluate(formulas, exponents, expected[0], decimals, device=device, target="software")
    np.testing.assert_array_equal(results, expected)


def test_constants_that_are_zero_or_infinite(device):
    exact = {"addf": np.add, "mulf": np.multiply, "divf": np.divide}
    cases = [(name, number) for name in exact for number in (0.0, -np.inf)]
    formulas = [
        lambda x, n=name, y=y: build.apply(f"arith.{n}", x, build.scalar(y, "f64")) for name, y in cases
    ]
    for (name, y), result in zip(
        cases, evaluate(formulas, SPECIAL, device=device, target="software"), strict=True
    ):
        assert_same_bits(name, result, exact[name](SPECIAL, y), SPECIAL)
