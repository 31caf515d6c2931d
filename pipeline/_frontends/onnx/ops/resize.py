"""Resize, which works one axis at a time, and GridSample."""

from functools import partial

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import cast, compare, logical_and, where, widened
from pipeline._tensor_ops.filters import Filter
from pipeline._tensor_ops.movement import along
from pipeline._tensor_ops.resampling import grid_sample, of_sizes, resize, source_positions
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import is_ranged, most
from pipeline_ir.sizes.scaling import scaled

# The fraction above which a position rounds up. ONNX Runtime takes what is within 1e-6 of a half for a tie.
_ROUNDINGS = {"round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6, "floor": 1.0, "ceil": 0.0}
_TRANSFORMS = (
    *("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "tf_half_pixel_for_nn"),
    *("align_corners", "tf_crop_and_resize"),
)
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
    transform = node.get("coordinate_transformation_mode", "asymmetric" if node.opset < 11 else "half_pixel")
    if transform not in _TRANSFORMS:
        raise ModelError(f"'{transform}' is not a coordinate_transformation_mode")
    crops = transform == "tf_crop_and_resize"
    axes = [x.axis(axis) for axis in node.get("axes", range(x.rank))]
    # ONNX Runtime computes positions in f32, and for the nearest pixel their last bit decides ties.
    real = np.float64 if x.dtype == np.float64 and mode != "nearest" else np.float32
    regions = node.known(1).astype(real).reshape(2, -1).T if crops else np.tile([0, 1], (len(axes), 1))
    masks, targets = [], _targets(node, axes)
    # Where the whole shape stays, ONNX Runtime copies the input, whatever the scales.
    change = crops + sum(abs(count - x.shape[axis]) for axis, (_, count) in zip(axes, targets, strict=True))
    for axis, (scale, count), region in zip(axes, targets, regions, strict=True):
        if (scale != 1 or crops) and change != 0:
            size, position = x.shape[axis], partial(_source_position, transform, scale, *region)
            at = source_positions(size, count, real, position, change)
            x = resize(x, axis, at, _filter(node, mode, scale, size, count))
            if crops:
                is_inside = logical_and(
                    compare("ge", at, 0), compare("le", at, cast(constant(size - 1), real))
                )
                masks.append(along(is_inside, axis, x.rank))
    for inside in masks:
        x = where(inside, x, node.get("extrapolation_value", 0.0))
    return cast(x, node[0].dtype)


def _filter(node: Node, mode: str, scale: float, size: int, count: int) -> Filter:
    if mode == "nearest":
        default = "round_prefer_floor" if node.opset >= 11 else "floor" if scale > 1 else "ceil"
        if (name := node.get("nearest_mode", default)) not in _ROUNDINGS:
            raise ModelError(f"'{name}' is not a nearest_mode")
        return Filter(rounds_up_above=_ROUNDINGS[name])
    step = None
    if node.get("antialias"):
        step = constant(1 / scale) if scale else of_sizes([size, count], np.float32, Scalar.__truediv__)
    return Filter(
        cubic=node.get("cubic_coeff_a", -0.75) if mode == "cubic" else None,
        step=step,
        excludes_outside=node.get("exclude_outside"),
    )


def _scaled(size: int, scale: float) -> int:
    return scaled(size, lambda sizes: np.trunc(np.float32(scale) * sizes.astype(np.float32)))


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


def _source_position(
    transform: str, scale: float, start: float, end: float, at: Scalar, old: Scalar, new: Scalar
) -> Scalar:
    ratio, last, is_many = at.like(scale) if scale else new / old, old - 1, new.compare("gt", 1)
    centred, steps = (at + 0.5) / ratio, (new - 1).binary("max", 1)
    match transform:
        case "asymmetric":
            return at / ratio
        case "half_pixel":
            return centred - 0.5
        case "pytorch_half_pixel":
            return (centred - 0.5).where(is_many, 0)
        case "half_pixel_symmetric":
            return old * 0.5 * (-(new / (ratio * old)) + 1) + centred - 0.5
        case "tf_half_pixel_for_nn":
            return centred
        case "align_corners":
            return at * last / steps
    return (last * start + at * (end - start) * last / steps).where(is_many, last * (start + end) * 0.5)


def _grid_sample(node: Node) -> Tensor:
    if not is_floating(node[0].dtype):
        raise CompileError(f"sampling {node[0].dtype.name} is not supported: cast it to a float first")
    nearest = node.choice("mode", "linear", "bilinear", "nearest") == "nearest"
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    return grid_sample(node[0], node[1], padding, nearest=nearest, align_corners=node.get("align_corners"))


LOWERINGS: dict[str, Lowering] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
