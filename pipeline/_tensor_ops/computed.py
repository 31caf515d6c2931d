"""Sizes that a model computes as tensors. Each costs a wait, so only what is really new is measured."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, compare
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.measured import measure, short_name
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import sizes
from pipeline_ir.inference import Inference
from pipeline_ir.sizes import Dim, Size

# A bound past this is one of a type, or stands for infinity.
_LARGEST_INFERRED = 1 << 24

_STEP_COUNTS: ContextVar[tuple[tuple[Tensor, Dim], ...]] = ContextVar("step_counts", default=())


@contextmanager
def stepping(number: Tensor, count: Dim | None) -> Iterator[None]:
    """Around the body of a loop, whose step has that number. The loop takes at most `count` steps."""
    added = [(number, count)] if count is not None and number.known is None else []
    token = _STEP_COUNTS.set((*_STEP_COUNTS.get(), *added))
    try:
        yield
    finally:
        _STEP_COUNTS.reset(token)


def size_from(count: Tensor, name: str, least: int = 0, most: int | None = None) -> Dim:
    """The one integer in `count`, which must be `least` or more. It is known to be at most `most`."""
    too_small = f"{short_name(name)} is under {least}"
    if count.known is not None:
        return measure(count, name, least)
    inference, count = _inference(), _as_number(cast(count, np.int64))
    found = inference.element(count.padded)
    if (size := inference.known(found.formula)) is not None:
        require_at_most(least, size, too_small)
        return sizes.maximum(size, least)
    # An op that takes a negative count for zero may have measured it.
    if found.formula is not None and (size := inference.known(sizes.maximum(found.formula, 0))) is not None:
        require(compare("ge", count, least), too_small)
        return sizes.maximum(size, least)
    bounds = [int(found.high)] * (found.high <= _LARGEST_INFERRED) + ([] if most is None else [most])
    return measure(count, name, max(least, int(found.low)), min(bounds, default=None))


def sizes_from(counts: Sequence[Tensor], name: str, least: int = 0, most: int | None = None) -> list[Dim]:
    """`size_from` for the sizes of a shape. Each has a name, and so a bound, of its own."""
    return [size_from(x, axis_name(name, axis, len(counts)), least, most) for axis, x in enumerate(counts)]


def axis_name(name: str, axis: int, rank: int) -> str:
    return name if rank == 1 else f"{name}.{axis}"


def elements_of(x: Tensor) -> list[Tensor]:
    """Each element as a tensor of rank 0."""
    flat = reshape(x, [x.size])
    return [take_known(flat, position, 0) for position in range(x.size)]


def known_size(x: Tensor) -> Dim | None:
    """Its one element, if that is a whole number that needs no measuring."""
    if x.known is not None and not is_floating(x.dtype):
        number = x.known.flat[0]
        return number if isinstance(number, Size) else int(number)
    inference = _inference()
    return inference.known(inference.element(_as_number(x).padded).formula)


def span_of(x: Tensor) -> tuple[float, float]:
    """The least and the greatest that its one element can be."""
    return _inference().element(_as_number(x).padded)[:2]


def is_at_most(x: Tensor, limit: Dim) -> bool:
    """Whether that holds for its one element in every call."""
    inference = _inference()
    return inference.is_at_most(inference.element(_as_number(x).padded), limit)


def _as_number(x: Tensor) -> Tensor:
    """In a type whose sign the IR shows."""
    return reshape(x if is_floating(x.dtype) else cast(x, np.int64), ())


def _inference() -> Inference:
    return Inference({number.padded: count for number, count in _STEP_COUNTS.get()})
