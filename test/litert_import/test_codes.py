"""The ops on codes, beyond what the sweep's small tensors reach."""

import numpy as np
import pytest

from litert_import.graphs import Graph, Quant, codes, compiled, ints, loaded, lowered, options, oracle
from litert_import.sweep.cases import GENERATORS, quantized
from litert_import.sweep.exhaustive import EveryCode
from pipeline_errors import CompileError, InputError, ModelError
from support.marks import repeats

SHARES = Quant(1 / 256, -128)
ELEMENTWISE = {
    "unary": (quantized.function, quantized.root, quantized.sigmoid, quantized.quantize),
    "binary": (quantized.arithmetic, quantized.quotient, quantized.comparison, quantized.prelu),
}


def softmax(g, x, quant=SHARES, **settings):
    return g.SOFTMAX(x, options("Softmax", beta=1.0), quant=quant, **settings)


def total(g, op, x, **settings):
    return g.op(op, x, ints(-1), options("Reducer", keepDims=True), **settings)


def check_every_code(family, seed):
    g = Graph()
    # LiteRT 2.3 has no kernel for an int8 ELU.
    missing = ["ELU"] if quantized.IS_BEFORE_2_4 else []
    chosen = [x for x in GENERATORS if x.build in ELEMENTWISE[family] and x.op not in missing]
    g.check(*(generator.build(EveryCode(generator.op, seed, g)) for generator in chosen))


@pytest.mark.parametrize("seed", repeats(range(12), quick=[0]))
@pytest.mark.parametrize("family", ELEMENTWISE)
def test_every_code_and_every_pair_of_bytes(driver, family, seed):
    check_every_code(family, seed)


@pytest.mark.models
@pytest.mark.parametrize("family", ELEMENTWISE)
def test_every_driver_gives_the_same_codes(each_driver, family):
    check_every_code(family, 12)


def test_an_elu_is_within_half_a_step(driver):
    g, x = Graph(), np.arange(-128, 128, dtype=np.int8)
    result = loaded(g.model(g.ELU(g.input(x, Quant(0.03, 40)), quant=Quant(0.015, -60))))(x)
    real = (x - 40.0) * 0.03
    assert np.abs((result + 60.0) - np.where(real < 0, np.expm1(real), real) / 0.015).max() < 0.501


def test_a_signed_sum_is_an_unsigned_one_less_128():
    """LiteRT 2.3 gets only the unsigned one right."""
    x, models = codes(np.int8, 50, 7), []
    for array, offset in ((x, 0), (x.view(np.uint8) ^ 128, 128)):
        g = Graph()
        y = total(g, "SUM", g.input(array, Quant(0.1, 3 + offset)), quant=Quant(0.37, offset - 9))
        models.append(g.model(y))
    np.testing.assert_array_equal(loaded(models[0], "reference")(x), oracle(models[1], g.feeds)[0] - 128.0)


def test_rows_of_any_length(driver):
    def graph(length):
        g = Graph()
        x = g.input(codes(np.int8, 3, length), Quant(0.05, -128), dynamic=[1])
        unit = g.L2_NORMALIZATION(x, options("L2Norm"), quant=Quant(1 / 128))
        return g.model(softmax(g, x), total(g, "MEAN", x, quant=Quant(0.03, -120)), unit)

    ours = loaded(model := graph(2), shapes={"input0": (3, (1, 300))})
    for length in (1, 2, 37, 128, 300):
        x = codes(np.int8, 3, length)
        for actual, expected in zip(ours(x), oracle(model, [x]), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_a_softmax_past_the_sums_that_litert_takes(driver):
    g, x = Graph(), np.full((3, 5000), -100, np.int8)
    x[1, :600], x[2, :4] = 100, 100
    expected = np.full_like(x, -128)
    expected[2, :4] += 64
    np.testing.assert_array_equal(loaded(g.model(softmax(g, g.input(x, Quant(0.1)))))(x), expected)


@pytest.mark.parametrize(("op", "reason"), [("RSQRT", "a negative number"), ("DIV", "divided by zero")])
def test_an_operand_that_litert_rejects_is_an_error(driver, op, reason):
    g = Graph()
    x = g.input(np.int8([9, 4]), Quant(0.1, 3))
    ours = loaded(g.model(g.RSQRT(x) if op == "RSQRT" else g.DIV(x, x, options("Div"))))
    ours(np.int8([9, 4]))
    with pytest.raises(InputError, match=reason):
        ours(np.int8([3, 2]))


def test_a_chain_stays_in_codes_and_its_layers_share_shaders():
    g = Graph()
    x = g.input(codes(np.int8, 8, 32), Quant(0.115, 3))
    for n in range(1, 5):
        weights = g.constant(codes(np.int8, 32, 1, 1, 32), Quant(np.linspace(1, n + 1, 32) / 1000))
        bias = g.constant(codes(np.int8, 32).astype(np.int32), Quant(weights.quant.scale * x.quant.scale))
        image = g.RESHAPE(x, ints(1, 2, 4, 32))
        y = g.CONV_2D(image, weights, bias, options("Conv2D", strideW=1, strideH=1), quant=Quant(0.2, 5 * n))
        y = g.GELU(g.RESHAPE(y, ints(8, 32)), options("Gelu"), quant=Quant(0.21 + n / 100, -90 - n))
        x = g.ADD(x, y, options("Add"), quant=Quant(0.11 + n / 100, 3 + n))
    model = g.model(x)
    assert "f32>" not in (text := str(lowered(model, "dispatches", target="amd")))
    assert "pipeline.checks" not in text
    artifact = compiled(model, target="amd")
    assert (len(artifact.manifest.entry_points[0].dispatches), len(artifact.shaders)) == (4, 1)


@pytest.mark.parametrize(
    ("build", "error", "reason"),
    [
        (lambda g, x: softmax(g, x, Quant(0.1)), ModelError, "scale 1/256 and the zero point -128"),
        (lambda g, x: g.HARD_SWISH(x, quant=Quant(1e-3)), ModelError, "over 1/128"),
        (lambda g, x: g.RELU(x, quant=Quant(0.1, 300)), ModelError, "zero point 300"),
        (lambda g, x: g.RELU(x, dtype=np.int16, quant=Quant(0.1)), CompileError, "codes of int8, not int16"),
        (lambda g, x: g.ADD(x, codes(np.int8, 2), options("Add")), CompileError, "must have one scale"),
        (lambda g, x: g.LESS(x, x, dtype=bool), CompileError, "a scale of 1 or more"),
    ],
)
def test_refusals(build, error, reason):
    g = Graph()
    with pytest.raises(error, match=reason):
        lowered(g.model(build(g, g.input(codes(np.int8, 2), Quant(1.5)))))


def test_a_product_of_one_factor_rescales_an_input_but_not_a_constant():
    g, array = Graph(), codes(np.int8, 4, 1)
    sources = g.input(array, Quant(0.1, 3)), g.constant(array, Quant(0.1, 3))
    products = (g.REDUCE_PROD(x, ints(1), options("Reducer"), quant=Quant(0.25, -2)) for x in sources)
    g.check(*products, device="reference")
