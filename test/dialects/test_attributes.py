"""Attributes that change a result. Each is obeyed, or its op is refused."""

from fractions import Fraction

import numpy as np
import pytest

import pipeline
from dialects.program import Program, array, assert_agree, parse, run, written
from dialects.stablehlo_cases import combining, convolve, dot
from dialects.test_stablehlo import Q, interpreted
from pipeline_ir.dtypes import dtype_of

MODES = ("toward_zero", "downward", "upward", "to_nearest_away", "to_nearest_even")


def on_both(text, inputs, driver):
    """The results on the reference, and those on the device."""
    results = pipeline.load(parse(text), "reference")(*inputs)
    return [list(results) if isinstance(results, tuple) else [results], run(text, inputs, driver)[0]]


def rounded(x, numbers, mode):
    """By IEEE 754's definitions. `numbers` are all of the narrow type's, in order, with the infinities."""
    if np.isnan(x) or x in numbers:
        return x
    below, above = numbers[numbers < x][-1], numbers[numbers > x][0]
    inner, outer = sorted((below, above), key=abs)
    # Overflow rounds as if the exponent had no bound.
    beyond = outer if np.isfinite(outer) else np.sign(x) * (2 * numbers[-2] - numbers[-3])
    is_outer = abs(Fraction(beyond) - Fraction(x)) <= abs(Fraction(x) - Fraction(inner))
    by_mode = {"downward": below, "upward": above, "toward_zero": inner}
    return by_mode.get(mode, outer if is_outer else inner)


@pytest.mark.parametrize("narrow", ["f16", "bf16", "f8E5M2"])
def test_a_truncation_obeys_its_rounding_mode(narrow, driver):
    dtype, random = dtype_of(narrow), np.random.default_rng(0)
    with np.errstate(invalid="ignore"):
        numbers = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(float)
    numbers = np.unique(numbers[~np.isnan(numbers)])
    # A device may take a subnormal f32 for zero.
    places = random.choice(np.flatnonzero(np.abs(numbers[1:-2]) > 1e-30), 40) + 1
    between = [numbers[places] + share * np.diff(numbers)[places] for share in (0, 0.25, 0.5, 0.75)]
    edges = [1.0009, 1e-30, -1e-30, 65519, 65520, -7e4, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan, 0]
    x = np.float32(np.concatenate([*between, edges]))
    wide, result = f"tensor<{x.size}xf32>", f"tensor<{x.size}x{narrow}>"
    ops = "\n".join(f"%{mode} = arith.truncf %x {mode} : {wide} to {result}" for mode in MODES)
    types = ", ".join([result] * len(MODES))
    text = f"func.func @main(%x: {wide}) -> ({types}) {{ {ops}\n return %{', %'.join(MODES)} : {types} }}"
    with np.errstate(over="ignore"):
        expected = [[rounded(float(one), numbers, mode) for one in x] for mode in MODES[:-1]] + [
            x.astype(dtype)
        ]
    for results in on_both(text, [x], driver):
        for mode, found, wanted in zip(MODES, results, expected, strict=True):
            np.testing.assert_array_equal(found.astype(float), np.array(wanted).astype(float), mode)


def test_a_rounding_mode_holds_in_a_body_and_on_a_constant(driver):
    text = """func.func @main() -> tensor<2xf16> {
      %x = arith.constant dense<[1.0009, -1.0009]> : tensor<2xf32>
      %e = tensor.empty() : tensor<2xf16>
      %y = linalg.map ins(%x : tensor<2xf32>) outs(%e : tensor<2xf16>) (%a: f32, %_: f16) {
        %b = arith.truncf %a toward_zero : f32 to f16
        linalg.yield %b : f16
      }
      return %y : tensor<2xf16>
    }"""
    assert [results[0].tolist() for results in on_both(text, [], driver)] == [[1, -1]] * 2


def test_other_rounding_modes_are_refused():
    text = """!t = tensor<2xf32>
    func.func @main(%x: !t) -> tensor<2xf8E4M3FN> {
      %a = arith.addf %x, %x upward : !t
      %b = math.fma %a, %x, %x downward : !t
      %c = arith.truncf %b toward_zero : !t to tensor<2xf8E4M3FN>
      return %c : tensor<2xf8E4M3FN>
    }"""
    with pytest.raises(
        pipeline.CompileError, match=r"(?s)addf .* upward.*fma .* downward.*truncf .* toward_zero"
    ):
        pipeline.lower(parse(text), "imported")


def test_linalg_casts_as_it_is_told(driver):
    text = """!b = tensor<2x2xi8>  !w = tensor<2x2xi32>
    !image = tensor<1x2x2x1xi8>  !pixel = tensor<1x1x1x1xi8>
    func.func @main(%x: !b, %image: !image) -> (!w, !w, !pixel) {
      %zeros = arith.constant dense<0> : !w
      %product = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>}
          ins(%x, %x : !b, !b) outs(%zeros : !w) -> !w
      %copy = linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%x : !b) outs(%zeros : !w) -> !w
      %least = arith.constant dense<0> : !pixel
      %largest = linalg.pooling_nhwc_max_unsigned ins(%image, %x : !image, !b) outs(%least : !pixel) -> !pixel
      return %product, %copy, %largest : !w, !w, !pixel
    }"""
    x = np.uint8([[200, 3], [127, 255]])
    expected = [x.astype(int) @ x.astype(int), x, np.full((1, 1, 1, 1), -1)]
    for results in on_both(text, [x.view(np.int8), x.view(np.int8).reshape(1, 2, 2, 1)], driver):
        assert_agree(results, expected)


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
def test_tosa_obeys_its_nan_mode(mode, driver):
    p, nan_mode = Program("tosa"), f"nan_mode = #tosa.nan_mode<{mode}>"
    x = np.float32([[1, np.nan, 3, -2], [np.nan] * 4, [np.nan, -5, 4, np.nan], [-np.inf] * 4])
    a, b = p.given(x, "f32"), p.given(x.T.copy(), "f32")
    image, along = p.given(x.reshape(1, 4, 4, 1), "f32"), f"axis = 1 : i32, {nan_mode}"
    window = f"kernel = {array(1, 6)}, stride = {array(1, 1)}, pad = {array(0, 0, 1, 1)}"
    values = [
        *(p.op(name, a, b, attributes=nan_mode) for name in ("maximum", "minimum")),
        *(p.op(name, a, shape=(4, 1), attributes=along) for name in ("reduce_max", "reduce_min")),
        p.op("clamp", a, attributes=f"min_val = -1.0 : f32, max_val = 2.0 : f32, {nan_mode}"),
        p.op("max_pool2d", image, shape=(1, 4, 1, 1), attributes=window),
        p.op("argmax", a, shape=[4], element="i32", attributes=along),
    ]
    larger, smaller = (np.fmax, np.fmin) if mode == "IGNORE" else (np.maximum, np.minimum)
    largest = larger.reduce(x, 1, keepdims=True)
    expected = [larger(x, x.T), smaller(x, x.T), largest, smaller.reduce(x, 1, keepdims=True)]
    expected += [smaller(larger(x, -1), 2), x.max(1).reshape(1, 4, 1, 1)]
    expected += [np.argmax(np.where(np.isnan(x), -np.inf, x) if mode == "IGNORE" else x, 1)]
    for results in on_both(p.text(values), p.inputs, driver):
        assert_agree(results, expected)


def test_a_tosa_pool_that_ignores_nan_is_refused():
    p = Program("tosa")
    window = f"kernel = {array(2, 2)}, stride = {array(1, 1)}, pad = {array(0, 0, 0, 0)}"
    attributes = f"{window}, nan_mode = #tosa.nan_mode<IGNORE>"
    pooled = p.op("max_pool2d", p.input((1, 2, 2, 1), "f32"), shape=(1, 1, 1, 1), attributes=attributes)
    with pytest.raises(pipeline.CompileError, match="max_pool2d is not supported with the nan_mode IGNORE"):
        pipeline.lower(parse(p.text([pooled])), "imported")


def compared(p, kind, x):
    attributes = "comparison_direction = #stablehlo<comparison_direction LT>, "
    attributes += f"compare_type = #stablehlo<comparison_type {kind}>"
    return p.op("compare", x, p.input(x.shape, x.element), element="i1", attributes=attributes)


def edited(p, result, old, new):
    """The last op, with other attributes."""
    assert old in p.lines[-1]
    p.lines[-1] = p.lines[-1].replace(old, new)
    return result


def dilated_window(p, name, shape, **dilations):
    attributes = [f"{key} = {array(*sizes)}" for key, sizes in dilations.items()]
    attributes += [f"window_dimensions = {array(1, 2, 2, 1)}"]
    x, start = p.input((1, 4, 5, 2), "f32"), p.constant(0 if name == "add" else -9, "f32")
    return p.op(
        "reduce_window",
        x,
        start,
        shape=shape,
        attributes=", ".join(attributes),
        region=combining(name, "f32"),
    )


def convolution(p, shape, old, new, filters=(3, 2, 4, 6)):
    return edited(p, convolve(p, p.input((2, 5, 4, 4), "f32"), p.input(filters, "f32"), shape), old, new)


def batched_gather(p):
    numbers = "offset_dims = [2], collapsed_slice_dims = [1], operand_batching_dims = [0], "
    numbers += "start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2"
    attributes = f"dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {array(1, 1, 3)}"
    return p.op(
        "gather",
        p.input((2, 5, 3), "f32"),
        p.input((2, 4, 1), "i32", 0, 4),
        shape=(2, 4, 3),
        attributes=attributes,
    )


def with_algorithm(p, rounded_to):
    algorithm = (
        f"lhs_precision_type = {rounded_to}, rhs_precision_type = {rounded_to}, accumulation_type = f32, "
    )
    algorithm += "lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, "
    algorithm += "allow_imprecise_accumulation = false"
    product = dot(p, p.input((2, 3), "f32"), p.input((3, 2), "f32"), (2, 2))
    return edited(p, product, "{dot_", f"{{algorithm = #stablehlo.dot_algorithm<{algorithm}>, dot_")


def special(p):
    return p.given(np.float32([np.nan, np.inf, -np.inf, -0.0, -0.5, -8]), "f32")


GROUPS = "batch_group_count = 1"
STABLEHLO = {
    "unsigned comparison": lambda p: compared(p, "UNSIGNED", p.input([20], "ui8")),
    "boolean comparison": lambda p: compared(p, "UNSIGNED", p.input([20], "i1")),
    "window_reversal": lambda p: convolution(
        p, (2, 5, 5, 6), GROUPS, f"{GROUPS}, window_reversal = array<i1: true, false>"
    ),
    "batch_group_count": lambda p: convolution(p, (1, 5, 5, 6), GROUPS, "batch_group_count = 2"),
    "window_dilations": lambda p: dilated_window(p, "maximum", (1, 2, 3, 2), window_dilations=(1, 2, 2, 1)),
    "base_dilations": lambda p: dilated_window(p, "add", (1, 6, 4, 2), base_dilations=(1, 2, 1, 1)),
    "batching dimensions": batched_gather,
    "algorithm": lambda p: with_algorithm(p, "f32"),
    "boolean arithmetic": lambda p: [
        p.op(name, p.input([20], "i1"), p.input([20], "i1"))
        for name in ("add", "multiply", "maximum", "minimum")
    ],
    "boolean sum": lambda p: p.op(
        "reduce",
        p.input((9, 2), "i1"),
        p.given(np.array(False), "i1"),
        shape=[9],
        attributes=f"dimensions = {array(1)}",
        region=combining("add", "i1"),
    ),
    "unsigned conversions": lambda p: [
        p.op("convert", p.input([9], "f32", 0, 4e9), element="ui32"),
        p.op("convert", p.input([9], "ui32"), element="i64"),
        *(p.op("convert", p.input([9], "i1"), element=element) for element in ("i32", "f32")),
    ],
    "special values": lambda p: [
        *(p.op(name, special(p)) for name in ("sign", "round_nearest_afz", "logistic", "cbrt")),
        *(p.op(name, special(p), p.input([6], "f32")) for name in ("maximum", "minimum", "power", "atan2")),
        p.op("convert", special(p), element="i1"),
    ],
    "integer power": lambda p: p.op("power", p.input([30], "i32", -3, 3), p.input([30], "i32", -2, 9)),
}


@pytest.mark.parametrize("name", STABLEHLO)
def test_stablehlo_agrees_with_its_interpreter(name):
    text, inputs = written("stablehlo", STABLEHLO[name])
    results = pipeline.load(parse(text), "reference")(*inputs)
    assert_agree(results if isinstance(results, tuple) else [results], interpreted(text, inputs))


def test_unsigned_indices_which_the_interpreter_reads_as_signed():
    p = Program("stablehlo")
    numbers = "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1"
    attributes = f"dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {array(1)}"
    table, indices, start = (
        p.input([256], "f32"),
        p.input((9, 1), "ui8"),
        p.given(np.array(200, np.uint8), "ui8"),
    )
    gathered = p.op("gather", table, indices, shape=[9], attributes=attributes)
    sliced = p.op("dynamic_slice", table, start, shape=[2], attributes=f"slice_sizes = {array(2)}")
    results = pipeline.load(parse(p.text([gathered, sliced])), "reference")(*p.inputs)
    assert_agree(results, [p.inputs[0][p.inputs[1][:, 0]], p.inputs[0][200:202]])


def test_a_reduction_into_a_wider_type_which_the_interpreter_lacks():
    p, along = Program("stablehlo"), f"dimensions = {array(1)}"
    x, start = p.input((3, 9), "i8"), p.constant(0, "i8")
    sums = p.op(
        "reduce", x, start, shape=[3], element="i32", attributes=along, region=combining("add", "i32")
    )
    assert_agree([pipeline.load(parse(p.text([sums])), "reference")(*p.inputs)], [p.inputs[0].sum(1)])


def test_attributes_that_change_a_result_of_stablehlo_are_refused():
    mode = "#stablehlo.result_accuracy_mode<TOLERANCE>"
    accuracy = f"result_accuracy = #stablehlo.result_accuracy<ulps = 1, mode = {mode}>"
    p = Program("stablehlo")
    x = p.input([4], "f32")
    values = [
        with_algorithm(p, "tf32"),
        p.op("exponential", x, attributes=accuracy),
    ]
    with pytest.raises(pipeline.CompileError, match=r"(?s)rounds its operands.*result_accuracy"):
        pipeline.lower(parse(p.text(values)), "imported")


def test_sums_into_32_bit_codes_are_exact(driver):
    p, depth, scales = Program("stablehlo"), 4099, np.float32([0.5, 0.013, 0.3])
    left, right, total = Q(0.07, 3, "ui8"), Q(scales, axis=1), Q(np.float32(0.07) * scales, 0, "i32", 1)
    x, w, bias = (
        p.draw((2, depth), "ui8", 250),
        p.draw((depth, 3), "i8", 120),
        p.draw((2, 3), "i32", 1 << 25, 1 << 26),
    )
    product = dot(p, p.given(x, str(left)), p.constant(w, "i8", str(right)), (2, 3), str(total))
    image, filters = p.draw((1, 3, 3, 512), "ui8", 250), p.draw((3, 3, 512, 3), "i8", 120)
    convolved = convolve(
        p,
        p.given(image, str(left)),
        p.constant(filters, "i8", str(Q(scales, axis=3))),
        (1, 3, 3, 3),
        str(Q(total.scale, 0, "i32", 3)),
    )
    text = p.text([product, p.op("add", product, p.constant(bias, "i32", str(total))), convolved])
    sums, padded = (x.astype(int) - 3) @ w, np.pad(image.astype(int) - 3, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    for results in on_both(text, p.inputs, driver):
        assert_agree(results, [sums, sums + bias, np.einsum("bhwiyx,yxio->bhwo", windows, filters)])
    kinds = [kernel.kind for kernel in run(text, p.inputs, driver)[1].manifest.kernels]
    assert sum(kind.endswith("a8") for kind in kinds) == 2


def test_a_sum_past_32_bits_saturates(driver):
    p, codes = Program("stablehlo"), np.full((1, 5), 32767, np.int16)
    a, b = (
        p.given(codes, str(Q(1.0, 0, "i16"))),
        p.given(np.stack([codes[0], -codes[0] // 9], 1), str(Q(1.0, 0, "i16"))),
    )
    text = p.text([dot(p, a, b, (1, 2), str(Q(1.0, 7, "i32")))])
    for results in on_both(text, p.inputs, driver):
        assert_agree(results, [np.minimum(codes.astype(int) @ p.inputs[1] + 7, 2**31 - 1)])
