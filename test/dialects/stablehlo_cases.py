"""Programs of StableHLO ops on plain types, which StableHLO's own interpreter can run."""

import numpy as np

from dialects.program import Value, array

S = (3, 20)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def combining(name, element):
    t = f"tensor<{element}>"
    op = f'"stablehlo.{name}"(%a, %b) : ({t}, {t}) -> {t}'
    return f"({{ ^bb0(%a: {t}, %b: {t}): %c = {op} stablehlo.return %c : {t} }})"


def compare(p, direction, a, b):
    attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
    return p.op("compare", a, b, element="i1", attributes=attributes)


def broadcast(p, x, shape, *dims, element=None):
    return p.op(
        "broadcast_in_dim",
        x,
        shape=shape,
        element=element,
        attributes=f"broadcast_dimensions = {array(*dims)}",
    )


def dot(
    p, a, b, shape, element=None, numbers="lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]"
):
    return p.op(
        "dot_general",
        a,
        b,
        shape=shape,
        element=element,
        attributes=f"dot_dimension_numbers = #stablehlo.dot<{numbers}>",
    )


def convolve(
    p,
    x,
    w,
    shape,
    element=None,
    layout="[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]",
    pad=((1, 1), (1, 1)),
    groups=1,
    **windows,
):
    attributes = [f"{name} = {array(*values)}" for name, values in windows.items()]
    attributes += [
        f"dimension_numbers = #stablehlo.conv<{layout}>",
        f"feature_group_count = {groups}",
        "batch_group_count = 1",
    ]
    attributes += [f"padding = dense<{np.array(pad).tolist()}> : tensor<{len(pad)}x2xi64>"]
    return p.op("convolution", x, w, shape=shape, element=element, attributes=", ".join(attributes))


def pool(p, name, x, initial, shape, pad=0):
    attributes = f"window_dimensions = {array(1, 2, 2, 1)}, window_strides = {array(1, 2, 2, 1)}, "
    attributes += f"padding = dense<[[0, 0], [{pad}, 0], [0, {pad}], [0, 0]]> : tensor<4x2xi64>"
    return p.op(
        "reduce_window", x, initial, shape=shape, attributes=attributes, region=combining(name, x.element)
    )


@case
def float_arithmetic(p):
    a, b, positive = p.input(S, "f32"), p.input(S, "f32"), p.input(S, "f32", 0.1, 9)
    unary = "abs cbrt ceil cosine exponential exponential_minus_one floor logistic negate round_nearest_afz "
    unary += "round_nearest_even sign sine tan tanh optimization_barrier"
    binary = "add atan2 divide maximum minimum multiply remainder subtract"
    return [
        *(p.op(name, a) for name in unary.split()),
        *(p.op(name, positive) for name in ("log", "log_plus_one", "rsqrt", "sqrt")),
        *(p.op(name, a, positive) for name in binary.split()),
        *(compare(p, direction, a, b) for direction in ("EQ", "NE", "LT", "LE", "GT", "GE")),
        p.op("power", positive, b),
        p.op("is_finite", p.given(np.float32([1, np.inf, -np.inf, np.nan]), "f32"), element="i1"),
        p.op("select", p.input(S, "i1"), a, b, element="f32"),
        p.op("clamp", p.constant(-1, "f32"), a, p.constant(2, "f32"), shape=S),
    ]


def integer_arithmetic(p, element):
    a, b, count = p.input(S, element), p.input(S, element, 1), p.input(S, element, 0, 40)
    binary = "add and divide maximum minimum multiply or remainder subtract xor"
    return [
        *(p.op(name, a, b) for name in binary.split()),
        *(p.op(f"shift_{name}", a, count) for name in ("left", "right_arithmetic", "right_logical")),
        *(p.op(name, a) for name in ("not", *(("abs", "negate", "sign") if element[0] == "i" else ()))),
        *(p.op("convert", a, element=target) for target in ("i1", "i16", "ui32", "f32")),
        p.op("convert", p.input(S, "f32", 0, 100), element=element),
        p.op("clamp", count, a, p.constant(100, element)),
        compare(p, "LT", a, b),
        *(p.op(name, a) for name in ("popcnt", "count_leading_zeros")),
        p.op("power", a, p.input(S, element, 0, 9)),
    ]


@case
def bits_of_floats(p):
    a = p.given(np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-3, 7e4, 1.25, 1.75, -2.5]), "f32")
    return [
        p.op("map", a, a, attributes=f"dimensions = {array(0)}", region=combining("multiply", "f32")),
        p.op("reduce_precision", a, attributes="exponent_bits = 4 : i32, mantissa_bits = 1 : i32"),
        p.op("bitcast_convert", p.input(S, "f32"), shape=(*S, 4), element="ui8"),
        p.op("bitcast_convert", p.input((*S, 2), "i16"), shape=S, element="ui32"),
    ]


@case
def sizes_as_operands(p):
    x, image = p.input((4, 5), "f32"), p.input((1, 5, 2), "f32")

    def sizes(*numbers):
        return p.constant(numbers, "i32")

    rows = "#stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0, 1], "
    rows = f"dimension_numbers = {rows}index_vector_dim = 1>"
    layout = "dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, "
    layout += "feature_group_count = 1, batch_group_count = 1, window_reversal = array<i1: true>"
    amounts = sizes(1, -1), sizes(0, 2), sizes(1, 0)
    return [
        p.op("dynamic_iota", sizes(3, 70), shape=(3, 70), attributes="iota_dimension = 1"),
        p.op("dynamic_pad", x, p.input((), "f32"), *amounts, shape=(8, 6)),
        p.op("dynamic_gather", x, p.input((6, 2), "i32", -1, 6), sizes(1, 3), shape=(6, 3), attributes=rows),
        p.op(
            "dynamic_conv",
            image,
            p.input((2, 2, 3), "f32"),
            sizes([1, 2]),
            shape=(1, 7, 3),
            attributes=layout,
        ),
        p.op("real_dynamic_slice", x, sizes(1, 0), sizes(3, 5), sizes(1, 2), shape=(2, 3)),
        p.op("broadcast", x, shape=(2, 4, 5), attributes=f"broadcast_sizes = {array(2)}"),
    ]


@case
def chlo_functions(p):
    x, unit, large = p.input(S, "f32"), p.input(S, "f32", -0.9, 0.4), p.input(S, "f32", 1.1, 9)
    z = p.op("chlo.conj", p.op("chlo.broadcast_complex", x, p.input([20], "f32"), element="complex<f32>"))
    return [
        *(
            p.op(f"chlo.{name}", x)
            for name in ("asinh", "atan", "cosh", "erf", "erfc", "sinh", "square", "tan")
        ),
        *(p.op(f"chlo.{name}", unit) for name in ("acos", "asin", "atanh", "erf_inv")),
        *(p.op(f"chlo.{name}", large) for name in ("acosh", "bessel_i1e", "digamma", "lgamma")),
        p.op("chlo.next_after", x, unit),
        p.op("chlo.is_inf", x, element="i1"),
        p.op("imag", z, element="f32"),
        *p.several("chlo.top_k", [x], [Value("", (3, 4), "f32"), Value("", (3, 4), "i32")], "k = 4"),
    ]


@case
def chlo_broadcasts(p):
    x, i, last = p.input(S, "f32", 0.1, 4), p.input(S, "i32"), f"broadcast_dimensions = {array(1)}"
    row, counts = p.input([20], "f32", 0.5, 2), p.input([20], "i32", 1, 20)
    floats = "add atan2 divide maximum minimum multiply power remainder subtract"
    integers = "and or xor shift_left shift_right_arithmetic shift_right_logical"
    less = "comparison_direction = #chlo<comparison_direction LT>"
    flags = p.op("chlo.broadcast_compare", x, row, element="i1", attributes=f"{last}, {less}")
    return [
        *(p.op(f"chlo.broadcast_{name}", x, row, attributes=last) for name in floats.split()),
        *(p.op(f"chlo.broadcast_{name}", i, counts) for name in integers.split()),
        p.op("chlo.broadcast_select", flags, i, counts, element="i32"),
    ]


@case
def moves(p):
    x, at = p.input((2, 5, 3), "ui8"), [p.given(np.array(start, np.int32), "i32") for start in (-1, 9, 1)]
    bounds = f"start_indices = {array(1, 0, 1)}, limit_indices = {array(2, 5, 3)}, strides = {array(1, 2, 1)}"
    amounts = f"edge_padding_low = {array(1, -1, 0)}, edge_padding_high = {array(0, 2, -1)}"
    rows = "offset_dims = [0, 2], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1"
    rows = f"dimension_numbers = #stablehlo.gather<{rows}>, slice_sizes = {array(2, 1, 3)}"
    return [
        p.op("reshape", x, shape=(3, 10)),
        p.op("transpose", x, shape=(3, 2, 5), attributes=f"permutation = {array(2, 0, 1)}"),
        broadcast(p, x, (5, 4, 2, 3), 2, 0, 3),
        p.op("concatenate", x, p.input((2, 1, 3), "ui8"), shape=(2, 6, 3), attributes="dimension = 1"),
        p.op("slice", x, shape=(1, 3, 2), attributes=bounds),
        p.op(
            "pad",
            x,
            p.constant(200, "ui8"),
            shape=(3, 10, 2),
            attributes=f"{amounts}, interior_padding = {array(0, 1, 0)}",
        ),
        p.op("reverse", x, attributes=f"dimensions = {array(0, 2)}"),
        p.op("dynamic_slice", x, *at, shape=(1, 2, 2), attributes=f"slice_sizes = {array(1, 2, 2)}"),
        p.op("dynamic_update_slice", x, p.input((1, 2, 2), "ui8"), *at),
        p.op("gather", x, p.input((6, 1), "i32", -2, 7), shape=(2, 6, 3), attributes=rows),
        p.op("iota", shape=(2, 3), element="f32", attributes="iota_dimension = 1"),
        p.op("bitcast_convert", p.input(S, "f32"), element="i32"),
        p.op("get_dimension_size", x, shape=(), element="i32", attributes="dimension = 1"),
        p.op("dynamic_reshape", x, p.constant([6, 5], "i32"), shape=(6, 5)),
        p.op(
            "dynamic_broadcast_in_dim",
            x,
            p.constant([2, 2, 5, 3], "i32"),
            shape=(2, 2, 5, 3),
            attributes=f"broadcast_dimensions = {array(1, 2, 3)}",
        ),
    ]


def reductions(p, element):
    x, start = p.input((2, 5, 7, 3), element), p.constant(1, element)
    return [
        *(
            p.op(
                "reduce",
                x,
                start,
                shape=(2, 3),
                attributes=f"dimensions = {array(1, 2)}",
                region=combining(name, element),
            )
            for name in ("add", "maximum", "minimum")
        ),
        *(
            pool(p, name, x, start, (2, 2 + pad, 3 + pad, 3), pad)
            for name in ("add", "maximum", "minimum")
            for pad in (0, 1)
        ),
    ]


def products(p, element):
    wide = "f32" if element == "f32" else "i32"
    x, a = p.input((2, 7, 6, 4), element), p.input((5, 9), element)

    def weights(*shape):
        return p.weights(shape, element)

    batched = "lhs_batching_dimensions = [0], rhs_batching_dimensions = [1], "
    batched += "lhs_contracting_dimensions = [3, 1], rhs_contracting_dimensions = [0, 2]"
    return [
        dot(p, a, weights(9, 3), (5, 3), wide),
        dot(p, x, weights(4, 2, 7, 3), (2, 6, 3), wide, batched),
        p.op("dot", a, weights(9), shape=[5], element=wide),
        convolve(p, x, weights(3, 3, 4, 5), (2, 4, 4, 5), wide, window_strides=(2, 1), rhs_dilation=(1, 2)),
        convolve(p, x, weights(3, 3, 1, 8), (2, 7, 6, 8), wide, groups=4),
        convolve(p, x, weights(3, 3, 1, 4), (2, 7, 6, 4), wide, groups=4),
        convolve(p, x, weights(3, 3, 2, 6), (2, 7, 6, 6), wide, groups=2),
        convolve(p, x, weights(2, 2, 4, 3), (2, 12, 11, 3), wide, pad=((1, -1), (0, 1)), lhs_dilation=(2, 2)),
        convolve(p, x, weights(5, 7, 3, 3), (2, 5, 6, 4), wide, "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]"),
        convolve(
            p,
            p.input((1, 4, 9), element),
            weights(3, 4, 2),
            (1, 3, 9),
            wide,
            "[b, f, 0]x[o, i, 0]->[b, f, 0]",
            [(0, 1)],
        ),
    ]


for _function, _elements in {
    integer_arithmetic: "i8 ui8 i32",
    reductions: "i8 ui8 f32",
    products: "i8 ui8 f32",
}.items():
    for _element in _elements.split():
        CASES[f"{_function.__name__}_{_element}"] = lambda p, f=_function, e=_element: f(p, e)
