"""Scatters. One that is dead is dropped."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops import scatter
from pipeline._tensor_ops.arithmetic import cast, limits
from pipeline._tensor_ops.indexing import combiner
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.relayout import compact, masked, with_extents
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.ranges import MAY_SKIP, SKIPPED
from pipeline_ir.sizes import is_ranged


def scattered(
    x: Tensor, indices: Tensor, updates: Tensor, axes: Sequence[int], combine: str = "none"
) -> Tensor:
    """`indices` is [N, len(axes)], and `updates` is [N, the other axes]. `combine` is "none" to overwrite."""
    x = compact(x, axes)
    indices = _checked(indices, [x.shape[axis] for axis in axes])
    rest = (extents for axis, extents in enumerate(x.extents) if axis not in axes)
    updates = with_extents(updates, [indices.extents[0], *rest])
    if combine != "none":
        operands = (
            masked(x, 0).padded,
            masked(indices, 0).padded,
            masked(updates, _neutral(combine, x)).padded,
        )
        return x.alike(scatter.accumulate(*operands, axes, combiner(combine, x)))
    if not indices.is_ranged:
        return x.alike(scatter.overwrite(x.padded, indices.padded, updates.padded, axes))
    indices = masked(indices if indices.dtype == np.int32 else cast(indices, np.int64), SKIPPED)
    result = scatter.overwrite(x.padded, indices.padded, updates.padded, axes)
    result.owner.attributes[MAY_SKIP] = ir.UnitAttr.get()
    return x.alike(result)


def accumulated_along(x: Tensor, indices: Tensor, source: Tensor, axis: int, combine: str) -> Tensor:
    """Each of `indices` says where on its own line the element of `source` at its place goes."""
    if x.is_ranged or indices.is_ranged or source.is_ranged:
        source = masked(with_extents(compact(source), indices.shape), _neutral(combine, x))
        x, indices = masked(compact(x), 0), masked(compact(_checked(indices, [x.shape[axis]])), 0)
    return x.alike(
        scatter.accumulate_along(x.padded, indices.padded, source.padded, axis, combiner(combine, x))
    )


def _checked(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """An index past a live size becomes one that no tensor has room for."""

    def body(index: Scalar, size: Scalar) -> Scalar:
        return index.to(np.int64).where(index.to(np.int64).compare("lt", size), -1)

    return elementwise(body, indices, constant(sizes), dtype=np.int64) if is_ranged(sizes) else indices


def _neutral(combine: str, x: Tensor) -> float:
    least, greatest = limits(x.dtype)
    return {"add": -0.0 if is_floating(x.dtype) else 0, "mul": 1, "max": least, "min": greatest}.get(
        combine, 0
    )
