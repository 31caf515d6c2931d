"""Running totals along an axis: `cumsum`, `cumprod`, `cummax` and their like."""

from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.lines import Combine, Point, as_position, combiner, on_line, per_point
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.movement import flip, pad, replace_axis
from pipeline._tensor_ops.reductions import identity_of
from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.sizes import maximum, most

# A scan of up to `_SHORT` elements is one op. A longer one works in blocks, so that no loop is long.
_SHORT, _BLOCK = 128, 32


def scan(x: Tensor, axis: int, combine: str | Combine) -> Tensor:
    """The running `combine(total, element)`, which must be associative. "add" gives `cumsum`."""
    return _scan(compact(x, [axis]), axis, combiner(combine))


def cumulative(x: Tensor, axis: int, combine: str, *, exclusive: bool, reverse: bool) -> Tensor:
    """`scan`, which may start from the end, or leave each element out of its own total."""
    if x.size == 0:
        return x
    reversed_axes = [axis] if reverse else []
    terms = flip(widened(x), reversed_axes)
    if exclusive:
        before, after = (replace_axis((0,) * x.rank, axis, amount) for amount in (1, -1))
        terms = pad(terms, before, after, identity_of(combine, terms.dtype))
    return cast(flip(scan(terms, axis, combine), reversed_axes), x.dtype)


def _scan(x: Tensor, axis: int, combine: Combine) -> Tensor:
    """Each element combines the scanned totals of the blocks before its own with its part of that block."""

    def total(at: Point, first: Scalar, last: Scalar) -> Scalar:
        def step(position: Scalar, so_far: Scalar) -> list[Scalar]:
            return [combine(so_far, on_line(x, at, axis, position + 1))]

        return for_loop(first, last, [on_line(x, at, axis, first)], step)[0]

    if most(x.shape[axis]) <= _SHORT:
        return per_point(x.shape, x.dtype, lambda at: total(at, as_position(0), at[axis]))

    def block_total(at: Point) -> Scalar:
        first = at[axis] * _BLOCK
        return total(at, first, first + (_BLOCK - 1))

    blocks = replace_axis(x.shape, axis, maximum(x.shape[axis] - 1, 0) // _BLOCK)
    carries = _scan(per_point(blocks, x.dtype, block_total), axis, combine)

    def with_carry(at: Point) -> Scalar:
        block = at[axis] / _BLOCK
        own = total(at, block * _BLOCK, at[axis])
        earlier = on_line(carries, at, axis, block.binary("max", 1) - 1)
        return own.where(block.compare("eq", 0), combine(earlier, own))

    return per_point(x.shape, x.dtype, with_carry)
