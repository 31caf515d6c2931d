"""Reshapes, transposes and broadcasts."""

import math
from collections.abc import Sequence

from pipeline._tensor_ops.conditions import require_equal_products
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.relayout import reshaped
from pipeline._tensor_ops.tensor import Shape, Tensor, full
from pipeline_errors import ModelError
from pipeline_ir import tensors
from pipeline_ir.sizes import is_ranged


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    target = tuple(x.size // (1 if known == 0 else known) if size == -1 else size for size in shape)
    if math.prod(target) != x.size:
        message = f"a tensor of shape {x.shape} cannot be reshaped to {tuple(shape)}"
        require_equal_products(x.shape, target, message)
    if target == x.shape:
        return x
    if is_ranged(x.shape, target):
        return reshaped(x, target)
    if x.known is not None:
        return x.folded(x.known.reshape(target))
    return Tensor(tensors.reshape(x.value, target), x.dtype)


def replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector or a scalar, shaped to broadcast along one axis of a tensor of that rank."""
    return reshape(vector, () if vector.size == 1 else (vector.size, *[1] * (rank - axis - 1)))


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    if sorted(permutation) != list(range(x.rank)):
        raise ModelError(f"{list(permutation)} does not permute the axes of a tensor of rank {x.rank}")
    if list(permutation) == sorted(permutation):
        return x
    if x.known is not None and not x.is_ranged:
        return x.folded(x.known.transpose(permutation))
    return Tensor(
        tensors.transpose(x.padded, permutation), x.dtype, [x.extents[axis] for axis in permutation]
    )


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if x.known is not None and x.size == 1:
        return full(shape, x.known.reshape(()), x.dtype)
    return elementwise(lambda element: element, x, shape=shape)


def repeat(x: Tensor, axis: int, times: int) -> Tensor:
    """numpy's `repeat`: each element along the axis, so many times in a row."""
    if times == 1:
        return x
    size = x.shape[axis]
    spread = broadcast(
        reshape(x, replace_axis(x.shape, axis, size, 1)), replace_axis(x.shape, axis, size, times)
    )
    return reshape(spread, replace_axis(x.shape, axis, size * times))


def tile(x: Tensor, counts: Sequence[int]) -> Tensor:
    """numpy's `tile`, with a count for each axis. Any more counts add axes in front."""
    pairs = list(zip(counts, (*[1] * (len(counts) - x.rank), *x.shape), strict=True))
    apart = [n for count, size in pairs for n in ([size] if count == 1 else [1, size])]
    spread = [n for count, size in pairs for n in ([size] if count == 1 else [count, size])]
    return reshape(broadcast(reshape(x, apart), tuple(spread)), [count * size for count, size in pairs])
