"""More of `stablehlo_cases`: the ops that take a function, and complex numbers."""

from dialects.program import Program, Value, array
from dialects.stablehlo_cases import S, broadcast, case, combining, compare, dot

COMPLEX = "complex<f32>"


def region(elements, function):
    """`function` takes a program, and a value of rank 0 for each element type."""
    inner = Program("stablehlo")
    results = function(inner, *(inner.input((), element) for element in elements))
    signature, *lines, end, _ = inner.text(results).replace("%", "%in").splitlines()
    arguments = signature[signature.index("(") : signature.index(" ->")]
    return f"({{ ^bb0{arguments}: {' '.join(lines)} stablehlo.{end} }})"


def scatter(p, xs, indices, updates, numbers, body):
    attributes = f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"
    return p.several("scatter", [*xs, indices, *updates], xs, attributes, body)


@case
def scatters(p):
    """Indices repeat, and windows lie partly or wholly outside."""
    x, at = p.input((4, 5, 3), "i32"), p.input((2, 6), "i32", -2, 5)
    windows = "update_window_dims = [0, 2], inserted_window_dims = [2], scatter_dims_to_operand_dims = [1, 0]"
    rows = "update_window_dims = [2], inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], "
    rows += "input_batching_dims = [0], scatter_indices_batching_dims = [1], index_vector_dim = 2"
    replaces = region(["i32"] * 2, lambda _, old, new: [new])
    in_order = region(["i32"] * 2, lambda q, old, new: [q.op("subtract", q.op("add", old, old), new)])
    window, batch = p.input((2, 6, 3), "i32"), p.input((7, 4, 3), "i32")
    bodies = replaces, in_order, combining("add", "i32")
    one = p.given(p.draw((2, 1), "i32", 3, 3), "i32"), [p.input((2, 1, 3), "i32")]
    return [
        *scatter(p, [x], at, [window], windows, bodies[2]),
        *scatter(p, [x], at, [p.input((6, 2, 3), "i32")], windows.replace("[0, 2]", "[1, 2]"), replaces),
        *(y for body in bodies for y in scatter(p, [x], p.input((7, 4), "ui8", 0, 6), [batch], rows, body)),
        *(y for body in bodies[:2] for y in scatter(p, [x], *one, windows, body)),
    ]


@case
def scatters_of_two_operands(p):
    """The largest update wins, and brings its tag."""

    def largest(q, value, tag, new_value, new_tag):
        wins = compare(q, "GT", new_value, value)
        return [
            q.op("select", wins, *pair, element=pair[0].element)
            for pair in ((new_value, value), (new_tag, tag))
        ]

    numbers = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
    xs, body = [p.input([6], "f32"), p.input([6], "i32")], region(["f32", "i32"] * 2, largest)
    updates = ([p.input([count], "f32"), p.input([count], "i32")] for count in (9, 70))
    return [
        y for new in updates for y in scatter(p, xs, p.input(new[0].shape, "i32", -1, 7), new, numbers, body)
    ]


@case
def sorts(p):
    def two_keys(q, a, b, c, d, *_):
        tie = q.op("and", compare(q, "EQ", a, b), compare(q, "GT", c, d))
        return [q.op("or", compare(q, "LT", a, b), tie)]

    def by_size(q, a, b, *_):
        return [compare(q, "GT", q.op("abs", a), q.op("abs", b))]

    xs = [p.input((6, 7), "i32", -2, 2), p.input((6, 7), "ui8", 126, 129), p.input((6, 7), "f32")]
    elements = [x.element for x in xs for _ in "ab"]
    return [
        *p.several("sort", xs, xs, "dimension = -1, is_stable = true", region(elements, two_keys)),
        *p.several("sort", xs, xs, "dimension = 0, is_stable = true", region(elements, by_size)),
    ]


@case
def picks_from_windows(p):
    x, start = p.input((7, 6), "i32", 0, 5), p.input((), "i32", 0, 0)
    windows = f"window_dimensions = {array(3, 2)}, window_strides = {array(2, 1)}, "
    windows += "padding = dense<[[1, 1], [0, 1]]> : tensor<2x2xi64>"
    picks = (
        region(["i32"] * 2, lambda q, a, b, r=relation: [compare(q, r, a, b)]) for relation in ("GE", "LT")
    )
    regions = (f"{pick[:-1]}, {combining('add', 'i32')[1:]}" for pick in picks)
    return [
        p.op("select_and_scatter", x, p.input((4, 6), "i32"), start, attributes=windows, region=both)
        for both in regions
    ]


def complex_input(p, shape):
    return p.op("complex", p.input(shape, "f32", -2, 2), p.input(shape, "f32", -2, 2), element=COMPLEX)


def parts(p, *numbers):
    return [p.op(name, z, element="f32") for z in numbers for name in ("real", "imag")]


@case
def complex_numbers(p):
    z, w = complex_input(p, S), complex_input(p, S)
    unary = "cosine exponential exponential_minus_one log log_plus_one logistic negate"
    unary += " rsqrt sign sine sqrt tan tanh"
    value = f"value = dense<[(1.0, -2.0), (0.5, 3.0), (0.0, 1.0)]> : tensor<3x{COMPLEX}>"
    known = p.op("constant", shape=[3], element=COMPLEX, attributes=value)
    one = p.op(
        "constant", shape=(), element=COMPLEX, attributes=f"value = dense<(1.0, 0.0)> : tensor<{COMPLEX}>"
    )
    product = {"attributes": f"dimensions = {array(0)}", "region": combining("multiply", COMPLEX)}
    numbers = [
        *(p.op(name, z) for name in unary.split()),
        *(
            p.op(name, z, w)
            for name in ("add", "divide", "maximum", "minimum", "multiply", "power", "subtract")
        ),
        p.op("select", compare(p, "NE", z, w), broadcast(p, known, S, 0), z, element=COMPLEX),
        p.op("convert", p.input(S, "i8"), element=COMPLEX),
        p.op("reduce", z, one, shape=[20], **product),
        dot(p, z, p.op("transpose", w, shape=S[::-1], attributes=f"permutation = {array(1, 0)}"), (3, 3)),
    ]
    return [*parts(p, *numbers), p.op("abs", z, element="f32"), p.op("convert", z, element="f32")]


@case
def a_complex_loop_and_a_tuple(p):
    z, zero, one, three = complex_input(p, [4]), *(p.constant(n, "i32") for n in (0, 1, 3))
    pair = f"tuple<tensor<i32>, {z.type}>"
    p.lines.append(
        f"""%end:2 = stablehlo.while(%n = {zero.name}, %w = {z.name}) : tensor<i32>, {z.type} cond {{
          %going = stablehlo.compare LT, %n, {three.name} : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %going : tensor<i1>
        }} do {{
          %m = stablehlo.add %n, {one.name} : tensor<i32>
          %product = stablehlo.multiply %w, {z.name} : {z.type}
          stablehlo.return %m, %product : tensor<i32>, {z.type}
        }}
        %both = stablehlo.tuple %end#0, %end#1 : {pair}
        %power = stablehlo.get_tuple_element %both[1] : ({pair}) -> {z.type}"""
    )
    return [Value("%end#0", (), "i32"), *parts(p, Value("%power", z.shape, COMPLEX))]
