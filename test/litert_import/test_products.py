import pytest
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from litert_import import layers
from litert_import.graphs import Graph, check, floats
from litert_import.layers import SCHEMES, VALID, activations
from support.marks import repeats

# The schemes that LiteRT's kernels take.
TRANSPOSED = [
    "float",
    "int8",
    "int8_per_tensor",
    "uint8",
    "wide",
    "wide_short_bias",
    "hybrid",
    "hybrid_per_tensor",
]
DENSE = [*TRANSPOSED, "int4", "hybrid_int4"]
DEPTHWISE = ["float", "int8", "int8_per_tensor", "uint8", "int4", "wide", "hybrid"]
BATCHED = ["float", "int8_per_tensor", "wide_weights", "hybrid", "hybrid_asymmetric", "hybrid_per_tensor"]


def check_on_both(g, *outputs):
    check(g.check(*outputs), g.feeds, device="reference")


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


@pytest.mark.parametrize("scheme", repeats(SCHEMES, quick=["int8"]))
def test_every_layer_in_each_scheme(driver, scheme):
    g = Graph()
    check_on_both(g, *every_layer(g, scheme))


def test_convolutions_in_three_dimensions(driver):
    g = Graph()
    x = g.input(floats(2, 4, 5, 3, 3))
    g.check(
        layers.conv_3d(g, x, (2, 3, 2, 3, 4), (1, 2, 1), dilations=(2, 1, 1), activation=Activation.RELU),
        layers.conv_3d_transpose(g, x, (2, 3, 2, 4, 3), (2, 8, 9, 3, 4), (2, 2, 1), dilations=(1, 1, 2)),
    )
