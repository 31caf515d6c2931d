"""The scale and the zero point of a group of weights. Arrays hold a group in each column."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pipeline_ir.dtypes import Array

_F32 = np.finfo(np.float32)


class Grid(NamedTuple):
    scales: Array
    zeros: Array

    def at(self, index: Any) -> "Grid":
        return Grid(self.scales[index], self.zeros[index])


@dataclass(frozen=True)
class Coding:
    """A weight is `level * scale`, and its code is `level + zero`, from `least` to `most`."""

    bits: int
    least: int
    most: int
    has_zeros: bool
    # How many weights of a row share a scale. The last group may be short.
    group: int
    # The scales to try, as multiples of that which just covers a group.
    stretches: tuple[float, ...]

    @property
    def largest_level(self) -> int:
        return self.most - self.least * self.has_zeros

    def covering_scales(self, weights: Array) -> tuple[Array, Array]:
        """Also the middle of each group's range. Neither overflows."""
        low, high = np.minimum(weights.min(0), 0) / 2, np.maximum(weights.max(0), 0) / 2
        if self.has_zeros:
            return (high - low) / ((self.most - self.least) / 2), high + low
        return np.maximum(high, -low) / (self.most / 2), np.zeros_like(low)

    def fit(self, weights: Array, importance: Array | None = None) -> Grid:
        """Of the grids tried, that with the least sum of squared errors times their rows' `importance`."""
        covering, middle = self.covering_scales(weights)
        stretches = np.array(self.stretches, np.float32)[:, None]
        scales = np.where(covering > 0, covering * stretches, 1).astype(np.float32)
        scales = _in_16_bits(np.clip(scales, _F32.tiny, _F32.max / (1 + self.largest_level)))
        zeros = np.clip(np.rint((self.least + self.most) / 2 - middle / scales), self.least, self.most)
        importance = np.ones(len(weights), np.float32) if importance is None else importance
        errors = np.empty_like(scales)
        for number, (scale, zero) in enumerate(zip(scales, zeros, strict=True)):
            exact = weights / scale
            exact -= self.levels(exact, zero)
            exact *= exact
            # Not a matmul, whose order of summing depends on the processor and its threads.
            errors[number] = np.einsum("k,kn->n", importance, exact)
        best = np.argmin(errors * (scales / scales[0]) ** 2, 0)
        return Grid(scales, zeros).at((best, np.arange(len(best))))

    def levels(self, exact: Array, zeros: Array) -> Array:
        """The nearest that have a code."""
        levels = np.rint(exact)
        np.maximum(levels, self.least - zeros, out=levels)
        return np.minimum(levels, self.most - zeros, out=levels)


INT4 = Coding(4, -8, 7, has_zeros=True, group=32, stretches=(1, 0.97, 1.03, 0.94, 0.91, 0.88))
INT8 = Coding(8, -128, 127, has_zeros=True, group=64, stretches=(1, 1.008, 1.016))
# A zero point would take these out of a byte, and so out of the instructions that multiply bytes.
SYMMETRIC_INT8 = replace(INT8, least=-127, has_zeros=False)


def _in_16_bits(scales: Array) -> Array:
    """Rounded up to bf16, which has the range of f32. The back end stores such scales in half the space."""
    return ((scales.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
