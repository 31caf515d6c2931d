"""A quantized linear, y = x @ dequantize(W).T + bias, whose operands every engine can hold exactly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# w8: int8 weights with a scale for each output. w8a8: the same, with x quantized inside the graph by a
# static scale. w4: int4 weights with a scale for each group of inputs.
SCHEMES = ("w8", "w4", "w8a8")
GROUP = 32
X_SCALE = np.float32(1 / 64)


@dataclass(frozen=True)
class Linear:
    scheme: str
    m: int
    k: int
    n: int

    @staticmethod
    def of(scheme: str, m: int, k: int, n: int) -> "Linear":
        """For W4, K is rounded up to whole groups."""
        return Linear(scheme, m, k + -k % GROUP if scheme == "w4" else k, n)

    def __str__(self) -> str:
        return f"{self.scheme} {self.m}x{self.k}x{self.n}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    @property
    def bits(self) -> int:
        return 4 if self.scheme == "w4" else 8

    @cached_property
    def x(self) -> Array:
        """Never near a rounding tie, on which engines might differ."""
        random = np.random.default_rng(0)
        levels = random.integers(-127, 128, (self.m, self.k)) + random.uniform(-0.4, 0.4, (self.m, self.k))
        return (levels * X_SCALE).astype(np.float32)

    @cached_property
    def codes(self) -> Array:
        """[N, K]"""
        low, high = (-8, 7) if self.bits == 4 else (-127, 127)
        return np.random.default_rng(1).integers(low, high + 1, (self.n, self.k), np.int8)

    @cached_property
    def scales(self) -> Array:
        """[N, groups] for W4, and otherwise [N, 1]. They are exact in f16, which is all that ggml stores."""
        shape = (self.n, self.k // GROUP if self.bits == 4 else 1)
        scales = np.random.default_rng(2).uniform(0.05, 0.15, shape) / 2 ** (self.bits - 1)
        return scales.astype(np.float16).astype(np.float32)

    @cached_property
    def bias(self) -> Array:
        return np.random.default_rng(3).standard_normal(self.n, np.float32)

    def blocks(self) -> tuple[Array, Array]:
        """The codes as [N, blocks, GROUP], padded with zeros, and their scales as [N, blocks]."""
        codes = np.pad(self.codes, ((0, 0), (0, -self.k % GROUP))).reshape(self.n, -1, GROUP)
        return codes, np.broadcast_to(self.scales, codes.shape[:2]).copy()

    def expected(self) -> Array:
        x = np.round(self.x / X_SCALE) * X_SCALE if self.scheme == "w8a8" else self.x
        codes = self.codes.reshape(self.n, self.scales.shape[1], -1)
        weights = (codes * self.scales[..., None].astype(np.float64)).reshape(self.n, self.k)
        return x @ weights.T + self.bias


def pack_pairs(codes: Array) -> Array:
    """Two 4-bit neighbours in each byte, the first in the low half."""
    nibbles = codes.astype(np.uint8) & 15
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4
