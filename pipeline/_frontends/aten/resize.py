"""Resizing with a filter, at the positions that PyTorch computes, and sampling a volume."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.filters import Filter, Taps, evaluated
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.resampling import grid_sample, of_sizes, resize, source_positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError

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
        return at * step(old, new) if from_corner else (at + 0.5) * step(old, new) - 0.5

    real = np.float64 if is_bytes else x.dtype
    weighing = Filter(cubic=-0.75 if "cubic" in call.name else None)
    if smooths:
        is_lanczos, distance = "lanczos" in call.name, of_sizes([size, count], real, step)
        weighing = Filter(weighing.cubic and -0.5, is_lanczos, step=distance, excludes_outside=True)
    at = source_positions(size, count, real, position, abs(count - size))
    if not is_bytes:
        return resize(x, axis, at, weighing)
    taps = weighing.taps(at, size)
    return _sum_bytes(x, axis, taps if smooths else _merged(taps))


def _sum_bytes(x: Tensor, axis: int, taps: Taps) -> Tensor:
    """In fixed point, with as many bits of fraction as let each weight fit in 16, and rounded to bytes."""
    fitting = elementwise(
        lambda largest, power: (largest * power + 0.5).compare("lt", 1 << 15).to(np.int32),
        reduction("max", taps.weights, [0, 1]),
        constant(2.0 * 2 ** np.arange(_MOST_FRACTION_BITS)),
        dtype=np.int32,
    )
    bits = evaluated(reshape(reduction("add", fitting, [1]), ()))

    def fixed(weight: Scalar, bits: Scalar) -> Scalar:
        half = weight.like(0.5).apply("math.copysign", weight)
        return (weight * bits.like(1).binary("shl", bits).to(np.float64) + half).to(np.int32)

    def rounded(total: Scalar, bits: Scalar) -> Scalar:
        return (total + bits.like(1).binary("shl", bits - 1)).binary("shr", bits).clamp(0, 255).to(np.uint8)

    weights = elementwise(fixed, taps.weights, bits, dtype=np.int32)
    totals = Taps(taps.pixels, weights).summed(cast(x, np.int32), axis)
    return elementwise(rounded, totals, bits, dtype=np.uint8)


def _merged(taps: Taps) -> Taps:
    """Taps that read the same edge pixel become one, since each weight is rounded by itself."""
    pixels, weights = taps

    def step(own: Scalar, other: Scalar, weight: Scalar, total: Scalar) -> Scalar:
        row, tap = map(Scalar.loop_index, range(2))
        is_first = tap.compare("eq", 0) | pixels.unchecked_at(row, tap.binary("max", 1) - 1).compare(
            "ne", own
        )
        return total + weight.where(is_first & own.compare("eq", other), 0)

    reads, zeros = (
        [(pixels, [0, 1]), (pixels, [0, 2]), (weights, [0, 2])],
        full(pixels.shape, 0, weights.dtype),
    )
    return Taps(pixels, generic(step, reads, (*pixels.shape, pixels.shape[1]), weights.dtype, [2], zeros))


def _sample_volume(call: Call) -> Tensor:
    padding = ("zeros", "border", "reflection")[call["padding_mode"]]
    if call["interpolation_mode"] == 2:
        raise CompileError("the bicubic mode is not supported here. Compile the .pt2")
    nearest = call["interpolation_mode"] == 1
    return grid_sample(call[0], call["grid"], padding, nearest=nearest, align_corners=call["align_corners"])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("upsample_bilinear2d", "_upsample_bilinear2d_aa"), _resize),
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), _resize),
    "_upsample_lanczos2d_aa": _resize,
    "grid_sampler_3d": _sample_volume,
}
