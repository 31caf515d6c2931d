"""The ops that networks are made of, one at a time on a batch. In `.mlir`, the batch is what gets a `?`."""

import random

import torch
from torch.nn import functional

from torch_sweep import database, programs
from torch_sweep.cases import Case

aten = torch.ops.aten
TYPES = database.TYPES
_SHAPE = (5, 4, 3, 6)

_ACTIVATIONS = (
    "celu elu glu hardsigmoid hardswish leaky_relu logsigmoid mish normalize relu6 selu silu softplus"
)
# `w(*shape)` gives weights.
_ON_FLOATS = {
    **{name: lambda x, w, name=name: getattr(functional, name)(x) for name in _ACTIVATIONS.split()},
    "prelu": lambda x, w: functional.prelu(x, w(4)),
    "linear": lambda x, w: functional.linear(x, w(2, 6), w(2)),
    "addmm": lambda x, w: torch.addmm(w(2), x[:, 0, 0], w(6, 2)),
    "matmul": lambda x, w: (x @ w(6, 2), x @ x.transpose(2, 3)),
    "bmm": lambda x, w: x[:, 0].bmm(x[:, 1].transpose(1, 2)),
    "einsum": lambda x, w: torch.einsum("bhik,bhjk->bhij", x, x),
    "conv1d": lambda x, w: functional.conv1d(x[:, :, 0], w(2, 4, 3), w(2), 2, 1),
    "conv2d": lambda x, w: functional.conv2d(x, w(2, 4, 2, 3), w(2), (1, 2), 1),
    "grouped conv2d": lambda x, w: [
        functional.conv2d(x, w(4, 4 // n, 2, 2), None, 1, 1, 2, n) for n in (2, 4)
    ],
    "conv_transpose2d": lambda x, w: functional.conv_transpose2d(x, w(4, 2, 2, 3), w(2), 2),
    "batch_norm": lambda x, w: functional.batch_norm(x, w(4), w(4).abs() + 1, w(4), w(4)),
    "group_norm": lambda x, w: functional.group_norm(x, 2, w(4), w(4)),
    "instance_norm": lambda x, w: (
        functional.instance_norm(x, None, None, w(4), w(4)),
        functional.instance_norm(x, w(4), w(4).abs() + 1, use_input_stats=False),
    ),
    "conv2d same": lambda x, w: functional.conv2d(x, w(2, 4, 2, 3), w(2), padding="same", dilation=(1, 2)),
    "grid_sample": lambda x, w: functional.grid_sample(x, w(5, 2, 3, 2), align_corners=False),
    "threshold": lambda x, w: functional.threshold(x, 0.3, -2),
    "layer_norm": lambda x, w: functional.layer_norm(x, [6], w(6), w(6)),
    "rms_norm": lambda x, w: functional.rms_norm(x, [6], w(6), 1e-5),
    "softmax": lambda x, w: x.softmax(-1),
    "safe softmax": lambda x, w: torch._safe_softmax(x, -1),
    "log_softmax": lambda x, w: x.log_softmax(1),
    "mean": lambda x, w: (x.mean([2, 3], True), x.mean()),
    "max_pool2d": lambda x, w: functional.max_pool2d(x, 3, 2, 1),
    "avg_pool2d": lambda x, w: functional.avg_pool2d(x, 3, 2, 1),
    "adaptive_avg_pool2d": lambda x, w: functional.adaptive_avg_pool2d(x, (3, 2)),
    "nearest": lambda x, w: [functional.interpolate(x, scale_factor=2), functional.interpolate(x, (7, 4))],
    "bilinear": lambda x, w: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "reflection": lambda x, w: functional.pad(x, [1, 2, 1, 0], "reflect"),
    "lerp": lambda x, w: (x.lerp(w(6), 0.25), x.lerp(w(6), w(6))),
    "conv3d": lambda x, w: functional.conv3d(x[:, None], w(2, 1, 2, 2, 3), w(2), 1, 1),
    # PyTorch decomposes these today, but files from its earlier versions have them.
    "_log_softmax": lambda x, w: aten._log_softmax(x, 1, False),
    "upsample_nearest2d": lambda x, w: aten.upsample_nearest2d.default(x, [7, 9]),
    "reflection_pad2d": lambda x, w: aten.reflection_pad2d(x, [1, 2, 1, 0]),
    "replication_pad2d": lambda x, w: aten.replication_pad2d(x, [1, 2, 1, 0]),
    "fake_quantize": lambda x, w: torch.fake_quantize_per_tensor_affine(x, 0.3, 3, -8, 7),
    "fake_quantize per channel": lambda x, w: torch.fake_quantize_per_channel_affine(
        x, torch.tensor([0.1, 0.3, 0.5, 2]), torch.tensor([3, 0, -1, 2], dtype=torch.int32), 1, -8, 7
    ),
}
_ON_ANY = {
    "pad": lambda x, w: functional.pad(x, [1, 0, 0, 2], value=1),
    "flatten": lambda x, w: (x.flatten(1), x.unflatten(3, (2, 3)), x.reshape(5, 2, 36)),
    "transpose": lambda x, w: (x.transpose(1, 2).contiguous(), x.permute(0, 2, 3, 1)),
    "expand": lambda x, w: (x[:, :1].expand(5, 2, 3, 6), x[:, :1].squeeze(1), x[:, None]),
    "stack": lambda x, w: torch.stack([x, x], 1),
    "split": lambda x, w: (x.chunk(2, 1), x.split(2, 3), x.split([1, 2], 2), x.unbind(2)),
    "roll": lambda x, w: x.roll(1, 3),
    "pixel_shuffle": lambda x, w: functional.pixel_shuffle(x, 2),
    "triangles": lambda x, w: (x.tril(), x.triu(1)),
    "like": lambda x, w: (torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 1), x.new_ones(5, 2)),
    "scalar": lambda x, w: x[0, 0, 0, 0].expand(5, 2),
    "positions": lambda x, w: [x[:, 0, 0, 0] + torch.arange(*start, 5) for start in ((), (0,))],
    "one_hot": lambda x, w: functional.one_hot(x[:, 0].long().abs() % 3, 3),
    "largest": lambda x, w: x.max(2).values,
}
NAMES = tuple(f"layers.{name}" for name in (*_ON_FLOATS, *_ON_ANY))
# `make_fx` would decompose it, and `torch.export` does not.
EXPORTED = ("layers.nearest",)


def samples(name, type_name):
    layer, dtype = name.removeprefix("layers."), getattr(torch, type_name)
    if layer in _ON_FLOATS and not dtype.is_floating_point:
        return []
    shapes, probe = [], (_ON_FLOATS | _ON_ANY)[layer]
    rng = random.Random(layer)
    x = programs.drawn(rng, _SHAPE, dtype)
    # A first call tells which weights it asks for. They then are inputs.
    probe(x.float(), lambda *shape: shapes.append(shape) or torch.ones(shape))

    def function(x, *weights):
        remaining = iter(weights)
        return probe(x, lambda *_: next(remaining))

    inputs = [x, *(programs.drawn(rng, shape, dtype) for shape in shapes)]
    return [Case(f"{name} {type_name}", function, inputs, precision=dtype)]
