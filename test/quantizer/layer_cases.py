"""Small float models from every front end, each with the layers that it has and its framework's result."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from litert_import import graphs as litert
from litert_import import layers as litert_layers
from onnx_import import graphs as onnx


@dataclass
class Case:
    source: object
    inputs: list
    expected: np.ndarray
    # By name, as in "linear 96x128": the kind, the rows and the depth.
    layers: dict
    options: dict = field(default_factory=dict)
    entry: str = "main"


CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def normal(*shape, deviation=0.1):
    return np.random.default_rng(shape).normal(0, deviation, shape).astype(np.float32)


def ids(count, *shape):
    return np.random.default_rng(shape).integers(count, size=shape)


def named(g, name, array):
    g.proto.initializer.append(onnx.numpy_helper.from_array(array, name))
    return name


def of_onnx(g, output, layers, **options):
    model = g.model(output)
    return Case(model, list(g.feeds.values()), onnx.run_onnx_runtime(model, g.feeds)[0], layers, options)


@case
def onnx_linears():
    """An exporter's own name for weights gives way to the node's."""
    g = onnx.Graph()
    x = g.Gemm(g.input(normal(5, 128)), named(g, "fc.weight", normal(96, 128)), normal(96), transB=1)
    x = g.MatMul(x, named(g, "onnx::MatMul_12", normal(96, 300)), name="/mlp/up/MatMul")
    x = g.Einsum(x, named(g, "heads", normal(2, 300, 32)), equation="bk,hkd->bhd")
    layers = {"fc": "linear 96x128", "/mlp/up/MatMul": "linear 300x96", "heads": "linear 64x300"}
    return of_onnx(g, x, layers)


@case
def onnx_batches():
    """Weights on the left, and a batch of them that repeats along the input's."""
    g = onnx.Graph()
    x = g.MatMul(named(g, "left", normal(96, 128)), g.input(normal(3, 2, 128, 64)))
    x = g.MatMul(x, named(g, "by_head", normal(2, 64, 80)))
    return of_onnx(g, x, {"left": "linear 96x128", "by_head": "linear 160x64"})


@case
def onnx_convolutions():
    """Behind the reshape, the first one's channels look as if they slid with its window."""
    g = onnx.Graph()
    x = g.Conv(
        g.Reshape(g.input(normal(1, 64 * 36)), [1, 64, 6, 6]),
        named(g, "grouped", normal(64, 32, 3, 3)),
        group=2,
    )
    x = g.ConvTranspose(x, named(g, "phases", normal(64, 32, 4, 4)), strides=[2, 2])
    x = g.ConvTranspose(x, named(g, "overlapping", normal(32, 32, 3, 3)), strides=[2, 2])
    layers = {"grouped": "convolution 64x288", "phases": "convolution 128x256"}
    return of_onnx(g, x, layers | {"overlapping": "linear 288x32"})


@case
def onnx_tied_along_a_range():
    """The file has the table twice, and a call adds as many positions as it has tokens."""
    g, table = onnx.Graph(), normal(300, 128)
    tokens = g.input(ids(300, 1, 7), "tokens", [1, "n"])
    positions = g.Slice(named(g, "positions", normal(1, 512, 128)), [0], g.Shape(tokens, start=1), [1])
    x = g.Add(g.Gather(named(g, "embed.weight", table), tokens), positions)
    x = g.MatMul(g.Tanh(x), named(g, "val_3", table.T.copy()))
    layers = {"embed": "embedding 300x128", "positions": "table 100x128"}
    return of_onnx(g, x, layers, shapes={"tokens": (1, (1, 100))})


@case
def onnx_fused_layers():
    g = onnx.Graph()
    x = g.microsoft(
        "Attention", g.input(normal(2, 5, 64)), named(g, "qkv", normal(64, 192)), normal(192), num_heads=2
    )
    weights = named(g, "W", normal(2, 256, 64)), named(g, "R", normal(2, 256, 64)[:, ::-1])
    x = g.LSTM(x, *weights, hidden_size=64, direction="bidirectional")
    return of_onnx(g, x, {"qkv": "linear 192x64", "W": "linear 512x64", "R": "linear 512x64"})


@case
def onnx_loop_and_branch():
    g = onnx.Graph()
    x, again, once = (
        g.input(normal(2, 128)),
        named(g, "again", normal(128, 128)),
        named(g, "once", normal(128, 96)),
    )
    count, flag = g.input(np.int64(3)), g.input(np.bool_(True))
    (x,) = onnx.loop(
        g, count, None, [g.MatMul(x, again)], lambda _, going, h: [going, g.Tanh(g.MatMul(h, again))]
    )
    x = g.If(flag, **onnx.branches(g, lambda: g.MatMul(x, once), lambda: g.Slice(x, [0], [96], [1])))
    return of_onnx(g, x, {"again": "linear 128x128", "once": "linear 96x128"})


@case
def onnx_tied_across_a_loop():
    """The back end makes a function of the loop's body, apart from the one that looks up rows."""
    g = onnx.Graph()
    x = g.Gather(table := named(g, "table", normal(192, 192)), g.input(ids(192, 2)))

    def step(_, going, h):
        return [going, g.Tanh(g.Gemm(h, table, transB=1))]

    (x,) = onnx.loop(g, g.input(np.int64(2)), None, [x], step)
    return of_onnx(g, x, {"table": "embedding 192x192"})


@case
def onnx_halves():
    g = onnx.Graph()
    x = g.Gather(named(g, "table", normal(200, 128).astype("f2")), g.input(ids(200, 6)))
    x = g.MatMul(x, named(g, "dense", normal(128, 96).astype("f2")))
    return of_onnx(g, x, {"table": "embedding 200x128", "dense": "linear 96x128"})


@case
def litert_channels_last():
    """The first filters are stored as f16, under a name that the converter made up."""
    g = litert.Graph()
    window = {"strideW": 1, "strideH": 1, "padding": litert_layers.SAME}
    dilations = {"dilationWFactor": 1, "dilationHFactor": 1}
    halves = g.constant(normal(256, 3, 3, 32).astype("f2"), name="arith.constant3")
    x, filters = g.input(normal(1, 6, 6, 32)), g.DEQUANTIZE(halves, dtype=np.float32, shape=(256, 3, 3, 32))
    table = litert.options("Conv2D", **window, **dilations)
    x = g.CONV_2D(x, filters, normal(256), table, outputs=[g.tensor("FLOAT32", name="stem/Relu;stem/Conv2D")])
    x = litert.Value(x.index, np.dtype("f4"), None)
    table = litert.options("DepthwiseConv2D", **window, **dilations, depthMultiplier=1)
    x = g.DEPTHWISE_CONV_2D(x, g.constant(normal(1, 5, 5, 256), name="block/depthwise"), normal(256), table)
    x = g.FULLY_CONNECTED(
        x, g.constant(normal(40, 256), name="dense"), None, litert.options("FullyConnected")
    )
    model = g.model(x)
    layers = {
        "stem/Relu": "convolution 256x288",
        "block/depthwise": "convolution 256x25",
        "dense": "linear 40x256",
    }
    return Case(model, list(g.feeds.values()), litert.oracle(model, g.feeds)[0], layers)


def of_jax(function, inputs, layers):
    import jax
    from jax import export

    return Case(export.export(jax.jit(function))(*inputs), inputs, np.asarray(function(*inputs)), layers)


@case
def jax_scanned_layers():
    """A loop carries the stack of weights, and each step takes its own."""
    import jax

    def model(x):
        x = jax.lax.conv_general_dilated(
            x, normal(3, 3, 32, 64), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        return jax.lax.scan(lambda h, w: (jax.numpy.tanh(h @ w), None), x, normal(3, 64, 64))[0]

    return of_jax(
        model,
        [normal(1, 4, 4, 32)],
        {"jit(model)/conv_general_dilated": "convolution 64x288", "dynamic_slice": "linear 192x64"},
    )


def module(forward, **parts):
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            return forward(self, x)

    model = Model().eval()
    for name, part in parts.items():
        setattr(model, name, torch.nn.Parameter(torch.tensor(part)) if isinstance(part, np.ndarray) else part)
    return model


def of_torch(model, x, layers, **options):
    import torch

    with torch.no_grad():
        expected = model(given := torch.tensor(x)).float().numpy()
    return Case(model, [x], expected, layers, {"example_inputs": (given,), **options})


def seeded_layers():
    import torch

    torch.manual_seed(0)
    return torch.nn


@case
def torch_computed_weights():
    """A weight norm, slices of one parameter, and a cat of two."""
    import torch

    def forward(m, x):
        x = m.normed(x).flatten(1)
        x = x @ m.both[:64].T + x @ m.both[64:].T
        return x @ torch.cat([m.first, m.second], 1)

    nn = seeded_layers()
    normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(64, 32, 3))
    model = module(forward, normed=normed, both=normal(128, 96), first=normal(64, 80), second=normal(64, 48))
    layers = {"normed": "convolution 32x192", "both": "linear 64x96", "both#2": "linear 64x96"}
    return of_torch(model, normal(2, 64, 5), layers | {"first": "linear 128x64"})


@case
def torch_bags_and_experts():
    def forward(m, x):
        rows = m.bag(x)
        return (m.experts[x[:, 0] % 4] @ rows[:, :, None])[..., 0]

    model = module(forward, bag=seeded_layers().EmbeddingBag(200, 128), experts=normal(4, 64, 128))
    return of_torch(model, ids(200, 3, 5), {"bag": "embedding 200x128", "experts": "linear 256x128"})


@case
def torch_in_f16():
    nn = seeded_layers()
    model = nn.Sequential(nn.Embedding(200, 128), nn.Linear(128, 96)).half()
    return of_torch(model, ids(200, 2, 4), {"0": "embedding 200x128", "1": "linear 96x128"})


@case
def torch_entry_points():
    """Two shapes share the layer, though one takes another kernel."""
    nn = seeded_layers()
    found = of_torch(nn.Sequential(nn.Linear(256, 128)), normal(40, 256), {"0": "linear 128x256"})
    found.options["shapes"], found.entry = [{"input": (1, 256)}, {"input": (40, 256)}], "main_1"
    return found


def torch_mlir(dialect):
    import torch
    from torch_mlir import fx

    nn = seeded_layers()
    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 64)).eval()
    found = of_torch(model, x := normal(2, 32, 4, 4), {})
    layers = {"convolution_0": "convolution 32x288", "linear_0": "linear 64x128"}
    return Case(
        fx.export_and_import(model, torch.tensor(x), output_type=dialect), [x], found.expected, layers
    )


for dialect in ("torch", "linalg-on-tensors", "tosa", "stablehlo"):
    CASES[f"mlir_{dialect}"] = partial(torch_mlir, dialect)
