"""The shapes of results, where the IR has only `?` for them. Sizes may have ranges."""

import math
from collections.abc import Callable
from types import MappingProxyType

import numpy as np

from pipeline._frontends.aten import POINTWISE, quantized, recurrent, selection
from pipeline._frontends.aten.call import Call
from pipeline._frontends.aten.reductions import axes_of
from pipeline._tensor_ops.movement import replace_axis
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_ir.sizes import maximum, minimum

_COMPOSED = "_to_copy dropout floor_divide isclose isfinite lerp masked_fill rsub square threshold"
# Each element of their result depends on one element of each operand.
POINTWISE_FAMILIES = frozenset((*POINTWISE, *_COMPOSED.split()))
# These lowerings give their results the right shapes unasked.
_SELF_SHAPED = """cat constant_pad_nd cummax cummin cumprod cumsum embedding fake_quantize flip gather index
    grid_sampler index_put index_select instance_norm logcumsumexp one_hot permute prelu repeat scatter
    scatter_add scatter_reduce select_scatter slice slice_scatter sort split_with_sizes topk transpose"""
_REDUCTIONS = "all amax amin any argmax argmin max mean min prod sum var var_mean"


def _reduced(call: Call) -> Shape:
    sizes, axes = call[0].shape, axes_of(call)
    if call.get("keepdim"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(sizes))
    return tuple(size for axis, size in enumerate(sizes) if axis not in axes)


def _viewed(call: Call) -> Shape:
    """One size may be -1."""
    sizes: Shape = call[0].shape
    if call.name == "squeeze":
        return tuple(size for axis, size in enumerate(sizes) if axis not in axes_of(call) or size != 1)
    if call.name == "unsqueeze":
        return (*sizes[: call["dim"]], 1, *sizes[call["dim"] :])
    if call.name == "flatten":
        first, end = call["start_dim"], call["end_dim"] + 1
        return (*sizes[:first], math.prod(sizes[first:end]), *sizes[end:])
    if call.name == "unflatten":
        return replace_axis(sizes, call["dim"], *call["sizes"])
    return tuple(call.get("size", call.get("shape", sizes)))


def _expanded(call: Call) -> Shape:
    given = call["size"]
    sizes = (*[1] * (len(given) - call[0].rank), *call[0].shape)
    return tuple(old if new == -1 else new for old, new in zip(sizes, given, strict=True))


def _counted(call: Call) -> Shape:
    if any(isinstance(number, Tensor) for number in call.arguments.values()):
        return (-1,)
    return (maximum(-((call.get("start", 0) - call["end"]) // call.get("step", 1)), 0),)


def _pooled(call: Call) -> Shape:
    rank = 3 if "3d" in call.name else 2
    if "output_size" in call.arguments:
        return (*call[0].shape[:-rank], *call["output_size"])

    def count(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
        slack = size + 2 * padding - dilation * (kernel - 1) - 1
        if not call["ceil_mode"]:
            return slack // stride + 1
        # The last window starts before the padding at the end.
        return minimum((slack + stride - 1) // stride, (size + padding - 1) // stride) + 1

    kernel = call["kernel_size"]
    options = (kernel, call["stride"] or kernel, call["padding"], call.get("dilation", 1))
    columns = (np.broadcast_to(option, rank).tolist() for option in options)
    return (*call[0].shape[:-rank], *map(count, call[0].shape[-rank:], *columns))


_POOLS = ("avg_pool{}d", "max_pool{}d_with_indices", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d")
# By family. Any other op with a `?` is left to torch-mlir.
SHAPE_RULES: MappingProxyType[str, Callable[[Call], Shape] | None] = MappingProxyType(
    {
        **dict.fromkeys((*POINTWISE_FAMILIES, *quantized.LOWERINGS, *_SELF_SHAPED.split())),
        **dict.fromkeys((*recurrent.LOWERINGS, *selection.LOWERINGS)),
        **dict.fromkeys(_REDUCTIONS.split(), _reduced),
        **{name.format(rank): _pooled for name in _POOLS for rank in (2, 3)},
        "arange": _counted,
        "copy": lambda call: call[0].shape,
        "expand": lambda call: _expanded(call) if "size" in call.arguments else call["other"].shape,
        "full": lambda call: tuple(call.get("size", call["self"].shape if "self" in call.arguments else ())),
        "select": lambda call: replace_axis(call[0].shape, call["dim"]),
        "view": lambda call: call["other"].shape if "other" in call.arguments else _viewed(call),
    }
)
