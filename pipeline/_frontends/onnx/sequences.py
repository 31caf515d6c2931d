"""A sequence is a list of parts: tensors, and runs of tensors whose number may be a range."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline._tensor_ops.gather import unstack
from pipeline._tensor_ops.movement import concat, move_axis, replace_axis, reshape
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


class Earlier:
    """In the body of a loop: all that the sequence held when the step began."""


Part = Tensor | Stacked | Earlier


def as_run(part: Part) -> Stacked:
    if isinstance(part, Earlier):
        raise CompileError("the steps of this loop can only append to the sequence that they carry")
    return part if isinstance(part, Stacked) else Stacked(reshape(part, (1, *part.shape)))


def length_of(parts: Sequence[Part]) -> Dim:
    runs = [as_run(part) for part in parts if not isinstance(part, Tensor)]
    return len(parts) - len(runs) + sum(run.whole.shape[run.axis] for run in runs)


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
