"""A batch of sequences, each with a length of its own."""

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import gather_elements
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.tensor import Tensor


def checked_lengths(lengths: Tensor, size: int) -> Tensor:
    """Sequence lengths, checked to lie from 0 to `size`: at compile time if they are known."""
    message = f"the length of a sequence is out of range for a size of {size}"
    if lengths.array is None:
        fits = compare("eq", lengths, elementwise(lambda length: length.clamp(0, size), lengths))
        return checked(lengths, fits, message)
    require_at_most(0, int(lengths.array.min(initial=0)), message)
    require_at_most(int(lengths.array.max(initial=0)), size, message)
    return lengths


def reverse_sequences(x: Tensor, lengths: Tensor, time: int, batch: int) -> Tensor:
    """What lies past a sequence's length stays in place."""
    steps = positions(x.shape[time], time, x.rank, lengths.dtype)
    lengths = along(checked_lengths(lengths, x.shape[time]), batch, x.rank)
    sources = elementwise(
        lambda t, n: (n - t - 1).where(t.compare("lt", n), t), steps, lengths, shape=x.shape
    )
    return gather_elements(x, sources, time)
