"""Joining tensors."""

from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement.reshapes import replace_axis, reshape
from pipeline._tensor_ops.movement.slices import ReadAlong, tabulate_along
from pipeline._tensor_ops.relayout import resized, with_extents
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir import tensors
from pipeline_ir.sizes import Axis, is_ranged, padded_shape


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """A `tensor.concat` if each part starts at a fixed position, and otherwise a copy that selects."""
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.size != 0] or parts
    first, last = parts[0], parts[-1]
    across = [replace_axis(part.shape, axis) for part in parts]
    kinds = {(part.rank, part.dtype) for part in parts}
    if len(kinds) > 1 or not all(are_alike(across[0], shape) for shape in across):
        raise ModelError(f"the shapes {[part.shape for part in parts]} cannot be joined along axis {axis}")
    if len(parts) == 1:
        return first
    arrays = [part.known for part in parts if part.known is not None and not part.is_ranged]
    if len(arrays) == len(parts):
        return first.folded(np.concatenate(arrays, axis))
    length = sum(part.shape[axis] for part in parts)

    def element(position: Scalar, read: ReadAlong) -> Scalar:
        result, start = read(first, position), first.shape[axis]
        for part in parts[1:]:
            result = read(part, position - start).where(position.compare("ge", start), result)
            start += part.shape[axis]
        return result

    if is_ranged(part.shape[axis] for part in parts[:-1]):
        return tabulate_along(first, axis, length, element)

    def extents(own_length: int) -> list[Axis]:
        return [*last.extents[:axis], own_length, *last.extents[axis + 1 :]]

    whole = tensors.concat([with_extents(part, extents(part.shape[axis])).padded for part in parts], axis)
    return Tensor(resized(whole, padded_shape(extents(length))), first.dtype, extents(length))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis %= parts[0].rank + 1
    return concat([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)
