"""Compiles a PyTorch model, and compares it with the same model in eager mode."""

import copy
from contextlib import contextmanager
from unittest import mock

import torch
from torch._higher_order_ops import utils
from torch.utils import _pytree as pytree

import pipeline
from loops.harness import models_of
from pipeline._runtime.base_model import as_list


class Net(torch.nn.Module):
    """`function(self, x)`, with these layers and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            (self.register_buffer if torch.is_tensor(member) else self.add_module)(name, member)

    def forward(self, x):
        return self.function(self, x)


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _scan(step, carried, scanned, *_, **__):
    rows = []
    for row in zip(*scanned, strict=True):
        following, emitted = step(*carried, *row)
        carried = pytree.tree_leaves(following)
        rows.append(emitted)
    return following, pytree.tree_map(lambda *parts: torch.stack(parts), *rows)


def _while_loop(test, step, carried, _):
    while test(*carried):
        carried = step(*carried)
    return carried


@contextmanager
def in_plain_python():
    """PyTorch's own ops start Dynamo for each shape, which takes a second."""
    ops = torch.ops.higher_order
    with (
        mock.patch.object(utils, "_hop_compile_and_call", lambda function, args: function(*args)),
        mock.patch.object(type(ops.cond), "__call__", lambda _, holds, a, b, xs: (a if holds else b)(*xs)),
        mock.patch.object(type(ops.scan), "__call__", staticmethod(_scan)),
        mock.patch.object(type(ops.while_loop), "__call__", staticmethod(_while_loop)),
        torch.no_grad(),
    ):
        yield


def compare(net, inputs, source=None, tolerance=1e-5, **options):
    """Calls it on each input in turn. `source` is what to compile, if not the module. Also gives its IR."""
    examples = None if source else (inputs[0],)
    module = pipeline.lower(source or net, "imported", examples, **options)
    text, models, eager = str(module), models_of(module), copy.deepcopy(net)
    for x in inputs:
        with in_plain_python():
            expected = [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(eager(x))]
        for model in models:
            torch.testing.assert_close(
                as_list(model(x)), expected, rtol=tolerance, atol=tolerance, equal_nan=True
            )
    return text, models
