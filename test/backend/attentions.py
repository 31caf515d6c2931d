"""Attention over grouped heads as IR, with random inputs and numpy's result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backend.harness import compiled, module_of, run
from pipeline._tensor_ops.attention import attention
from pipeline._tensor_ops.tensor import Tensor
from support.tools import validate_shaders

MASKS = ("none", "causal", "window", "scattered", "additive", "lowest")


@dataclass(frozen=True)
class Attention:
    """`groups` of `heads` share their keys. Under a mask the queries are the last of `valid` keys."""

    groups: int
    heads: int
    queries: int
    keys: int
    depth: int
    width: int
    mask: str = "none"
    valid: int = 0
    dtype: type = np.float32

    @cached_property
    def inputs(self):
        """They are exact in f16. What no query can see is NaN."""
        random = np.random.default_rng(0)
        q = random.standard_normal((self.groups * self.heads, self.queries, self.depth)).astype("f2") * 2
        k, v = (
            random.standard_normal((self.groups, self.keys, n)).astype("f2") for n in (self.depth, self.width)
        )
        if self.mask == "none":
            return [array.astype(self.dtype) for array in (q, k, v)]
        valid = self.valid or self.keys
        age = np.arange(valid - self.queries, valid)[:, None] - np.arange(self.keys)
        mask = (age >= 0) & (age < (11 if self.mask == "window" else self.keys))
        if self.mask in ("scattered", "additive", "lowest"):
            mask = mask & (random.random((len(q), *mask.shape)) < 0.5)
            mask[0, 0] = False
        if self.mask in ("additive", "lowest"):
            hidden = np.finfo(self.dtype).min if self.mask == "lowest" else -np.inf
            mask = np.where(mask, random.standard_normal(mask.shape), hidden).astype(self.dtype)
        if self.mask != "lowest":
            k[:, valid:] = v[:, valid:] = np.nan
        return [*(array.astype(self.dtype) for array in (q, k, v)), mask]

    def module(self):
        def body(*inputs):
            q, k, v, *masks = map(Tensor.of, inputs)
            return attention(q, k, v, masks, zeroes_empty_rows=True).value

        return module_of(body, *self.inputs)

    def expected(self):
        q, k, v = (np.nan_to_num(array.astype("f4")) for array in self.inputs[:3])
        logits = q @ k.repeat(self.heads, 0).mT / np.float32(self.depth**0.5)
        for mask in self.inputs[3:]:
            logits = np.where(mask, logits, -np.inf) if mask.dtype == bool else logits + mask
        with np.errstate(invalid="ignore"):
            weights = np.exp(logits.astype("f8") - logits.max(-1, keepdims=True))
            return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v.repeat(self.heads, 0)


def check(attention, device, target, config=None, **options):
    """Each row is held to the bound by itself, so a blind one must be exactly zero."""
    artifact = compiled(attention.module(), target, config, **options)
    validate_shaders(artifact.shaders, uses_matrices(artifact))
    result, expected = run(artifact, *attention.inputs, device=device), attention.expected()
    is_exact = attention.dtype == np.float32 and not uses_matrices(artifact)
    errors, sizes = (np.linalg.norm(array, axis=-1) for array in (result - expected, expected))
    assert (errors <= (1e-5 if is_exact else 2e-3) * sizes).all()
    return artifact


def uses_matrices(artifact):
    return "cooperative_matrix" in artifact.manifest.features
