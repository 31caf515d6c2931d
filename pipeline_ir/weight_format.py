"""How weights are stored, and how one is decoded."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.dtypes import Array, bit_width


class Field(NamedTuple):
    """One stored array. `run` neighbouring weights of a column share each of its elements."""

    element: str
    run: int = 1


@dataclass(frozen=True)
class WeightFormat:
    """Bit planes that hold each weight's code, and tables of what runs of weights share, such as scales.

    `decode` builds `arith` ops. It takes one element of each plane and then of each table, in their stored
    types, and gives the weight.
    """

    planes: tuple[str, ...]
    tables: tuple[Field, ...]
    decode: Callable[..., ir.Value]

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*map(Field, self.planes), *self.tables)

    @property
    def block(self) -> int:
        """The fewest weights that decode without any others."""
        return math.lcm(*(each.run for each in self.fields))


@dataclass(frozen=True)
class PackedWeights:
    """For each field of a format, an array `[batch, column, step // run]`.

    A table has size one along an axis where it does not change.
    """

    format: WeightFormat
    arrays: tuple[Array, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @property
    def plane_bytes(self) -> int:
        return math.prod(self.shape) * sum(map(bit_width, self.format.planes)) // 8

    def columns(self, part: slice) -> PackedWeights:
        return replace(self, arrays=tuple(x[:, part] if x.shape[1] > 1 else x for x in self.arrays))
