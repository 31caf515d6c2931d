"""Resize, which works one axis at a time, and GridSample."""

from functools import partial, reduce

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import math_function
from pipeline._tensor_ops.arithmetic import (
    cast,
    compare,
    logical_and,
    maximum,
    minimum,
    multiply,
    where,
    widened,
)
from pipeline._tensor_ops.computed import axis_name, elements_of, size_from, span_of
from pipeline._tensor_ops.filters import Filter
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, reshape
from pipeline._tensor_ops.resampling import grid_sample, of_sizes, resize, source_positions
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.sizes import is_ranged, most
from pipeline_ir.sizes.scaling import scaled

# The fraction above which a position rounds up. ONNX Runtime takes what is within 1e-6 of a half for a tie.
_ROUNDINGS = {"round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6, "floor": 1.0, "ceil": 0.0}
_TRANSFORMS = (
    *("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "tf_half_pixel_for_nn"),
    *("align_corners", "tf_crop_and_resize"),
)
# An axis's scale and its new size. A scale of 0 is the ratio of the sizes of a call.
_Target = tuple[float | Tensor, int]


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
            if mode == "nearest" and node.opset < 11 and isinstance(scale, Tensor):
                at = where(compare("lt", scale, 1), math_function("ceil", at), at)
            x = resize(x, axis, at, _filter(node, mode, scale, size, count))
            if crops:
                is_inside = logical_and(
                    compare("ge", at, 0), compare("le", at, cast(constant(size - 1), real))
                )
                masks.append(along(is_inside, axis, x.rank))
    for inside in masks:
        x = where(inside, x, node.get("extrapolation_value", 0.0))
    return cast(x, node[0].dtype)


def _filter(node: Node, mode: str, scale: float | Tensor, size: int, count: int) -> Filter:
    if mode == "nearest":
        default = (
            "round_prefer_floor"
            if node.opset >= 11
            else "floor"
            if isinstance(scale, Tensor) or scale > 1
            else "ceil"
        )
        if (name := node.get("nearest_mode", default)) not in _ROUNDINGS:
            raise ModelError(f"'{name}' is not a nearest_mode")
        return Filter(rounds_up_above=_ROUNDINGS[name])
    step = None
    if isinstance(scale, Tensor):
        step = elementwise(lambda ratio: ratio.like(1) / ratio, scale) if node.get("antialias") else None
    elif node.get("antialias"):
        step = constant(1 / scale) if scale else of_sizes([size, count], np.float32, Scalar.__truediv__)
    return Filter(
        cubic=node.get("cubic_coeff_a", -0.75) if mode == "cubic" else None,
        step=step,
        excludes_outside=node.get("exclude_outside"),
    )


def _targets(node: Node, axes: list[int]) -> list[_Target]:
    sizes, position = [node[0].shape[axis] for axis in axes], 1 if node.opset < 11 else 2
    counts = node.sizes(3, least=1) if node.optional(3) else []
    scales = (
        [] if counts else _scales(node.optional(position) or constant(node.get("scales", ()), np.float32))
    )
    numbers = [*map(most, counts), *(scale for scale in scales if not isinstance(scale, Tensor))]
    if len(counts or scales) != len(axes) or min(numbers, default=1) <= 0 or 0 in sizes:
        raise ModelError(f"it needs a positive scale or size for each of {len(axes)} axes")
    names = [axis_name(node.name, axis, len(axes)) for axis in axes]
    if not counts:
        return list(zip(scales, map(_scaled, sizes, scales, names), strict=True))
    pairs = list(zip(counts, sizes, strict=True))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return [(1 if new == old else 0 if is_ranged([new, old]) else new / old, new) for new, old in pairs]
    if not is_ranged(counts, sizes):
        common = (min if policy == "not_larger" else max)(count / size for count, size in pairs)
        return [(common, int(common * size + 0.5)) for size in sizes]
    ratios = (of_sizes(pair, np.float32, Scalar.__truediv__) for pair in pairs)
    scale = reshape(reduce(minimum if policy == "not_larger" else maximum, ratios), ())
    rounded = (elementwise(_nearest_whole, multiply(scale, _as_float(size))) for size in sizes)
    bounds = [most(count) if policy == "not_larger" else None for count in counts]
    return [
        (scale, size_from(x, name, 1, bound)) for x, name, bound in zip(rounded, names, bounds, strict=True)
    ]


def _scales(operand: Tensor) -> list[float | Tensor]:
    if operand.array is not None:
        return list(operand.array.tolist())
    spans = ((scale, *span_of(scale)) for scale in elements_of(operand))
    return [low if low == high else scale for scale, low, high in spans]


def _scaled(size: int, scale: float | Tensor, name: str) -> int:
    if isinstance(scale, Tensor):
        return size_from(cast(multiply(scale, _as_float(size)), np.int64), name, least=1)
    return scaled(size, lambda sizes: np.trunc(np.float32(scale) * sizes.astype(np.float32)))


def _as_float(size: int) -> Tensor:
    return cast(constant(size), np.float32)


def _nearest_whole(x: Scalar) -> Scalar:
    """A half rounds up."""
    below = x.apply("math.floor")
    return (below + 1).where((x - below).compare("ge", 0.5), below)


def _source_position(
    transform: str, scale: float | Tensor, start: float, end: float, at: Scalar, old: Scalar, new: Scalar
) -> Scalar:
    if isinstance(scale, Tensor):
        ratio = scale.unchecked_at().to(dtype_of(at.value.type))
    else:
        ratio = at.like(scale) if scale else new / old
    last, is_many = old - 1, new.compare("gt", 1)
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
            return centred.where(ratio.compare("ne", 1), at)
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
