"""Programs of TOSA ops. `tosa_expected.npz` holds what TOSA's own reference model gives for them.

After a change, install `tosa-tools` in an environment of its own, and give the folder of its programs to:

    PYTHONPATH=test python -m dialects.tosa_cases FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from dialects.program import array, parse, written

EXPECTED = Path(__file__).with_name("tosa_expected.npz")
S = (3, 20)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def zero(p, value, element="i8"):
    return p.constant([value], element)


def rescale(
    p, x, element, shifts, zeros=(0, 0), mode="DOUBLE", scale32=True, unsigned=(False, False), power=False
):
    """With `power` the multiplier is a power of two, so that there are ties."""
    bits = 31 if scale32 else 15
    multipliers = p.random.integers(1 << bits - 1, (1 << bits - 1) + 1 if power else 1 << bits, len(shifts))
    flags = {"scale32": scale32, "per_channel": len(shifts) > 1}
    flags |= {"input_unsigned": unsigned[0], "output_unsigned": unsigned[1]}
    attributes = ", ".join(f"{name} = {str(flag).lower()}" for name, flag in flags.items())
    operands = [p.constant(multipliers, f"i{bits + 1}"), p.constant(shifts, "i8")]
    operands += [zero(p, zeros[0], x.element), zero(p, zeros[1], element)]
    attributes += f", rounding_mode = #tosa.rounding_mode<{mode}_ROUND>"
    return p.op("rescale", x, *operands, element=element, attributes=attributes)


def convolve(p, name, x, weights, shape, pad, stride, dilation=None, zeros=(-7, 0)):
    wide = "i32" if x.element == "i8" else "f32"
    zeros = [zero(p, point if wide == "i32" else 0, x.element) for point in zeros]
    attributes = (
        f"{'pad' if dilation else 'out_pad'} = {array(*pad)}, stride = {array(*stride)}, acc_type = {wide}"
    )
    attributes += f", dilation = {array(*dilation)}" if dilation else ""
    bias = p.weights(shape[-1:], wide, -2000, 2000) if wide == "i32" else p.weights(shape[-1:], wide)
    operands = (x, p.weights(weights, x.element), bias, *zeros)
    return p.op(name, *operands, shape=shape, element=wide, attributes=attributes)


def pool(p, name, x, shape, kernel, stride, pad, zeros=()):
    attributes = f"kernel = {array(*kernel)}, stride = {array(*stride)}, pad = {array(*pad)}"
    attributes += f", acc_type = {'i32' if x.element == 'i8' else 'f32'}" if zeros else ""
    return p.op(name, x, *(zero(p, point, x.element) for point in zeros), shape=shape, attributes=attributes)


def clamp(p, x, low, high):
    return p.op("clamp", x, attributes=f"min_val = {low} : {x.element}, max_val = {high} : {x.element}")


def reshape(p, x, *shape):
    return p.op("reshape", x, p.sizes(*shape), shape=shape)


@case
def network(p):
    """An inverted residual block and a classifier, as TensorFlow Lite's converter spells them."""

    def shifts(count, least):
        return p.random.integers(least, least + 2, count)

    same, one = (1, 1, 1, 1), (1, 1)
    x = convolve(p, "conv2d", p.input((1, 17, 17, 3), "i8"), (16, 3, 3, 3), (1, 9, 9, 16), same, (2, 2), one)
    skip = clamp(p, rescale(p, x, "i8", shifts(16, 39), (0, -100)), -100, 127)
    x = convolve(p, "depthwise_conv2d", skip, (3, 3, 16, 2), (1, 9, 9, 32), same, one, one, (-100, 0))
    x = p.op(
        "table",
        rescale(p, x, "i8", shifts(32, 38), (0, 5)),
        p.constant(np.tanh(np.arange(-128, 128) / 60) * 127, "i8"),
    )
    x = convolve(p, "conv2d", x, (16, 1, 1, 32), (1, 9, 9, 16), (0, 0, 0, 0), one, one, (5, 0))
    x = rescale(p, x, "i8", shifts(16, 40), (0, 3))
    x = p.op("add", rescale(p, x, "i32", [11], (3, 0)), rescale(p, skip, "i32", [12], (-100, 0)))
    features = pool(
        p, "max_pool2d", rescale(p, x, "i8", [50], (0, -20)), (1, 4, 4, 16), (3, 3), (2, 2), (0, 0, 0, 0)
    )
    x = reshape(
        p, pool(p, "avg_pool2d", features, (1, 2, 2, 16), (2, 2), (2, 2), (0, 0, 0, 0), (-20, -20)), 1, 1, 64
    )
    x = p.op(
        "matmul", x, p.weights((1, 64, 10), "i8"), zero(p, -20), zero(p, 0), shape=(1, 1, 10), element="i32"
    )
    return [features, rescale(p, x, "i8", [40], (0, 1))]


@case
def rescales(p):
    wide, narrow, short = (
        p.input((40, 6), "i32", -5000, 5000),
        p.input((40, 6), "i8"),
        p.input((40, 6), "i16"),
    )
    return [
        *(
            rescale(p, wide, "i8", [shift], (0, -3), mode, power=True)
            for shift in (31, 33, 36)
            for mode in ("SINGLE", "DOUBLE")
        ),
        rescale(p, wide, "i16", [20, 31, 32, 33, 40, 62]),
        rescale(p, p.input(S, "i32"), "i32", [33]),
        rescale(p, wide, "i8", [20], (0, 9), "SINGLE", scale32=False),
        rescale(p, narrow, "i8", [31], (-128, -128), "SINGLE", unsigned=(True, False)),
        rescale(p, narrow, "i8", [30], (11, -56), "SINGLE", unsigned=(False, True)),
        rescale(p, short, "i16", [31], (-32768, 0), "SINGLE", unsigned=(True, False)),
        rescale(p, short, "i16", [30], (0, -32768), "SINGLE", unsigned=(False, True)),
    ]


@case
def integer_arithmetic(p):
    a, b = p.input(S, "i32", -40000, 40000), p.input((1, 20), "i32", -40000, 40000)
    x, y, count = p.input(S, "i8"), p.input(S, "i8"), p.input(S, "i8", 0, 7)
    return [
        *(p.op(name, a, b) for name in ("add", "sub", "maximum", "minimum", "intdiv")),
        *(p.op(name, a, b, element="i1") for name in ("equal", "greater", "greater_equal")),
        *(p.op(name, a) for name in ("abs", "clz", "identity")),
        *(p.op(f"bitwise_{name}", x, y) for name in ("and", "or", "xor")),
        *(p.op(f"logical_{side}_shift", x, count) for side in ("left", "right")),
        *(
            p.op("arithmetic_right_shift", x, count, attributes=f"round = {flag}")
            for flag in ("true", "false")
        ),
        *(p.op("mul", a, b, zero(p, shift)) for shift in (0, 1, 9)),
        p.op("mul", x, y, zero(p, 0), element="i32"),
        p.op("bitwise_not", x),
        p.op("negate", x, zero(p, -9), zero(p, 30)),
        p.op("table", x, p.weights([256], "i8")),
        p.op("table", p.input(S, "i16"), p.weights([513], "i16", -9000, 9000), element="i32"),
    ]


@case
def float_arithmetic(p):
    a, b, positive = p.input(S, "f32"), p.input((3, 1), "f32"), p.input(S, "f32", 0.1, 9)
    yes, no = p.input(S, "i1"), p.input(S, "i1")
    return [
        *(p.op(name, a) for name in ("abs", "ceil", "floor", "exp", "erf", "sigmoid", "tanh", "sin", "cos")),
        *(p.op(name, positive) for name in ("log", "rsqrt", "reciprocal")),
        *(p.op(name, positive, b) for name in ("add", "sub", "maximum", "minimum", "pow")),
        *(p.op(f"logical_{name}", yes, no) for name in ("and", "or", "xor")),
        p.op("logical_not", yes),
        p.op("mul", a, b, zero(p, 0)),
        p.op("negate", a, zero(p, 0, "f32"), zero(p, 0, "f32")),
        p.op("select", yes, a, b, element="f32"),
        p.op("greater", a, b, element="i1"),
        clamp(p, a, -1.5, 2.0),
    ]


@case
def casts(p):
    x = p.given(np.float32([-3e9, -300, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 126.5, 127.5, 40000, 3e9]), "f32")
    wide, narrow = p.input(S, "i32"), p.input(S, "i8")
    pairs = [(x, "i8"), (x, "i16"), (x, "i32"), (p.input(S, "f32"), "f16"), (wide, "i8"), (wide, "f32")]
    pairs += [(narrow, "i1"), (narrow, "i32"), (narrow, "f32"), (p.input(S, "i1"), "i8")]
    return [p.op("cast", source, element=element) for source, element in pairs]


@case
def reductions(p):
    def along(name, x, **options):
        return p.op(name, x, **{"shape": (3, 1)} | options, attributes="axis = 1 : i32")

    x, codes, flags = p.input(S, "f32"), p.input(S, "i8", -3, 3), p.input((3, 2), "i1")
    return [
        *(along(f"reduce_{name}", operand) for name in ("max", "min") for operand in (x, codes)),
        *(along("argmax", operand, shape=[3], element="i32") for operand in (x, codes)),
        *(along("reduce_sum", operand) for operand in (x, p.input(S, "i32", -9999, 9999))),
        *(along(f"reduce_{name}", flags) for name in ("all", "any")),
        along("reduce_product", x),
    ]


@case
def moves(p):
    x = p.input((2, 5, 3), "i8")
    return [
        reshape(p, x, 3, 10),
        p.op("concat", x, p.input((2, 1, 3), "i8"), shape=(2, 6, 3), attributes="axis = 1 : i32"),
        p.op("pad", x, p.sizes(0, 1, 2, 0, 1, 1), zero(p, -5), shape=(3, 7, 5)),
        p.op("reverse", x, attributes="axis = 1 : i32"),
        p.op("slice", x, p.sizes(1, 2, 0), p.sizes(1, 3, 2), shape=(1, 3, 2)),
        p.op("tile", x, p.sizes(2, 1, 3), shape=(4, 5, 9)),
        p.op("transpose", x, shape=(3, 2, 5), attributes="perms = array<i32: 2, 0, 1>"),
        p.op("gather", x, p.input((2, 4), "i32", 0, 4), shape=(2, 4, 3)),
    ]


@case
def scatters(p):
    rows = p.given(np.int32([[4, 0, 2], [1, 4, 3]]), "i32")
    return [p.op("scatter", p.input((2, 5, 3), x), rows, p.input((2, 3, 3), x)) for x in ("i8", "f32")]


def products(p, element):
    x, pad, zeros = p.input((2, 7, 6, 4), element), (1, 2, 0, 1), (-7, 11)
    points = [zero(p, point if element == "i8" else 0, element) for point in zeros]
    factors = p.input((2, 5, 9), element), p.input((2, 9, 3), element)
    volume = p.input((1, 3, 4, 4, 2), element)
    return [
        convolve(p, "conv2d", x, (5, 2, 3, 4), (2, 5, 3, 5), pad, (2, 1), (1, 2), zeros),
        convolve(p, "depthwise_conv2d", x, (2, 3, 4, 2), (2, 5, 3, 8), pad, (2, 1), (1, 2), zeros),
        convolve(p, "depthwise_conv2d", x, (1, 1, 4, 2), (2, 10, 7, 8), pad, (1, 1), (1, 1), zeros),
        convolve(
            p,
            "conv3d",
            volume,
            (3, 2, 2, 2, 2),
            (1, 3, 2, 4, 3),
            (1, 0, 0, 0, 0, 1),
            (1, 2, 1),
            (1, 1, 1),
            zeros,
        ),
        convolve(p, "transpose_conv2d", x, (3, 3, 2, 4), (2, 9, 7, 3), (0, 0, 0, 0), (1, 1), None, zeros),
        convolve(p, "transpose_conv2d", x, (3, 3, 2, 4), (2, 15, 18, 3), (-1, 1, 0, 1), (2, 3), None, zeros),
        p.op("matmul", *factors, *points, shape=(2, 5, 3), element="i32" if element == "i8" else element),
    ]


def windows(p, element):
    x, is_integer = p.input((1, 7, 6, 3), element), element == "i8"

    def resize(mode, shape, scale, offset, border):
        result = "i32" if is_integer and mode == "BILINEAR" else element
        operands = (x, p.sizes(*scale), p.sizes(*offset), p.sizes(*border))
        return p.op(
            "resize", *operands, shape=shape, element=result, attributes=f"mode = #tosa.resize_mode<{mode}>"
        )

    geometry = (1, 4, 6, 3), (3, 2), (2, 1), (1, 1, 0, 1)
    return [
        pool(p, "max_pool2d", x, *geometry),
        pool(p, "avg_pool2d", x, *geometry, (-9, 20) if is_integer else (0, 0)),
        *(
            resize(mode, (1, 14, 12, 3), (4, 2, 4, 2), (-1, -1), (1, 1))
            for mode in ("NEAREST_NEIGHBOR", "BILINEAR")
        ),
        *(
            resize(mode, (1, 10, 3, 3), (3, 2, 2, 5), (0, 0), (0, 0))
            for mode in ("NEAREST_NEIGHBOR", "BILINEAR")
        ),
    ]


for _function in (products, windows):
    for _element in ("i8", "f32"):
        CASES[f"{_function.__name__}_{_element}"] = lambda p, f=_function, e=_element: f(p, e)


def on_the_reference_model(tools, text, inputs):
    with tempfile.TemporaryDirectory() as folder:

        def tool(name, *arguments):
            subprocess.run([tools / name, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)

        module = parse(text)
        count = len(module.body.operations[0].attributes["function_type"].value.results)
        Path(folder, "in.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
        tool("tosa-translate", "--serialize", "in.mlir", "-o", "in.tosa")
        sources, results = (
            [f"TosaInput_{n}" for n in range(len(inputs))],
            [f"TosaOutput_{n}" for n in range(count)],
        )
        for name, values in zip(sources, inputs, strict=True):
            np.save(Path(folder, name), values)
        flags = {"ifm_name": sources, "ofm_name": results}
        flags |= {key.replace("name", "file"): [f"{x}.npy" for x in names] for key, names in flags.items()}
        lists = (f"--{key}={','.join(names)}" for key, names in flags.items())
        tool("tosa_reference_model", "--tosa_file=in.tosa", "--flatbuffer_dir=.", "--output_dir=.", *lists)
        return [np.load(Path(folder, f"{name}.npy")) for name in results]


if __name__ == "__main__":
    found = {
        name: on_the_reference_model(Path(sys.argv[1]), *written("tosa", build))
        for name, build in CASES.items()
    }
    np.savez_compressed(
        EXPECTED, **{f"{name}.{n}": x for name, results in found.items() for n, x in enumerate(results)}
    )
