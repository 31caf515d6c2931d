"""Resizing. Every mode is separable: along each axis, an output is a weighted sum of a few known inputs."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pipeline._frontends.emit.arithmetic import add, cast, where, widened
from pipeline._frontends.emit.digits import is_ranged
from pipeline._frontends.emit.loops import elementwise
from pipeline._frontends.emit.movement import along, take_known
from pipeline._frontends.emit.scalar import bits_of, is_floating
from pipeline._frontends.emit.tensor import Tensor, constant
from pipeline._frontends.emit.windows import enlarged
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError, describe, exact_quotient, most

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def mix(x: Tensor, axis: int, sources: Array, weights: Array) -> Tensor:
    """Output i along the axis is the sum over t of x[sources[i, t]] × weights[i, t]."""
    terms: list[Tensor] = []
    for column, weight in zip(sources.T, weights.T, strict=True):
        if weight.any() or not terms:
            term = take_known(x, column, axis)
            factor = along(constant(weight, x.dtype), axis, x.rank)
            # An input that does not count may be infinite.
            weighted = elementwise(lambda a, w: (a * w).where(w.compare("ne", 0), 0), term, factor)
            terms.append(term if (weight == 1).all() else weighted)
    return functools.reduce(add, terms)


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
    regions: Iterable[Sequence[float]] = (
        node.known(1).astype(np.float32).reshape(2, -1).T if crops else [(0, 1)] * len(axes)
    )
    masks = []
    for axis, (scale, count), region in zip(axes, _targets(node, axes), regions, strict=True):
        size = x.shape[axis]
        if scale == 1 and not crops:
            continue
        if is_ranged([size, count]):
            x = _enlarged(node, x, axis, scale, mode, transform)
            continue
        at = _source_positions(transform, size, count, np.float32(scale), *region)
        if mode == "nearest":
            legacy = "floor" if scale > 1 else "ceil"
            rounding = _ROUNDINGS.get(node.get("nearest_mode", legacy if is_legacy else "round_prefer_floor"))
            if rounding is None:
                raise ModelError(f"'{node.get('nearest_mode')}' is not a nearest_mode")
            x = take_known(x, np.clip(rounding(at), 0, size - 1).astype(np.int64), axis)
        else:
            x = mix(x, axis, *_filter(node, mode, at, size, scale))
        if crops:
            masks.append(along(constant((at >= 0) & (at <= size - 1)), axis, x.rank))
    for inside in masks:
        x = where(inside, x, node.get("extrapolation_value", 0.0))
    return cast(x, node[0].dtype)


def _enlarged(node: Node, x: Tensor, axis: int, scale: float, mode: str, transform: str) -> Tensor:
    """Along an axis with a range, by a factor at which every source position is exact."""
    is_periodic = transform in ("asymmetric", "half_pixel", "pytorch_half_pixel") and scale in (2, 4, 8, 16)
    if not is_periodic or mode == "cubic" or node.get("exclude_outside"):
        raise RangeError(
            f"{describe(x.shape[axis])}, and a range can only be enlarged 2, 4, 8 or 16 times, "
            "by nearest or linear without align_corners"
        )
    at = _source_positions(transform, 2, int(scale), np.float32(scale), 0, 1)
    if mode == "nearest":
        at = _ROUNDINGS[node.get("nearest_mode", "floor" if node.opset < 11 else "round_prefer_floor")](at)
    return enlarged(x, axis, at)


def _targets(node: Node, axes: list[int]) -> list[tuple[float, int]]:
    """The scale and the new size of each axis."""
    sizes = [node[0].shape[axis] for axis in axes]
    scales, counts = node.get("scales", operand=1 if node.opset < 11 else 2), node.get("sizes", operand=3)
    if len(counts or scales or ()) != len(axes) or any(most(x) <= 0 for x in counts or scales) or 0 in sizes:
        raise ModelError(f"it needs a positive scale or size for each of {len(axes)} axes")
    if not counts:
        return [
            (scale, size * int(scale) if is_ranged([size]) else int(np.float32(scale) * np.float32(size)))
            for scale, size in zip(scales, sizes, strict=True)
        ]
    scales = [exact_quotient(count, size) or count / size for count, size in zip(counts, sizes, strict=True)]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return list(zip(scales, counts, strict=True))
    common = min(scales) if policy == "not_larger" else max(scales)
    return [(common, int(common * size + 0.5)) for size in sizes]


def _source_positions(
    transform: str, size: int, count: int, scale: np.float32, start: float, end: float
) -> Array:
    """In f32, as ONNX Runtime computes them: for the nearest pixel, the last bit decides ties."""
    at, last = np.arange(count, dtype=np.float32), size - 1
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


def _filter(node: Node, mode: str, at: Array, size: int, scale: float) -> tuple[Array, Array]:
    squeeze = min(scale, 1) if node.get("antialias") else 1
    radius = math.ceil((1 if mode == "linear" else 2) / squeeze)
    sources = np.floor(at).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    d = np.abs(sources - at[:, None]) * squeeze
    if mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        a = node.get("cubic_coeff_a", -0.75)
        weights = np.select(
            [d <= 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a]
        )
    if node.get("exclude_outside"):
        weights = weights * ((sources >= 0) & (sources < size))
    totals = weights.sum(1, keepdims=True)
    return np.clip(sources, 0, size - 1), weights / np.where(totals == 0, 1, totals)


LOWERINGS: dict[str, Lowering] = {"Resize": _resize, "Upsample": _resize}
