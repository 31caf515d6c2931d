"""Resizing with a filter, at the positions that PyTorch computes, and sampling a volume."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.resampling import filter_taps, grid_sample, interpolate, sum_taps
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import is_ranged

_MOST_FRACTION_BITS = 22


def _resize(call: Call) -> Tensor:
    """Rows first."""
    x, smooths = widened(call[0]), call.name.endswith("_aa")
    cubic = (-0.5 if smooths else -0.75) if "cubic" in call.name else None
    for axis, scale in ((3, call["scales_w"]), (2, call["scales_h"])):
        if x.shape[axis] == call.shape[axis]:
            continue
        if is_ranged([x.shape[axis], call.shape[axis]]) and not smooths and x.dtype != np.uint8:
            x = interpolate(x, axis, _positions_in_range(call, x, axis, scale), cubic)
        else:
            x = (_sum_bytes if x.dtype == np.uint8 else sum_taps)(
                x, axis, *_taps(call, x, axis, scale, cubic)
            )
    return cast(x, call.dtype)


def _taps(call: Call, x: Tensor, axis: int, scale: float | None, cubic: float | None) -> tuple[Array, Array]:
    size, count, smooths = int(x.shape[axis]), int(call.shape[axis]), call.name.endswith("_aa")
    real = np.float64 if x.dtype == np.uint8 else x.dtype.type
    if call["align_corners"]:
        step = real(size - 1) / real(count - 1) if count > 1 else real(0)
    else:
        step = real(1 / scale) if scale else real(size) / real(count)
    outputs = np.arange(count, dtype=real)
    at = step * outputs if call["align_corners"] and not smooths else step * (outputs + 0.5) - 0.5
    taps, weights = filter_taps(
        at, size, cubic, max(float(step), 1) if smooths else 1, excludes_outside=smooths
    )
    # Taps that read the same edge pixel become one, since bytes round each weight by itself.
    merged = np.zeros_like(weights)
    np.add.at(merged, (np.arange(count)[:, None], taps - taps[:, :1]), weights)
    return np.minimum(taps[:, :1] + np.arange(taps.shape[1]), size - 1), merged


def _positions_in_range(call: Call, x: Tensor, axis: int, scale: float | None) -> Tensor:
    def position(place: Scalar) -> Scalar:
        at, old, new = (
            place.like(n).to(np.int32).to(x.dtype) for n in (place, x.shape[axis], call.shape[axis])
        )
        if call["align_corners"]:
            return at * ((old - 1) / (new - 1).binary("max", 1))
        moved = (at + 0.5) * (1 / scale if scale else old / new) - 0.5
        return (moved if "cubic" in call.name else moved.binary("max", 0)).where(old.compare("ne", new), at)

    return tabulate([call.shape[axis]], x.dtype, position)


def _sum_bytes(x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """In fixed point, with as many bits of fraction as let each weight fit in 16, and rounded to bytes."""
    overflowing = (
        bits for bits in range(_MOST_FRACTION_BITS) if 0.5 + weights.max() * (2 << bits) >= 1 << 15
    )
    bits = next(overflowing, _MOST_FRACTION_BITS)
    sums = sum_taps(
        cast(x, np.int32), axis, taps, np.trunc(weights * (1 << bits) + np.copysign(0.5, weights))
    )
    return elementwise(
        lambda total: (total + (1 << bits - 1)).binary("shr", bits).clamp(0, 255).to(np.uint8),
        sums,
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
