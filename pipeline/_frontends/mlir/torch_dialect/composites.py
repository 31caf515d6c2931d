"""Torch ops in terms of those that have a lowering. In a PyTorch program, FX decomposes these."""

import math
from collections.abc import Callable
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from pipeline._frontends.aten import lower
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.pointwise import as_tensor
from pipeline._frontends.aten.windows import windows_of
from pipeline._tensor_ops import norms
from pipeline._tensor_ops.arithmetic import cast, limits, widened
from pipeline._tensor_ops.attention import attention, causal_mask
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, reshape, transpose
from pipeline._tensor_ops.positions import counting, one_hot
from pipeline._tensor_ops.products import convolution
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError

_OTHER_NAMES = {
    "view": """_unsafe_view alias alias_copy clone contiguous detach detach_ detach_copy flatten
        lift_fresh_copy reshape reshape_as squeeze unflatten unsqueeze view_as view_copy""",
    "_to_copy": "convert_element_type to type_as",
    "full": """NumToTensor empty empty_like empty_strided fill full_like new_empty new_full new_ones new_zeros
        ones ones_like scalar_tensor zero zeros zeros_like""",
    "expand": "broadcast_to expand_as",
    "clamp": "clamp_max clamp_min hardtanh",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "bitwise_left_shift": "__lshift__",
    "bitwise_right_shift": "__rshift__",
    "index": "_unsafe_index",
    "index_put": "_index_put_impl _unsafe_index_put",
    "nonzero": "argwhere",
    "select": "select_copy",
    "slice": "slice_copy",
    "split_with_sizes": "split_with_sizes_copy",
    "transpose": "mT t",
    "grid_sampler": "grid_sampler_2d grid_sampler_3d",
    "padded_convolution": "conv1d conv2d conv3d",
    "fake_quantize": """fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask
        fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask""",
    "max_pool1d_with_indices": "max_pool1d",
    **{f"max_pool{rank}d_with_indices": f"max_pool{rank}d" for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": f"adaptive_avg_pool{rank}d" for rank in (2, 3)},
}
# A family is the ops that share a lowering, and a row of `checked.txt`. Any other op is its own family.
FAMILIES = MappingProxyType(
    {name: family for family, names in _OTHER_NAMES.items() for name in names.split()}
)


def lower_call(call: Call) -> Any:
    """Like `aten.lower`, for any op in `signatures`."""
    family = FAMILIES.get(call.name, call.name)
    if family in _COMPOSITES:
        return _COMPOSITES[family](call)
    return lower(replace(call, name=family))


def _run(call: Call, name: str, /, **arguments: Any) -> Any:
    """Another op, whose result is to have the call's shape and type."""
    return lower(replace(call, name=name, arguments=arguments))


def _full(call: Call) -> Any:
    given = (call[name] for name in ("fill_value", "value", "s", "a") if name in call.arguments)
    return _run(call, "full", fill_value=next(given, int("ones" in call.name)))


def _transpose(call: Call) -> Tensor:
    x: Tensor = call[0]
    first, second = call.get("dim0", x.rank - 2), call.get("dim1", x.rank - 1)
    swapped = {first: second, second: first}
    return transpose(x, [swapped.get(axis, axis) for axis in range(x.rank)]) if x.rank > 1 else x


def _clamp(call: Call) -> Any:
    low, high = (call.get(name, call.get(f"{name}_val")) for name in ("min", "max"))
    if call.name == "hardtanh" and not is_floating(call.dtype):
        least, greatest = limits(call.dtype)
        low, high = max(int(low), least), min(int(high), greatest)
    return _run(call, "clamp", self=call[0], min=low, max=high)


def _is_finite(x: Scalar) -> Scalar:
    return absolute(x).compare("lt", math.inf) if x.floating else x.compare("eq", x)


def _where(call: Call, condition: Tensor, chosen: Any, otherwise: Any) -> Any:
    first, second = (as_tensor(operand, call.dtype) for operand in (chosen, otherwise))
    return _run(call, "where", condition=condition, self=first, other=second)


def _is_close(call: Call) -> Any:
    x, y = call[0], call[1]
    if x.dtype != y.dtype:
        raise CompileError("its operands differ in type")
    numbers = replace(call, dtype=x.dtype if is_floating(x.dtype) else np.dtype(np.float32))
    gap = _run(numbers, "abs", self=_run(numbers, "sub", self=x, other=y, alpha=1))
    allowed = _run(numbers, "abs", self=_run(numbers, "mul", self=y, other=call["rtol"]))
    allowed = _run(numbers, "add", self=allowed, other=call["atol"], alpha=1)

    def body(a: Scalar, b: Scalar, distance: Scalar, bound: Scalar) -> Scalar:
        is_close = a.compare("eq", b) | (distance.compare("le", bound) & distance.compare("lt", math.inf))
        return is_close | (a.compare("ne", a) & b.compare("ne", b)) if call["equal_nan"] else is_close

    return elementwise(body, x, y, gap, allowed, dtype=np.bool_)


def _interpolate(call: Call) -> Tensor:
    """From the nearer end."""

    def body(start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
        is_near = absolute(weight).compare("lt", 0.5)
        return start.where(is_near, end) + weight.where(is_near, weight - 1) * (end - start)

    wide = np.dtype(np.float64 if call.dtype == np.float64 else np.float32)
    return cast(elementwise(body, *(as_tensor(call[n], wide) for n in range(3))), call.dtype)


def _fake_quantize(call: Call) -> list[Any]:
    """NaN gets the least code."""

    def body(value: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        code = (value * (scale.like(1) / scale)).apply("math.roundeven") + zero
        code = code.apply("arith.maxnumf", call["quant_min"]).apply("arith.minnumf", call["quant_max"])
        return (code - zero) * scale

    x, zero, f32 = widened(call[0]), call["zero_point"], np.dtype(np.float32)
    if x.dtype != f32 or (isinstance(zero, Tensor) and is_floating(zero.dtype)):
        raise CompileError("it is not supported in f64, or with zero points that are floats")
    axis = x.axis(call["axis"]) if "axis" in call.arguments else 0
    if isinstance(zero, Tensor):
        zero = _within(
            zero, call["quant_min"], call["quant_max"], "a zero point is outside the range of codes"
        )
    parameters = (along(as_tensor(given, f32), axis, x.rank) for given in (call["scale"], zero))
    mask = CompileError("the mask, which serves only the gradient, is not supported")
    return [cast(elementwise(body, x, *parameters), call.dtype), mask]


def _one_hot(call: Call) -> Tensor:
    x, classes = call[0], call["num_classes"]
    if classes < 0:
        raise CompileError("the number of classes depends on the data")
    column = reshape(_within(x, 0, classes - 1, "one_hot: an index is out of range"), (*x.shape, 1))
    return cast(one_hot(column, classes, x.rank), call.dtype)


def _within(x: Tensor, low: int, high: int, message: str) -> Tensor:
    """`x`, and an error after the run if an element is outside the bounds."""
    holds = elementwise(lambda a: a.compare("ge", low) & a.compare("le", high), x, dtype=np.bool_)
    return checked(x, holds, message)


def _prelu(call: Call) -> Tensor:
    x = widened(call[0])
    slopes = along(cast(call["weight"], x.dtype), 1, x.rank)
    return cast(elementwise(lambda a, slope: a.where(a.compare("gt", 0), a * slope), x, slopes), call.dtype)


def _pool_lines(call: Call) -> Any:
    """As the pool of an image of one row."""
    x, options = call[0], dict(call.arguments)
    for name, neutral in (("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1)):
        if options.get(name):
            options[name] = [neutral, *options[name]]
    options["self"] = reshape(x, (*x.shape[:-1], 1, x.shape[-1]))
    shape = (*call.shape[:-1], 1, call.shape[-1])
    return lower_call(Call(call.name.replace("1d", "2d"), options, shape, call.dtype))


def _resize(call: Call) -> Any:
    height, width = call.get("scale_factors", (call.get("scales_h"), call.get("scales_w")))
    return _run(
        call, call.name, self=call[0], align_corners=call["align_corners"], scales_h=height, scales_w=width
    )


def _padded_convolution(call: Call) -> Tensor:
    """The overloads whose padding is "same" or "valid". The batch axis may be missing."""
    x, weight, rank = call[0], call["weight"], call["weight"].rank - 2
    x = reshape(x, (-1, *x.shape[-rank - 1 :]))
    windows = [
        replace(window, before=window.dilation * (window.kernel - 1) // 2 * (call["padding"] == "same"))
        for window in windows_of(replace(call, arguments=call.arguments | {"padding": [0]}), weight.shape[2:])
    ]
    return convolution(x, weight, call["bias"], windows, call["groups"])


def _instance_norm(call: Call) -> Tensor:
    x, gain, bias, centre, variance = (call[position] for position in range(5))
    if not call["use_input_stats"]:
        return norms.batch_norm(x, gain or constant(1), bias or constant(0), centre, variance, call["eps"])
    if centre or variance:
        raise CompileError("it updates running statistics. Was the model exported without .eval()?")
    return norms.group_norm(x, x.shape[1], gain, bias, call["eps"])


def _threshold(call: Call) -> Any:
    is_low = _run(replace(call, dtype=np.dtype(np.bool_)), "le", self=call[0], other=call["threshold"])
    return _where(call, is_low, call["value"], call[0])


def _dropout(call: Call) -> Any:
    if call["train"] and call["p"]:
        raise CompileError("it draws random numbers. Was the model exported without .eval()?")
    return call[0]


def _attention(call: Call) -> Tensor:
    query, key, mask = call["query"], call["key"], call["attn_mask"]
    if call["dropout_p"]:
        raise CompileError("dropout draws random numbers, which is not supported")
    if call["is_causal"]:
        mask = causal_mask(counting(0, query.shape[-2], 1, np.int32), key.shape[-2])
    return attention(query, key, call["value"], [mask], scale=call["scale"], zeroes_empty_rows=True)


_LINE_POOLS = ("adaptive_avg_pool1d", "adaptive_max_pool1d", "avg_pool1d", "max_pool1d_with_indices")
_RESIZES = ("upsample_{}2d", "_upsample_{}2d_aa")
_COMPOSITES: dict[str, Callable[[Call], Any]] = {
    **{name.format(mode): _resize for name in _RESIZES for mode in ("bilinear", "bicubic")},
    **dict.fromkeys(_LINE_POOLS, _pool_lines),
    "clamp": _clamp,
    "dropout": _dropout,
    "fake_quantize": _fake_quantize,
    "floor_divide": lambda call: _run(call, "div", self=call[0], other=call[1], rounding_mode="floor"),
    "full": _full,
    "grid_sampler": lambda call: lower(replace(call, name="grid_sampler_3d")),
    "index": lambda call: _run(call, "index", **call.arguments) if any(call["indices"]) else call[0],
    "instance_norm": _instance_norm,
    "isclose": _is_close,
    "isfinite": lambda call: elementwise(_is_finite, widened(call[0]), dtype=np.bool_),
    "lerp": _interpolate,
    "masked_fill": lambda call: _where(call, call["mask"], call["value"], call[0]),
    "one_hot": _one_hot,
    "padded_convolution": _padded_convolution,
    "prelu": _prelu,
    "rsub": lambda call: _run(call, "sub", self=call[1], other=call[0], alpha=call["alpha"]),
    "scaled_dot_product_attention": _attention,
    "square": lambda call: _run(call, "pow", self=call[0], exponent=2),
    "threshold": _threshold,
    "transpose": _transpose,
    "view": lambda call: _run(call, "view", self=call[0]),
    "where": lambda call: _where(call, call[0], call[1], call[2]),
}
