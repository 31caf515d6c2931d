"""A reshape to sizes that depend on the data. Only those that the others leave open are measured."""

import functools
import math
from collections.abc import Sequence

from pipeline._tensor_ops.arithmetic import compare, multiply, where
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import axis_name, known_size, size_from, span_of
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.sizes import least, most

# In elements. Past this, the sizes need the user's bounds.
_MOST_RESERVED = 1 << 24


def computed_reshape(x: Tensor, counts: Sequence[Tensor], name: str, operand: str) -> Tensor:
    """One of the sizes may be -1. `operand` names the tensor that they come from."""
    known = list(map(known_size, counts))
    if not (unknown := [axis for axis, size in enumerate(known) if size is None]):
        return reshape(x, [size for size in known if size is not None])
    counts = _without_wildcard(x, counts)
    others = math.prod(size for size in known if size not in (None, -1))
    if len(unknown) == 1 and -1 not in known and least(others) > 0:
        result = reshape(x, [-1 if size is None else size for size in known])
        message = f"a tensor of shape {x.shape} cannot be reshaped to the shape in '{operand}'"
        require(compare("eq", counts[unknown[0]], result.shape[unknown[0]]), message)
        return result
    longest = most(x.size) // max(least(others), 1)
    # Memory is reserved for all the bounds at once. An empty tensor bounds nothing.
    reserved = longest ** (len(unknown) + known.count(-1)) * most(others)
    bound = longest if 0 < reserved <= _MOST_RESERVED else None

    def measured(axis: int) -> int:
        return size_from(counts[axis], axis_name(name, axis, len(known)), min(least(x.size), 1), bound)

    return reshape(x, [measured(axis) if size is None else size for axis, size in enumerate(known)])


def _without_wildcard(x: Tensor, counts: Sequence[Tensor]) -> Sequence[Tensor]:
    """With what a -1 stands for."""
    if all(count.known is not None or span_of(count)[0] >= 0 for count in counts):
        return counts
    product = functools.reduce(multiply, counts)
    rest = elementwise(lambda negated: negated.like(x.size) / (-negated).binary("max", 1), product)
    return [
        count if span_of(count)[0] >= 0 else where(compare("ne", count, -1), count, rest) for count in counts
    ]
