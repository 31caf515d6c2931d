import re
import struct

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from litert_import import layers
from litert_import.graphs import (
    Graph,
    Quant,
    assert_same,
    check,
    codes,
    floats,
    ints,
    loaded,
    lowered,
    options,
    oracle,
    sparse,
)
from litert_import.layers import BATCHED, DENSE, DEPTHWISE, SCHEMES, TRANSPOSED, VALID, activations
from pipeline import CompileError, ModelError
from support.marks import repeats

DEVICES = ["reference", "vulkan"]


def every_layer(g, name):
    scheme = SCHEMES[name]
    image, rows = activations(g, scheme, 2, 7, 6, 8), activations(g, scheme, 2, 3, 5, 24)
    yield layers.fully_connected(
        g, scheme, rows, (9, 24), activation=Activation.RELU_N1_TO_1, keepNumDims=True
    )
    yield layers.fully_connected(g, scheme, rows, (4, 40), has_bias=False)
    if name in DENSE:
        yield layers.conv_2d(g, scheme, image, (6, 3, 2, 8), (2, 1), activation=Activation.RELU6)
        yield layers.conv_2d(g, scheme, image, (5, 2, 3, 8), dilations=(2, 1), padding=VALID)
    if name in DENSE and name != "hybrid_per_tensor":
        yield layers.conv_2d(g, scheme, image, (6, 3, 3, 4), (2, 2))
    if name in DEPTHWISE:
        yield layers.depthwise_conv_2d(g, scheme, image, (3, 3, 8), (2, 2), activation=Activation.RELU)
        yield layers.depthwise_conv_2d(g, scheme, image, (2, 3, 16), dilations=(3, 2))
    if name in TRANSPOSED:
        yield layers.transpose_conv(g, scheme, image, (3, 4, 2, 8), (2, 14, 12, 3), (2, 2))
        yield layers.transpose_conv(
            g, scheme, image, (4, 3, 3, 8), (2, 16, 8, 4), (2, 1), False, padding=VALID
        )
    if name in BATCHED:
        # With a second batch axis, LiteRT's hybrid kernel gives rows the scales of others.
        yield layers.batch_matmul(g, scheme, activations(g, scheme, 3, 5, 24), (7, 24), adjY=True)
    if name in BATCHED and "hybrid" not in name:
        yield layers.batch_matmul(g, scheme, rows, activations(g, scheme, 3, 5, 4), adjX=True)


@pytest.mark.models
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_layer_in_each_scheme(driver, scheme):
    g = Graph()
    check(g.check(*every_layer(g, scheme)), g.feeds, device="reference")


@pytest.mark.models
def test_convolutions_in_three_dimensions(driver):
    g = Graph()
    x = g.input(floats(2, 4, 5, 3, 3))
    g.check(
        layers.conv_3d(g, x, (2, 3, 2, 3, 4), (1, 2, 1), dilations=(2, 1, 1), activation=Activation.RELU),
        layers.conv_3d_transpose(g, x, (2, 3, 2, 4, 3), (2, 8, 9, 3, 4), (2, 2, 1), dilations=(1, 1, 2)),
    )


@pytest.mark.parametrize("device", repeats(DEVICES, quick=["vulkan"]))
def test_a_fully_connected_layer_rounds_as_a_product_of_doubles(driver, device):
    """3 times the double nearest to 1/6 is below a half, but rounds to it. A fixed point would not."""
    g, random = Graph(), np.random.default_rng(0)
    x = g.input(np.arange(-3000, 3000, dtype=np.int16).reshape(-1, 1), Quant(0.5))
    scales = np.float32([1, 5, 1 / 8, 7, 3, 3e4, 1e-12, *2 ** random.uniform(-19, 2, 25)])
    centres = np.where(np.arange(32) < 7, 0, random.integers(-(2**14), 2**14, 32) / scales).clip(-2e9, 2e9)
    weights, bias = g.constant(np.ones((32, 1), np.int8), Quant(scales)), g.constant(centres.astype(np.int64))
    g.check(
        *(g.FULLY_CONNECTED(x, weights, bias, options("FullyConnected"), quant=Quant(n)) for n in (3, 49)),
        device=device,
    )


@pytest.mark.parametrize("device", repeats(DEVICES, quick=["reference"]))
@pytest.mark.parametrize("scale", repeats([3e5, 2e2], quick=[3e5]))
def test_sums_of_16_bit_codes_do_not_wrap(driver, scale, device):
    g = Graph()
    x = g.input(np.abs(codes(np.int16, 1, 1, 3, 2048)) | 0x6000, Quant(1))
    array = np.int8([[1], [-1], [0]]) * (np.abs(codes(np.int8, 3, 2048)) & 0x7F | 0x60) + np.int8(
        [[0], [0], [1]]
    )
    weights, filters = (g.constant(form, Quant([1, 0.7, 0.9])) for form in (array, array[:, None, None]))
    bias, result = g.constant(np.int64([1 << 31, -(1 << 30), -(1 << 25)])), Quant(scale)
    g.check(
        g.FULLY_CONNECTED(x, weights, bias, options("FullyConnected"), quant=result),
        g.CONV_2D(x, filters, bias, options("Conv2D", strideW=1, strideH=1), quant=result),
        device=device,
    )


@pytest.mark.models
@pytest.mark.parametrize("scheme", ["hybrid", "hybrid_asymmetric"])
def test_a_hybrid_layer_quantizes_ties_and_odd_ranges_as_litert_does(driver, scheme):
    g = Graph()
    rows = np.float32(codes(np.int8, 40, 19) / 2)
    rows[:10, :2], rows[10:20, :2], rows[20], rows[21] = (127, -127), (154, -101), 0, np.abs(rows[21]) + 1
    rows[22:] = rows[22:].clip(-9, 9) * np.abs(floats(18, 1))
    g.check(layers.fully_connected(g, SCHEMES[scheme], g.input(rows), (4, 19)))


@pytest.mark.parametrize("device", repeats(DEVICES, quick=["reference"]))
def test_a_hybrid_layer_finds_the_same_scale_and_zero_point_for_any_range(driver, device):
    """Half of the ranges put the zero point on a tie or beside one. It decides which end is clamped."""
    g, random, count = Graph(), np.random.default_rng(0), 20_000
    below = random.choice([255, 255, 85, 153, 187, 195, 225, 245, 267, 285, 315, 357, 3, 129], count)
    units = random.integers(1, 1 << 16, count) * 2.0 ** random.integers(-40, 10, count)
    ties = np.stack([-below, 510 - below], 1) // np.gcd(below, 510)[:, None] * units[:, None]
    rows = np.float32([*ties, *floats(count, 2) * 10 ** floats(count, 2)])
    rows[::7, 0] = np.nextafter(rows[::7, 0], 0)
    weights = g.constant(np.eye(2, 8, dtype=np.int8), Quant(1))
    x, table = (
        g.input(np.pad(rows, ((0, 0), (0, 6)))),
        options("FullyConnected", asymmetricQuantizeInputs=True),
    )
    g.check(g.FULLY_CONNECTED(x, weights, None, table), tolerance=0, device=device)


@pytest.mark.parametrize("device", repeats(DEVICES, quick=["reference"]))
def test_blockwise_weights(driver, device):
    """LiteRT has no reference kernel for these."""
    g = Graph()
    weights = g.constant(codes(ml_dtypes.int4, 8, 64), Quant(np.abs(floats(8, 2)), block=32))
    rows = g.EMBEDDING_LOOKUP(g.input(ints(7, 0, 2)), weights, dtype=np.float32)
    model = g.model(rows, g.FULLY_CONNECTED(rows, weights, floats(8), options("FullyConnected")))
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    expected = oracle(Interpreter(model_content=model, experimental_op_resolver_type=resolver), g.feeds)
    assert_same(loaded(model, device)(*g.feeds.values()), expected)
    assert kinds_of(model)[-1] == "linear_w4a8"


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_multiplier_is_right_to_its_last_bit(dtype):
    """The bias puts each channel's sums around a tie, at up to 3e8. A scale's product in f32 misses those."""
    g, zero, scales = Graph(), 128 * (dtype == np.uint8), np.float32([0.7123, 0.9371, 2.1e6])
    x = g.input(np.arange(zero - 128, zero + 128).astype(dtype).reshape(1, 1, -1, 1), Quant(scales[0], zero))
    bias = g.constant(np.int32(np.arange(-99.5, 100) * scales[2] / scales[0] / scales[1]))
    matrix, filters = (
        g.constant(np.full(shape, zero + 1, dtype), Quant(scales[1], zero))
        for shape in ((200, 1), (200, 1, 1, 1))
    )
    g.check(
        g.FULLY_CONNECTED(x, matrix, bias, options("FullyConnected"), quant=Quant(scales[2], zero)),
        g.CONV_2D(x, filters, bias, options("Conv2D", strideW=1, strideH=1), quant=Quant(scales[2], zero)),
        device="reference",
    )


def test_sparse_int8_weights_take_a_kernel_that_rounds_twice():
    g, dense = Graph(), codes(np.int8, 8, 64) * (floats(8, 4) > 0).repeat(16, 1)
    x, table = g.input(codes(np.int8, 50, 64) // 16, Quant(0.5, 3)), options("FullyConnected")
    forms = [sparse(g, dense, (0, 1, 2), {1: 16}, Quant(scale)) for scale in (0.1, np.linspace(0.1, 0.3, 8))]
    g.check(*(g.FULLY_CONNECTED(x, form, None, table, quant=Quant(1)) for form in forms), device="reference")


def test_mediapipes_transposed_convolution():
    """Of LiteRT's own kernels only XNNPACK's has it."""
    g = Graph()
    same_with_strides = struct.pack("<3i", 1, 2, 2)
    operands = g.input(floats(1, 4, 6, 3)), floats(5, 2, 2, 3), floats(5), same_with_strides
    model = g.model(g.op("Convolution2DTransposeBias", *operands, shape=(1, 8, 12, 5)))
    assert_same(
        loaded(model, "reference")(*g.feeds.values()), oracle(Interpreter(model_content=model), g.feeds)
    )


def kinds_of(model):
    return re.findall(r'pipeline.kernel = "(\w+)"', str(lowered(model, "dispatches", target="amd")))


KINDS = {"float": "f32", "int8": "w8a8", "uint8": "w8a8", "int4": "w4a8", "wide": "w8a16"}


@pytest.mark.parametrize("name", repeats(KINDS, quick=["int8", "int4"]))
def test_each_layer_is_one_dispatch_on_packed_weights(name):
    g, scheme = Graph(), SCHEMES[name]
    x = layers.conv_2d(
        g, scheme, activations(g, scheme, 1, 9, 9, 16), (16, 3, 3, 16), activation=Activation.RELU6
    )
    x = layers.depthwise_conv_2d(g, scheme, x, (3, 3, 16), (2, 2))
    x = layers.transpose_conv(g, scheme, x, (16, 2, 2, 16), (1, 10, 10, 16), (2, 2))
    model = g.model(layers.fully_connected(g, scheme, x, (8, 16)))
    assert kinds_of(model) == [f"{kind}_{KINDS[name]}" for kind in ("conv", "depthwise", "linear", "linear")]


@pytest.mark.parametrize(
    ("weights", "quant", "bias", "fields", "error", "message"),
    [
        ((4, 6), Quant(1), 4, {"weightsFormat": 1}, CompileError, "shuffled weights"),
        ((4, 6), Quant(1), 4, {"quantSpec": [1]}, CompileError, "quant_spec"),
        ((4, 6), Quant(-1), 4, {}, ModelError, "scale"),
        ((4, 6), Quant([1, 2, 3]), 4, {}, ModelError, "scale"),
        ((4, 6), None, 4, {}, ModelError, "int8 has no scale"),
        ((4, 6), Quant(1), 3, {}, ModelError, r"4 output channels, and a bias of shape \(3,\)"),
        ((4, 3), Quant(1), 4, {"keepNumDims": True}, ModelError, "do not fit an input"),
        ((4, 6), Quant(np.ones((4, 3)), block=2), 4, {}, CompileError, "on a float input, takes blockwise"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused_with_the_cause(weights, quant, bias, fields, error, message):
    g = Graph()
    operands = (
        g.input(codes(np.int8, 2, 6), Quant(1)),
        g.constant(codes(np.int8, *weights), quant),
        codes(np.int32, bias),
    )
    with pytest.raises(error, match=message):
        lowered(g.model(g.FULLY_CONNECTED(*operands, options("FullyConnected", **fields))))
