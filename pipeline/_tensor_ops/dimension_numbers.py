"""XLA's gather and scatter, whose *dimension numbers* say what each axis of their operands is for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._tensor_ops.clamped import put_windows, take_windows, window_at
from pipeline._tensor_ops.gather import unstack
from pipeline._tensor_ops.lines import CombineAll
from pipeline._tensor_ops.loops import Access
from pipeline._tensor_ops.movement import replace_axis, reshape, transpose
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.tensor import Shape, Tensor


@dataclass(frozen=True)
class DimensionNumbers:
    # The axes of the result, or of the updates, that run along a window. The others are the indices' batch.
    window: Sequence[int]
    # The operand's axes along which a window has one element, and no axis.
    collapsed: Sequence[int]
    # The operand's axis for each number of an index vector, and the indices' axis that holds those numbers.
    indexed: Sequence[int]
    index_vector: int
    # Axes of the operand, and those of the indices that step with them.
    operand_batching: Sequence[int] = ()
    index_batching: Sequence[int] = ()

    def spanned(self, rank: int) -> list[int]:
        """The operand's axis for each of `window`."""
        return [axis for axis in range(rank) if axis not in (*self.collapsed, *self.operand_batching)]

    def batch(self, indices: Tensor) -> Shape:
        return replace_axis(indices.shape, self.index_vector)

    def starts(self, indices: Tensor) -> dict[int, Tensor]:
        """By the operand's axis. Each has the batch's shape."""
        columns = [indices] if self.index_vector == indices.rank else unstack(indices, self.index_vector)
        return dict(zip(self.indexed, columns, strict=True))

    def batching(self) -> dict[int, int]:
        """From an axis of the operand to one of the batch."""
        in_batch = (axis - (axis > self.index_vector) for axis in self.index_batching)
        return dict(zip(self.operand_batching, in_batch, strict=True))


def gather_windows(x: Tensor, indices: Tensor, numbers: DimensionNumbers, lengths: Shape) -> Tensor:
    """A window that would reach outside `x` moves until it fits."""
    batch, starts = numbers.batch(indices), numbers.starts(indices)
    loops = dict(zip(numbers.spanned(x.rank), numbers.window, strict=True))
    batch_loops = [loop for loop in range(len(batch) + len(loops)) if loop not in numbers.window]
    sizes = dict(zip(batch_loops, batch, strict=True)) | {loop: lengths[axis] for axis, loop in loops.items()}
    shape = tuple(sizes[loop] for loop in sorted(sizes))
    if all(size == 1 for size in batch):
        return reshape(window_at(x, starts, lengths), shape)
    coordinates: dict[int, int | Access] = {axis: (start, batch_loops) for axis, start in starts.items()}
    coordinates |= {axis: batch_loops[along] for axis, along in numbers.batching().items()}
    return take_windows(x, coordinates, lengths, loops, shape)


def scatter_windows(
    xs: Sequence[Tensor],
    indices: Tensor,
    updates: Sequence[Tensor],
    numbers: DimensionNumbers,
    combine: CombineAll | None,
    *,
    is_unique: bool = False,
) -> list[Tensor]:
    """As `put_windows`: an element that would land outside is dropped. `combine` takes the updates first."""
    batch, given = numbers.batch(indices), updates[0].shape
    lengths = {
        axis: given[own] for axis, own in zip(numbers.spanned(xs[0].rank), numbers.window, strict=True)
    }
    order = [*(axis for axis in range(len(given)) if axis not in numbers.window), *numbers.window]
    shape = (*batch, *(lengths.get(axis, 1) for axis in range(xs[0].rank)))
    starts = numbers.starts(indices) | {
        axis: positions(batch[along], along, len(batch), np.int32)
        for axis, along in numbers.batching().items()
    }
    windows = [reshape(transpose(update, order), shape) for update in updates]
    is_one_each = all(size == 1 or axis in numbers.batching().values() for axis, size in enumerate(batch))
    return put_windows(xs, starts, windows, combine, is_unique=is_unique or is_one_each)
