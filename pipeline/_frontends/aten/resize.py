"""Resizing with a filter, at the positions that PyTorch computes, and sampling a volume."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.resampling import Filter, grid_sample, resize, source_positions, sum_taps
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError, is_ranged

_MOST_FRACTION_BITS = 22


def _resize(call: Call) -> Tensor:
    """Rows first."""
    x = widened(call[0])
    for axis, scale in ((3, call["scales_w"]), (2, call["scales_h"])):
        if x.shape[axis] != call.shape[axis]:
            x = _resize_axis(call, x, axis, scale)
    return cast(x, call.dtype)


def _resize_axis(call: Call, x: Tensor, axis: int, scale: float | None) -> Tensor:
    size, count = x.shape[axis], call.shape[axis]
    smooths, is_bytes = call.name.endswith("_aa"), x.dtype == np.uint8

    def step(old: Scalar, new: Scalar) -> Scalar:
        if call["align_corners"]:
            return ((old - 1) / (new - 1)).where(new.compare("gt", 1), 0)
        return old.like(1 / scale) if scale else old / new

    def position(at: Scalar, old: Scalar, new: Scalar) -> Scalar:
        from_corner = call["align_corners"] and not smooths
        moved = at * step(old, new) if from_corner else (at + 0.5) * step(old, new) - 0.5
        return moved.where(old.compare("ne", new), at)

    real = np.float64 if is_bytes else x.dtype
    weighing = Filter(cubic=-0.75 if "cubic" in call.name else None)
    if is_ranged([size, count]) and (smooths or is_bytes):
        raise RangeError("antialiasing, and bytes, cannot take a range of sizes")
    if smooths:
        steps = source_positions(size, count, real, lambda _, *sizes: step(*sizes))
        weighing = Filter(
            weighing.cubic and -0.5, step=np.max(np.asarray(steps.array)), excludes_outside=True
        )
    at = source_positions(size, count, real, position)
    if is_bytes:
        return _sum_bytes(x, axis, *weighing.taps(np.asarray(at.array), size))
    return resize(x, axis, at, weighing)


def _sum_bytes(x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """In fixed point, with as many bits of fraction as let each weight fit in 16, and rounded to bytes."""
    # Taps that read the same edge pixel become one, since each weight is rounded by itself.
    merged = np.zeros_like(weights)
    np.add.at(merged, (np.arange(len(taps))[:, None], taps - taps[:, :1]), weights)
    taps, weights = np.minimum(taps[:, :1] + np.arange(taps.shape[1]), x.shape[axis] - 1), merged
    overflowing = (
        bits for bits in range(_MOST_FRACTION_BITS) if 0.5 + weights.max() * (2 << bits) >= 1 << 15
    )
    bits = next(overflowing, _MOST_FRACTION_BITS)
    fixed = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights))
    return elementwise(
        lambda total: (total + (1 << bits - 1)).binary("shr", bits).clamp(0, 255).to(np.uint8),
        sum_taps(cast(x, np.int32), axis, taps, fixed),
        dtype=np.uint8,
    )


def _sample_volume(call: Call) -> Tensor:
    padding = ("zeros", "border", "reflection")[call["padding_mode"]]
    if call["interpolation_mode"] == 2:
        raise CompileError("the bicubic mode is not supported here. Compile the .pt2")
    nearest = call["interpolation_mode"] == 1
    return grid_sample(call[0], call["grid"], padding, nearest=nearest, align_corners=call["align_corners"])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("upsample_bilinear2d", "_upsample_bilinear2d_aa"), _resize),
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), _resize),
    "grid_sampler_3d": _sample_volume,
}
