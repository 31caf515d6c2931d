"""Each op that has a lowering, on every type, with the values that the database's samples leave out."""

import math
import re
from functools import partial

import torch
from torch.nn import functional

from torch_sweep import database
from torch_sweep.cases import Case

aten = torch.ops.aten
TYPES = (
    *database.TYPES,
    "float64",
    "int16",
    "uint16",
    "uint32",
    "uint64",
    "float8_e8m0fnu",
    "float8_e4m3fn",
    "float8_e5m2",
)
_FLOATS = [math.nan, math.inf, -math.inf, 0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, 1e-3, 7.25, -0.75, 30, 1]
_INTEGERS = [0, 1, -1, 2, 3, -7, 127, -128, 100, -56, 5, 2, 64, -3, 9, 1]
_ROWS = torch.tensor([2, 0, 3])
_PLACES = torch.tensor([[2, 0, 3, 1], [1, 3, 0, 2]])


def values(dtype):
    """A 4 × 4 tensor. As bytes without a sign, the negative integers are 128 and up."""
    if dtype == torch.bool:
        return (torch.tensor(_INTEGERS) > 1).reshape(4, 4)
    if not dtype.is_floating_point:
        return torch.tensor(_INTEGERS).to(dtype).reshape(4, 4)
    x = torch.tensor(_FLOATS)
    if dtype == torch.float8_e8m0fnu:
        # It has no zero, and its least value is one that a device may take for zero.
        x = x.abs().clamp(min=1e-3)
    return (x.nan_to_num(2, 4, -4) if dtype.itemsize == 1 else x).to(dtype).reshape(4, 4)


def _pairs(op):
    """Every value meets every other."""
    return lambda x: op(x.reshape(16, 1), x.reshape(16))


def _without_zero(op):
    return lambda x: op(x.reshape(16, 1), x.reshape(16)[1:] if not x.is_floating_point() else x.reshape(16))


def _image(x, rank=2):
    return x.reshape(1, 1, 4, 4) if rank == 2 else x.reshape(1, 1, 2, 2, 4)


def _recurrent(layer, x):
    gates = {torch.gru: 3, torch.lstm: 4}.get(layer, 1)
    weights = [
        x[2:, :2].repeat(gates, 1),
        x[2:, 2:].repeat(gates, 1),
        x[1, 2:].repeat(gates),
        x[2, :2].repeat(gates),
    ]
    state = x[1].reshape(1, 2, 2)
    hx = [state, state / 2] if layer is torch.lstm else state
    return layer(x.flip(0).reshape(4, 2, 2), hx, weights, True, 1, 0.0, False, False, False)


_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf erfc exp exp2 expm1 floor isinf
    isnan log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt
    tan tanh trunc clone alias lift_fresh_copy gelu hardsigmoid relu6"""
_BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign
    div eq ge gt hypot isclose le logaddexp logical_and logical_or logical_xor lt maximum minimum
    mul ne pow sub"""
_ALONG = """all amax amin any argmax argmin cummax cummin cumprod cumsum logcumsumexp max mean min prod sum"""

# Functions of the values, of some rows' numbers, and of places in the rows.
_PROBES = {
    **{name: getattr(aten, name) for name in _UNARY.split()},
    **{name: _pairs(getattr(aten, name)) for name in _BINARY.split()},
    **{name: lambda x, name=name: getattr(torch, name)(x, -2) for name in _ALONG.split()},
    **{name: _without_zero(getattr(torch, name)) for name in ("fmod", "remainder", "floor_divide")},
    **{
        f"{name} in its own type": lambda x, name=name: getattr(torch, name)(x, -1, dtype=x.dtype)
        for name in ("sum", "prod", "cumsum", "cumprod")
    },
    "copies of views": lambda x: (
        aten.select_copy(x, 0, 1),
        aten.slice_copy(x, 1, 1),
        aten.split_copy(x, 3),
        aten.detach_copy(x),
    ),
    "conv_tbc": lambda x: torch.conv_tbc(x[1:].reshape(3, 2, 2), x[2:].reshape(2, 2, 2), x[3, :2], 1),
    "truncating division": _without_zero(partial(torch.div, rounding_mode="trunc")),
    "numbers": lambda x: (x * 3, x * (1 / 255), x + 0.5, x > 2, x == 1, 1 / x),
    "more numbers": lambda x: (
        x - 127.5,
        x**2,
        x.fmod(3),
        x % 2.5,
        x // 0.1,
        x.clamp(min=0.5),
        x.clamp(1, 100),
    ),
    "fmax and fmin": lambda x: (x.fmax(x.t()), x.fmin(x.t())),
    "assertion": lambda x: (torch._assert_async(x.bool().any(), "all are zero"), x.clone()),
    "clamp": lambda x: x.clamp(x[1], x[2]),
    "where": lambda x: torch.where(torch.arange(4) > 1, x, x.t()),
    "to": lambda x: (
        x.float(),
        x.bfloat16(),
        x.bool(),
        x[2:].float().abs().clamp(max=64).to(x.dtype),
        (x.float() * 9).to(torch.float8_e4m3fn),
    ),
    "item": lambda x: x[2, 2].item() * torch.ones(2),
    "make": lambda x: (x.new_full([2, 3], 1), x.new_empty(2).shape[0]),
    "empty": lambda x: (
        x.new_empty(2).view(torch.uint8 if x.itemsize == 1 else x.dtype).float().isnan() | True
    ),
    "arange": lambda x: torch.arange(1, 9, 2, dtype=x.dtype),
    "views": lambda x: (x.view(2, 8).t()[1:7:2, -1], x[None].squeeze(0).expand(2, 4, 4), x.split([1, 3], -1)),
    "reshape": lambda x: (aten._unsafe_view(x, [16]), x.repeat(2, 1, 3), x.diagonal(1), x.unfold(-1, 2, 2)),
    "as_strided": lambda x: x.t()[1:].as_strided([2, 3], [5, 2]),
    "flip": lambda x: x.flip(-1),
    "cat": lambda x: torch.cat([x, x[:, :1]], -1),
    "pad": lambda x: functional.pad(x, [1, -1, 0, 2], value=1),
    "writes": lambda x: (
        x.select_scatter(x[0], -1, -2),
        x.slice_scatter(x[:2], -2, 1, 4, 2),
        aten.copy(x, x[1]),
    ),
    "index": lambda x, rows: x[rows - 1],
    "index_select": lambda x, rows: x.index_select(-1, rows),
    "embedding": lambda x, rows: functional.embedding(rows, x),
    "index_put": lambda x, rows: x.index_put([rows], x[:3]),
    "gather": lambda x, rows, places: x.gather(-2, places),
    "scatter": lambda x, rows, places: x.scatter(-2, places, x),
    "scatter_add": lambda x, rows, places: x.scatter_add(-1, places // 2, x[2:]),
    "scatter_reduce": lambda x, rows, places: [
        x.scatter_reduce(-1, places // 2, x[2:], reduction) for reduction in ("amax", "prod")
    ],
    "scatter mean": lambda x, rows, places: x.scatter_reduce(-1, places // 2, x[1:3], "mean"),
    "nonzero": lambda x: x.nonzero(),
    "masks": lambda x, rows, places: (x[places[0] > 1], x.masked_select(places[1] > 0)),
    "masked writes": lambda x, rows, places: x.index_put([places[0] > 0], x[1:]),
    "masked_scatter": lambda x, rows, places: x.masked_scatter(places[0] > 1, x.t()),
    "unique": lambda x: (torch._unique(x[1:], True, True), x[1:].unique(False, True, True)),
    "unique rows": lambda x: x[1:].repeat(2, 1).unique(True, True, True, 0),
    "unique_consecutive": lambda x: x[:, :, None].expand(4, 4, 2).unique_consecutive(True, True),
    "unique_consecutive rows": lambda x: x[1:, None].expand(3, 2, 4).unique_consecutive(True, True, 1),
    "repeat_interleave": lambda x, rows: torch.repeat_interleave(rows.to(x.dtype)),
    "bincount": lambda x: (x[1:].flatten().clamp(0, 99).bincount(), x[2].clamp(0, 9).bincount(x[3] / 2, 12)),
    "sort": lambda x: (x.flatten().sort(stable=True), x.sort(dim=-2, descending=True, stable=True)),
    "topk": lambda x: x.flatten().topk(5).values,
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: functional.layer_norm(x[1:], [4], x[2], x[3]),
    "var": lambda x: (x.var(-1), x[1:2, 1].var(), *torch.var_mean(x[1:], 0, correction=0)),
    "mm": lambda x: (x[1:] @ x[1:].t(), x[None, 1:].bmm(x[None, 1:].mT)),
    "_int_mm": lambda x: aten._int_mm(x, x.to(torch.int8)),
    "convolution": lambda x: functional.conv2d(
        _image(x)[:, :, 1:], _image(x)[:, :, 2:, :3], x[3, :1], padding=1
    ),
    "transposed convolution": lambda x: [
        functional.conv_transpose2d(_image(x)[:, :, 1:], _image(x)[:, :, 2:, :width], x[3, :1], 2, 1, 1)
        for width in (2, 3)
    ],
    "grid_sampler_3d": lambda x: [
        aten.grid_sampler_3d(_image(x, 3), x[2:, :3].reshape(1, 1, 1, 2, 3) / 4, *modes)
        for modes in ((0, 0, False), (0, 2, True), (1, 1, False))
    ],
    "max_pool2d": lambda x: functional.max_pool2d(_image(x), 2, 1, 1, return_indices=True),
    "max_pool3d": lambda x: functional.max_pool3d(_image(x, 3), 2, return_indices=True),
    "avg_pool2d": lambda x: functional.avg_pool2d(_image(x), 3, 2, 1, True),
    "avg_pool3d": lambda x: functional.avg_pool3d(_image(x, 3), 2),
    "adaptive_max_pool2d": lambda x: functional.adaptive_max_pool2d(_image(x), 3, True),
    "adaptive_max_pool3d": lambda x: functional.adaptive_max_pool3d(_image(x, 3), (1, 2, 3), True),
    "adaptive_avg_pool2d": lambda x: functional.adaptive_avg_pool2d(_image(x), 3),
    "adaptive_avg_pool3d": lambda x: functional.adaptive_avg_pool3d(_image(x, 3), (1, 2, 3)),
    **{
        f"{mode} {antialias}": lambda x, mode=mode, antialias=antialias: functional.interpolate(
            _image(x)[:, :, 1:], (7, 3), mode=mode, antialias=antialias
        )
        for mode in ("bilinear", "bicubic", "lanczos")
        for antialias in (False, True)
        if antialias or mode != "lanczos"
    },
    **{name: partial(_recurrent, getattr(torch, name)) for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")},
    "fourier": lambda x: torch.fft.irfft(
        torch.fft.ifft(torch.fft.fft(torch.fft.rfft(x[1:] + 1), dim=0), dim=0)
    ),
    "complex": lambda x: _complex(
        torch.view_as_complex(x[1:].reshape(6, 2)), torch.complex(x[2, :1], x[3, :1])
    ),
}


def _complex(z, w):
    moved = [
        z.t().flip(0),
        z[None].squeeze(0).expand(2, 6)[1],
        z.repeat(2)[::2],
        z.view(2, 3).permute(1, 0).flatten(),
    ]
    results = [
        z * w,
        z / w,
        z + w,
        z - 1j,
        -z,
        z.conj() * 2,
        (z / 8).exp(),
        z.cumsum(0),
        *moved,
        *z.split([2, 4]),
    ]
    results += [
        z.sum(0, True),
        z.mean(0, True),
        functional.pad(z, [1, 1]),
        z[torch.arange(2)],
        z.conj_physical(),
    ]
    results += [
        z.where(z.real > 0, w),
        z.slice_scatter(w, 0, 1, 2),
        z.select_scatter(w[0], 0, 1),
        aten.copy(z, w),
    ]
    results += [
        z.view(2, 3).diagonal(),
        z.unfold(0, 2, 4)[1],
        (z * 2).as_strided([2], [3]),
        z.new_full([2], 1j),
    ]
    results += [z.gather(0, torch.arange(2)), z.index_select(0, torch.arange(2))]
    return torch.view_as_real(torch.cat(results)), z.abs(), z.to(torch.complex128).real


NAMES = tuple(f"edges.{name}" for name in _PROBES)
# `make_fx` cannot trace a size that depends on the data.
EXPORTED = tuple(name for name in NAMES if re.search("nonzero|masks|unique|repeat_interleave|bincount", name))


def samples(name, type_name):
    probe, dtype = _PROBES[name.removeprefix("edges.")], getattr(torch, type_name)
    count = probe.__code__.co_argcount - len(probe.__defaults__ or ()) if hasattr(probe, "__code__") else 1
    return [Case(f"{name} {type_name}", probe, [values(dtype), _ROWS, _PLACES][:count], precision=dtype)]
