"""Resize, which works one axis at a time, and GridSample."""

from collections.abc import Iterable, Sequence

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, where, widened
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import along
from pipeline._tensor_ops.resampling import filter_taps, grid_sample, interpolate, sum_taps
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError, describe, is_ranged, most

# The fraction above which a position rounds up. ONNX Runtime takes what is within 1e-6 of a half for a tie.
_ROUNDINGS = {"round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6, "floor": 1.0, "ceil": 0.0}
_IN_RANGE = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
# An axis's scale, which is 0 where it changes with the sizes of a call, and its new size.
_Target = tuple[float, int]


def _resize(node: Node) -> Tensor:
    mode = node.get("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", "linear", "cubic"):
        raise ModelError(f"'{mode}' is not a mode")
    on_integers = mode != "nearest" and not is_floating(node[0].dtype)
    if on_integers and (mode == "cubic" or node.get("antialias") or bits_of(node[0].dtype) > 32):
        raise CompileError(f"of {node[0].dtype.name}, only nearest and plain linear resizing are supported")
    x = cast(node[0], np.float32) if on_integers else node[0] if mode == "nearest" else widened(node[0])
    is_legacy = node.opset < 11
    transform = node.get("coordinate_transformation_mode", "asymmetric" if is_legacy else "half_pixel")
    crops = transform == "tf_crop_and_resize"
    axes = [x.axis(axis) for axis in node.get("axes", range(x.rank))]
    real = _position_type(x, mode)
    regions: Iterable[Sequence[float]] = (
        node.known(1).astype(real).reshape(2, -1).T if crops else [(0, 1)] * len(axes)
    )
    masks = []
    for axis, (scale, count), region in zip(axes, _targets(node, axes), regions, strict=True):
        size = x.shape[axis]
        if scale == 1 and not crops:
            continue
        if is_ranged([size, count]):
            x = _resized_in_range(node, x, axis, (scale, count), mode, transform)
            continue
        at = _source_positions(transform, size, count, real(scale), *region)
        if mode == "nearest":
            nearest = np.floor(at) + (at - np.floor(at) > _threshold(node, scale))
            x = take_known(x, np.clip(nearest, 0, size - 1).astype(np.int64), axis)
        else:
            stretch = 1 / min(scale, 1) if node.get("antialias") else 1
            x = sum_taps(
                x,
                axis,
                *filter_taps(
                    at, size, _cubic(node, mode), stretch, excludes_outside=node.get("exclude_outside")
                ),
            )
        if crops:
            masks.append(along(constant((at >= 0) & (at <= size - 1)), axis, x.rank))
    for inside in masks:
        x = where(inside, x, node.get("extrapolation_value", 0.0))
    return cast(x, node[0].dtype)


def _resized_in_range(node: Node, x: Tensor, axis: int, target: _Target, mode: str, transform: str) -> Tensor:
    """The device finds the source positions, with the roundings of `_source_positions`."""
    size, (scale, count), real = x.shape[axis], target, _position_type(x, mode)
    if transform not in _IN_RANGE or node.get("exclude_outside") or node.get("antialias"):
        raise RangeError(
            f"{describe(size if is_ranged([size]) else count)}, and a range takes no "
            f"antialias or exclude_outside, and only {', '.join(_IN_RANGE)}"
        )

    def source(place: Scalar) -> Scalar:
        at, old, new = (place.like(number).to(np.int32).to(real) for number in (place, size, count))
        if transform == "align_corners":
            return at * (old - 1) / (new - 1).binary("max", 1)
        margin = 0 if transform == "asymmetric" else 0.5
        moved = (at + margin) / (scale or new / old) - margin
        moved = moved.where(new.compare("gt", 1), 0) if transform == "pytorch_half_pixel" else moved
        return moved if mode == "cubic" else moved.clamp(0, old - 1)

    threshold = _threshold(node, scale) if mode == "nearest" else None
    return interpolate(x, axis, tabulate([count], real, source), _cubic(node, mode), threshold)


def _cubic(node: Node, mode: str) -> float | None:
    return node.get("cubic_coeff_a", -0.75) if mode == "cubic" else None


def _position_type(x: Tensor, mode: str) -> type[np.floating]:
    """ONNX Runtime computes positions in f32, and for the nearest pixel their last bit decides ties."""
    return np.float64 if x.dtype == np.float64 and mode != "nearest" else np.float32


def _threshold(node: Node, scale: float) -> float:
    default = "round_prefer_floor" if node.opset >= 11 else "floor" if scale > 1 else "ceil"
    if (name := node.get("nearest_mode", default)) not in _ROUNDINGS:
        raise ModelError(f"'{name}' is not a nearest_mode")
    return _ROUNDINGS[name]


def _scaled(size: int, scale: float) -> int:
    if not is_ranged([size]):
        return int(np.float32(scale) * np.float32(size))
    top, bottom = scale.as_integer_ratio()
    if most(size) * top > 1 << 24:
        raise RangeError(f"{describe(size)}, and its products with the scale {scale:g} are not exact in f32")
    return size * top // bottom


def _targets(node: Node, axes: list[int]) -> list[_Target]:
    sizes = [node[0].shape[axis] for axis in axes]
    scales, counts = node.get("scales", operand=1 if node.opset < 11 else 2), node.get("sizes", operand=3)
    if len(counts or scales or ()) != len(axes) or any(most(x) <= 0 for x in counts or scales) or 0 in sizes:
        raise ModelError(f"it needs a positive scale or size for each of {len(axes)} axes")
    if not counts:
        return [(scale, _scaled(size, scale)) for scale, size in zip(scales, sizes, strict=True)]
    pairs = list(zip(counts, sizes, strict=True))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return [(1 if new == old else 0 if is_ranged([new, old]) else new / old, new) for new, old in pairs]
    scales = [count / size for count, size in pairs]
    common = min(scales) if policy == "not_larger" else max(scales)
    return [(common, int(common * size + 0.5)) for size in sizes]


def _source_positions(
    transform: str, size: int, count: int, scale: np.floating, start: float, end: float
) -> Array:
    at, last = np.arange(count, dtype=scale.dtype), size - 1
    match transform:
        case "asymmetric":
            return at / scale
        case "half_pixel":
            return (at + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5 if count > 1 else at
        case "half_pixel_symmetric":
            return size / 2 * (1 - count / (scale * size)) + (at + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "align_corners":
            return at * last / max(count - 1, 1)
        case "tf_crop_and_resize":
            return (
                start * last + at * (end - start) * last / (count - 1)
                if count > 1
                else at + (start + end) * last / 2
            )
    raise ModelError(f"'{transform}' is not a coordinate_transformation_mode")


def _grid_sample(node: Node) -> Tensor:
    if not is_floating(node[0].dtype):
        raise CompileError(f"sampling {node[0].dtype.name} is not supported: cast it to a float first")
    nearest = node.choice("mode", "linear", "bilinear", "nearest") == "nearest"
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    return grid_sample(node[0], node[1], padding, nearest=nearest, align_corners=node.get("align_corners"))


LOWERINGS: dict[str, Lowering] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
