"""Seeded small programs that mix types, views, writes in place and state.

Their floats are multiples of a quarter, and their ops keep them exact or round once. So no rounding error can
tip a comparison or a cast, and a result that differs from PyTorch's is wrong.
"""

import random

import torch
from torch.nn import functional

from torch_sweep import database
from torch_sweep.cases import Case

TYPES = ("mixed",)
COUNT, _IN_A_GROUP = 1000, 20
NAMES = tuple(f"programs.{group}" for group in range(COUNT // _IN_A_GROUP))
_DTYPES = [getattr(torch, name) for name in database.TYPES]
_SHAPES = [(), (1,), (4,), (3, 1), (3, 4), (3, 4), (2, 3, 4), (2, 1, 4)]

# `x` and `y` are earlier values, `d` is a dimension of x, `n` a number and `t` a type.
_ARITHMETIC = (
    *(
        "x + y",
        "x - y",
        "x * y",
        "x * n",
        "n - x",
        "x + n",
        "x / 4",
        "x // 3",
        "x % 5",
        "x.fmod(3)",
        "x ** 2",
    ),
    *("-x", "x.abs()", "x.relu()", "x.sign()", "x.floor()", "x.clamp(min=n)", "x.maximum(y)", "x.minimum(y)"),
    *("x > y", "x == y", "x <= n", "x & y", "x ^ y", "~x", "x >> 1", "x.logical_or(y)", "x.to(t)", "x.to(t)"),
    *("torch.where(x > y, x, y)", "x.masked_fill(y > 1, n)", "x.add(y, alpha=2)", "x.tril()", "x @ y.mT"),
)
_ALONG = (
    *(
        "x.sum(d)",
        "x.amax(d, True)",
        "x.argmax(d)",
        "x.min(d).indices",
        "x.any(d)",
        "x.all(d)",
        "x.cumsum(d)",
    ),
    *(
        "x.sort(dim=d, stable=True).indices",
        "x.sort(d, True).values",
        "x.topk(1, d).values",
        "x.cummax(d)[1]",
    ),
    *(
        "x.flip(d)",
        "x.roll(1, d)",
        "torch.cat([x, y], d)",
        "torch.stack([x, y], d)",
        "x.repeat_interleave(2, d)",
    ),
    *("x.gather(d, order(x, d))", "x.scatter(d, order(x, d), x)", "x.scatter_add(d, order(x, d) // 2, x)"),
    *("x.scatter_reduce(d, order(x, d) // 2, x, 'amin')", "x.index_select(d, order(x, d).flatten()[:2])"),
    *("functional.pad(x, [1, 0], value=2)", "functional.max_pool2d(x[None], 2, 1)", "x.median(d).values"),
)
_VIEWS = (
    *("x.transpose(d, -1)", "x.unsqueeze(d)", "x.select(d, -1)", "x.narrow(d, 1, 2)", "x[..., ::2]", "x[1:]"),
    *("x.view(-1)", "x.reshape(2, -1)", "x.diagonal()", "x.chunk(2, d)[-1]", "x.squeeze()", "x.clone()"),
)
_WRITES = (
    *("x.add_(y.clone())", "x.mul_(2)", "x.copy_(y.clone())", "x.fill_(3)", "x.clamp_(max=5)", "x.neg_()"),
    *("x.masked_fill_(y > 0, 1)", "x.select(d, 0).zero_()", "x.scatter_(d, order(x, d)[:1], 1)"),
    *("x[..., -1:].add_(1)", "x.index_put_([order(x, 0).flatten()[:1]], x[0].clone())"),
)


def order(x, dim):
    """A permutation of each line, which is known only at run time."""
    return x.argsort(dim=dim, stable=True)


def _tensor(rng):
    return drawn(rng, rng.choice(_SHAPES), rng.choice(_DTYPES))


def drawn(rng, shape, dtype):
    low, high = {torch.bool: (0, 2), torch.uint8: (0, 256), torch.int8: (-128, 128)}.get(dtype, (-20, 21))
    x = torch.tensor([rng.randrange(low, high) for _ in range(torch.Size(shape).numel())]).reshape(shape)
    return (x / 4 if dtype.is_floating_point else x).to(dtype)


def _function(steps, inputs):
    def function(*tensors):
        # A change to an input is not returned, so each call starts from the same ones.
        values = [*(tensor.clone() for tensor in tensors[:inputs]), *tensors[inputs:]]
        for text, x, y, d, n, t in steps:
            names = {"x": values[x], "y": values[y], "d": d, "n": n, "t": t}
            values.append(eval(text, {"torch": torch, "functional": functional, "order": order}, names))
        return values[inputs:]

    return function


def is_exact(case):
    """Whether every value is a small multiple of 1/64, in a call and in the next."""
    try:
        results = [tensor.double() for call in case.expect() for tensor in call]
    except (RuntimeError, IndexError, TypeError, ValueError):
        return False
    return all(
        result.numel() and ((result * 64).frac() == 0).all() and result.abs().max() < 2**15
        for result in results
    )


def program(seed):
    rng = random.Random(seed)
    inputs, buffers = ([_tensor(rng) for _ in range(rng.randint(*counts))] for counts in ((1, 3), (0, 2)))
    steps, length = [], rng.randint(3, 8)
    while True:
        count = len(inputs) + len(buffers) + len(steps)
        text = rng.choice(rng.choice((_ARITHMETIC, _ARITHMETIC, _ALONG, _VIEWS, _WRITES)))
        x, y = (max(rng.randrange(count), rng.randrange(-count, count)) for _ in range(2))
        step = (
            text,
            x,
            y,
            rng.randint(-3, 2),
            rng.choice((2, 3, 100, 0.5, -1.25, True)),
            rng.choice(_DTYPES),
        )
        case = Case(f"program {seed}", _function([*steps, step], len(inputs)), inputs, buffers)
        if is_exact(case):
            steps.append(step)
        if len(steps) == length:
            return case


def samples(name, _):
    first = int(name.partition(".")[2]) * _IN_A_GROUP
    return [program(seed) for seed in range(first, first + _IN_A_GROUP)]
