"""Runs a PyTorch function through the compiler, and compares with PyTorch itself."""

from collections import Counter

import numpy as np
import torch
from torch.utils import _pytree as pytree

import pipeline
from pipeline._frontends.common.functions import module_ops


class Function(torch.nn.Module):
    """A function of its inputs, with `buffers` as the model's own tensors after them."""

    def __init__(self, function, *buffers):
        super().__init__()
        self.function, self.count = function, len(buffers)
        for position, buffer in enumerate(buffers):
            self.register_buffer(f"buffer{position}", buffer)

    def forward(self, *inputs):
        return self.function(*inputs, *(getattr(self, f"buffer{number}") for number in range(self.count)))


def floats(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def integers(limit, *shape, seed=0):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def imported(model, *inputs, **options):
    return pipeline.lower(model, "imported", inputs or None, **options)


def op_counts(module):
    return Counter(op.name for op in module_ops(module))


def assert_close(results, expected, tolerance=1e-5):
    """Integers and booleans must be equal. So must floats, at a tolerance of zero."""
    results, expected = pytree.tree_leaves(results), pytree.tree_leaves(expected)
    for result, wanted in zip(results, expected, strict=True):
        result = torch.from_numpy(result) if isinstance(result, np.ndarray) else result
        bound = tolerance if wanted.is_floating_point() else 0
        torch.testing.assert_close(result, wanted, rtol=bound, atol=bound, equal_nan=True)


def check(model, *inputs, tolerance=1e-5, **options):
    """Checks the imported IR on the reference, and returns it."""
    module = imported(model, *inputs, **options)
    with torch.no_grad():
        expected = model(*(tensor.clone() for tensor in inputs))
    assert_close(pipeline.load(module, "reference")(*inputs), expected, tolerance)
    return module


def check_on_device(model, *inputs, driver, tolerance=1e-5, **options):
    """Checks on the reference and on Vulkan. Returns the imported IR and the artifact."""
    module = check(model, *inputs, tolerance=tolerance, **options)
    artifact = pipeline.compile(module, target=driver.target)
    with torch.no_grad(), pipeline.load(artifact) as loaded:
        assert_close(loaded(*inputs), model(*(tensor.clone() for tensor in inputs)), tolerance)
    return module, artifact
