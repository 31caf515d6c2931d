"""A sequence is a list of parts: tensors, and runs of tensors whose number may be a range."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.gather import take, unstack
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.movement import concat, move_axis, narrowed, replace_axis, reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.selection import under_mask
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError
from pipeline_ir.sizes import Dim


@dataclass(frozen=True, eq=False)
class Stacked:
    """Neighbours in a sequence that are the slices of one tensor."""

    whole: Tensor
    axis: int = 0

    @property
    def item_shape(self) -> Shape:
        return replace_axis(self.whole.shape, self.axis)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Neighbours that differ in size along one axis. They are the rows of `whole`, cut to `lengths`."""

    whole: Tensor
    along: int
    lengths: Tensor

    def joined(self, name: str) -> Tensor:
        rows = move_axis(self.whole, self.along + 1, 1)
        mask = compare("lt", positions(rows.shape[1], 1, 2, np.int32), reshape(self.lengths, (-1, 1)))
        return move_axis(under_mask(rows, 0, mask, name), 0, self.along)

    def at(self, position: Tensor, name: str) -> Tensor:
        row = take(self.whole, position, 0)
        length = measure(take(self.lengths, position, 0), name, 0, row.shape[self.along])
        return narrowed(row, self.along, 0, length)


class Earlier:
    """In the body of a loop: all that the sequence held when the step began."""

    REFUSAL = "the steps of this loop can only append to the sequence that they carry"


Part = Tensor | Stacked | Ragged | Earlier


def as_run(part: Part) -> Stacked:
    if isinstance(part, Earlier):
        raise CompileError(Earlier.REFUSAL)
    if isinstance(part, Ragged):
        raise CompileError(
            f"the tensors of this sequence differ in size, and can only be joined on axis {part.along}"
        )
    return part if isinstance(part, Stacked) else Stacked(reshape(part, (1, *part.shape)))


def length_of(parts: Sequence[Part]) -> Dim:
    def count(part: Part) -> Dim:
        if isinstance(part, Tensor | Ragged):
            return 1 if isinstance(part, Tensor) else part.lengths.size
        return (run := as_run(part)).whole.shape[run.axis]

    return sum(map(count, parts))


def tensors_of(parts: Sequence[Part]) -> list[Tensor]:
    """For a sequence of a fixed length."""

    def items(part: Part) -> list[Tensor]:
        return [part] if isinstance(part, Tensor) else unstack((run := as_run(part)).whole, run.axis)

    return [x for part in parts for x in items(part)]


def as_one_run(parts: Sequence[Part]) -> Stacked:
    """For a sequence that is not empty."""
    first, *others = runs = list(map(as_run, parts))
    if other := next((run for run in others if run.item_shape != first.item_shape), None):
        shapes = f"{list(first.item_shape)} and {list(other.item_shape)}"
        raise CompileError(f"the tensors of this sequence must have one shape, not {shapes}")
    return Stacked(concat([move_axis(run.whole, run.axis, 0) for run in runs], 0)) if others else first


def as_rows(parts: Sequence[Part]) -> Tensor:
    run = as_one_run(parts)
    return move_axis(run.whole, run.axis, 0)
