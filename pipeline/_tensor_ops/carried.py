"""What a loop carries from step to step, whose sizes may change.

A body is first built for the shapes that the loop starts with. If it gives others, it is built again, each
time under a weaker assumption about the sizes that broke the last one:

    fixed      the size stays
    steady     each step adds the same amount, as a concat does. The size is a formula of the steps so far.
    free       the size goes round the loop beside its tensor, and each step measures it
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.drafts import is_outer, symbols_so_far
from pipeline._tensor_ops.measured import bound_of, measure
from pipeline._tensor_ops.relayout import resized, with_extents
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_ir.sizes import Axis, Dim, least, most, padded_shape

# The position of a tensor among those that are carried, and one of its axes.
Place = tuple[int, int]


@dataclass(frozen=True)
class _Steady:
    growth: Dim


@dataclass(frozen=True)
class _Free:
    # The first place that has this same size in every step. One measurement serves them all.
    leader: Place
    # Where the bound comes from: the sizes seen so far, the most that a step adds, or the user.
    basis: Literal["seen", "growth", "user"]
    bound: int = 0
    growth: int = 0


@dataclass(frozen=True)
class Carried:
    initial: Sequence[Tensor]
    name: str
    # The most steps that the model lets the loop take.
    most_steps: int | None
    # The sizes that are not fixed.
    laws: Mapping[Place, _Steady | _Free] = field(default_factory=dict)
    outer_symbols: int = field(default_factory=lambda: len(symbols_so_far()))

    @property
    def follows_steps(self) -> bool:
        """Whether `unpacked` needs to know how many steps are done."""
        return any(isinstance(law, _Steady) for law in self.laws.values())

    def is_outer(self, *dims: Dim) -> bool:
        """Whether these sizes are known ahead of the loop."""
        return is_outer(self.outer_symbols, *dims)

    def packed(self, tensors: Sequence[Tensor]) -> list[ir.Value]:
        """As values of the same types in every step: the tensors, and then their free sizes."""
        values = []
        for position, x in enumerate(tensors):
            own = {axis: x.shape[axis] for index, axis in self.laws if index == position}
            room = {axis: self._capacity((position, axis)) for axis in own}
            padded = padded_shape(self._axes(position, room))
            if x.size == 0:
                values.append(Tensor(np.broadcast_to(np.zeros((), x.dtype), padded), x.dtype).padded)
            else:
                values.append(resized(with_extents(x, self._axes(position, own)).padded, padded))
        return values + [constant(_size_at(tensors, place), np.int32).padded for place in self._leaders]

    def unpacked(self, values: Sequence[ir.Value], steps: Dim) -> list[Tensor]:
        counts = zip(self._leaders, values[len(self.initial) :], strict=False)
        free = {
            place: measure(Tensor(count, np.int32), self._size_name, 0, self._capacity(place))
            for place, count in counts
        }
        now = {
            place: free[law.leader] if isinstance(law, _Free) else self._after(place, law, steps)
            for place, law in self.laws.items()
        }
        tensors = []
        for position, (x, value) in enumerate(zip(self.initial, values, strict=False)):
            axes = self._axes(
                position, {axis: size for (index, axis), size in now.items() if index == position}
            )
            tensors.append(Tensor(resized(value, padded_shape(axes)), x.dtype, axes))
        return tensors

    def revised(self, before: Sequence[Shape], after: Sequence[Shape]) -> Carried | None:
        """None if a step from the one shapes to the others keeps to what was assumed."""
        laws, leaders = dict[Place, _Steady | _Free](), dict[tuple[Dim, ...], Place]()
        for position, shapes in enumerate(zip(before, after, strict=True)):
            for axis, (old, new) in enumerate(zip(*shapes, strict=True)):
                if (place := (position, axis)) in self.laws or old != new:
                    leader = leaders.setdefault((_size_at(self.initial, place), old, new), place)
                    laws[place] = laws.get(leader) or self._law_for(place, old, new)
        return None if laws == self.laws else replace(self, laws=laws)

    def _law_for(self, place: Place, old: Dim, new: Dim) -> _Steady | _Free:
        law, first, growth = self.laws.get(place), _size_at(self.initial, place), new - old
        if law is None and self.is_outer(growth):
            if least(growth) >= 0 or (self.most_steps and least(first + growth * self.most_steps) >= 0):
                return _Steady(growth)
        elif isinstance(law, _Steady) and growth == law.growth:
            return law
        if not isinstance(law, _Free):
            return _Free(place, "seen", max(most(first), most(new)))
        if law.basis == "user" or most(new) <= law.bound or most(growth) <= law.growth:
            return replace(law, leader=place)
        if law.basis == "seen" and self.most_steps is not None:
            return _Free(place, "growth", most(first) + most(growth) * self.most_steps, most(growth))
        return _Free(place, "user")

    @property
    def _leaders(self) -> list[Place]:
        return [place for place, law in self.laws.items() if isinstance(law, _Free) and law.leader == place]

    @property
    def _size_name(self) -> str:
        return f"{self.name}.size"

    def _capacity(self, place: Place) -> int:
        if isinstance(law := self.laws[place], _Free):
            return bound_of(self._size_name, None if law.basis == "user" else law.bound)
        last = self._after(place, law, bound_of(self.name, self.most_steps))
        return max(most(_size_at(self.initial, place)), most(last))

    def _after(self, place: Place, law: _Steady, steps: Dim) -> Dim:
        return _size_at(self.initial, place) + law.growth * steps

    def _axes(self, position: int, changing: Mapping[int, Dim]) -> list[Axis]:
        return [changing.get(axis, extent) for axis, extent in enumerate(self.initial[position].extents)]


def _size_at(tensors: Sequence[Tensor], place: Place) -> Dim:
    return tensors[place[0]].shape[place[1]]
