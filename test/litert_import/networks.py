"""Float LiteRT models in the shapes of MobileNetV2, a U-Net and a transformer, with seeded weights.

Each builder gives a `Network`. Its defaults are a real model's sizes, and `TINY` has a test's.
"""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from litert_import.graphs import Graph, interpreter, ints, options

# MobileNetV2's stages: the expansion, the channels, the number of blocks and the first one's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


@dataclass(frozen=True)
class Network:
    # The file's bytes, with one signature.
    model: bytes
    inputs: dict


class _Builder(Graph):
    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def normal(self, *shape, deviation=1.0):
        return self.random.standard_normal(shape, np.float32) * np.float32(deviation)

    def parameters(self, shape, axis=0, gain=1.0):
        """Weights that keep the size of the activations, and a bias."""
        depth = math.prod(shape) / shape[axis]
        return self.normal(*shape, deviation=gain / math.sqrt(depth)), self.normal(shape[axis], deviation=0.1)

    def conv(self, x, inputs, outputs, kernel=1, stride=1, activation=Activation.NONE):
        weights = self.parameters((outputs, kernel, kernel, inputs), gain=1.4 if activation else 1)
        table = options("Conv2D", strideW=stride, strideH=stride, fusedActivationFunction=activation)
        return self.CONV_2D(x, *weights, table)

    def depthwise(self, x, channels, stride):
        fields = {"strideW": stride, "strideH": stride, "fusedActivationFunction": Activation.RELU6}
        table = options("DepthwiseConv2D", depthMultiplier=1, **fields)
        return self.DEPTHWISE_CONV_2D(x, *self.parameters((1, 3, 3, channels), 3, 1.4), table)

    def dense(self, x, inputs, outputs):
        table = options("FullyConnected", keepNumDims=True, asymmetricQuantizeInputs=True)
        return self.FULLY_CONNECTED(x, *self.parameters((outputs, inputs)), table)

    def add(self, a, b):
        return self.ADD(a, b, options("Add"))

    def multiply(self, a, b):
        return self.MUL(a, b, options("Mul"))

    def layer_norm(self, x, width):
        """As converters spell it."""
        reducer = options("Reducer", keepDims=True)
        mean = self.MEAN(x, ints(2), reducer)
        variance = self.MEAN(self.SQUARED_DIFFERENCE(x, mean), ints(2), reducer)
        factor = self.RSQRT(self.add(variance, np.float32([1e-3])))
        normal = self.multiply(self.SUB(x, mean, options("Sub")), factor)
        scaled = self.multiply(normal, 1 + self.normal(width, deviation=0.1))
        return self.add(scaled, self.normal(width, deviation=0.1))

    def network(self, result):
        """Declares every tensor's shape, which delegates and the quantizer read."""
        self.signature("serving_default", result=result)
        session = interpreter(self.model())
        session.allocate_tensors()
        for details, tensor in zip(session.get_tensor_details(), self.table.tensors, strict=False):
            tensor.shape = details["shape"].tolist()
        return Network(self.model(), self.feeds)


def mobilenet(size=224, width=1.0, stages=_STAGES, classes=1000):
    g = _Builder()

    def widened(channels):
        return max(round(channels * width / 8), 1) * 8

    channels = widened(32)
    x = g.conv(g.input(g.normal(1, size, size, 3), name="image"), 3, channels, 3, 2, Activation.RELU6)
    for expansion, outputs, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            inner = channels * expansion
            y = g.conv(x, channels, inner, activation=Activation.RELU6) if expansion > 1 else x
            y = g.conv(g.depthwise(y, inner, stride), inner, widened(outputs))
            x, channels = g.add(x, y) if (stride, channels) == (1, widened(outputs)) else y, widened(outputs)
    features = g.MEAN(
        g.conv(x, channels, 4 * channels, activation=Activation.RELU6), ints(1, 2), options("Reducer")
    )
    return g.network(g.SOFTMAX(g.dense(features, 4 * channels, classes), options("Softmax", beta=1)))


def unet(size=128, channels=16, levels=3):
    """The way up takes a transposed convolution and a bilinear resize in turn."""
    g, halving = _Builder(), options("Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)

    def block(x, inputs, outputs):
        return g.conv(x, inputs, outputs, 3, activation=Activation.RELU)

    def level(x, inputs, number):
        own, side = channels << number, size >> number
        skip = block(x, inputs, own)
        if number == levels:
            return skip
        below = level(g.MAX_POOL_2D(skip, halving), own, number + 1)
        if number % 2:
            table = options("ResizeBilinear", halfPixelCenters=True)
            raised = g.RESIZE_BILINEAR(g.conv(below, 2 * own, own), ints(side, side), table)
        else:
            weights, bias = g.parameters((own, 2, 2, 2 * own), gain=2)
            table = options("TransposeConv", strideW=2, strideH=2)
            raised = g.TRANSPOSE_CONV(ints(1, side, side, own), weights, below, bias, table, dtype=np.float32)
        return block(g.CONCATENATION(skip, raised, options("Concatenation", axis=3)), 2 * own, own)

    features = level(g.input(g.normal(1, size, size, 3), name="image"), 3, 0)
    return g.network(g.LOGISTIC(g.conv(features, channels, 2)))


def transformer(size=128, width=256, heads=4, layers=4, vocabulary=1000):
    """An encoder of `size` tokens."""
    g = _Builder()

    def by_head(x):
        return g.TRANSPOSE(
            g.RESHAPE(g.dense(x, width, width), ints(1, size, heads, width // heads)), ints(0, 2, 1, 3)
        )

    ids = g.input(g.random.integers(vocabulary, size=size, dtype=np.int32), name="ids")
    tokens = g.EMBEDDING_LOOKUP(ids, g.normal(vocabulary, width), dtype=np.float32)
    x = g.add(g.RESHAPE(tokens, ints(1, size, width)), g.normal(1, size, width, deviation=0.3))
    for _ in range(layers):
        y = g.layer_norm(x, width)
        scores = g.BATCH_MATMUL(by_head(y), by_head(y), options("BatchMatMul", adjY=True))
        weights = g.SOFTMAX(
            g.multiply(scores, np.float32([math.sqrt(heads / width)])), options("Softmax", beta=1)
        )
        y = g.TRANSPOSE(g.BATCH_MATMUL(weights, by_head(y), options("BatchMatMul")), ints(0, 2, 1, 3))
        x = g.add(x, g.dense(g.RESHAPE(y, ints(1, size, width)), width, width))
        y = g.GELU(g.dense(g.layer_norm(x, width), width, 4 * width), options("Gelu"))
        x = g.add(x, g.dense(y, 4 * width, width))
    return g.network(g.dense(x, width, 32))


TINY = {
    "mobilenet": lambda: mobilenet(12, 0.25, [(2, 32, 1, 1)], 10),
    "unet": lambda: unet(8, 8, 1),
    "transformer": lambda: transformer(6, 32, 2, 1, 20),
}
