"""Ops whose results have sizes that depend on the data, and those that write under a mask."""

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import add, cast, compare, maximum
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.movement import broadcast, reshape
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scatter import put_along
from pipeline._tensor_ops.selection import masked_scatter, nonzero, repeated_positions, under_mask
from pipeline._tensor_ops.suppression import nms
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes, full
from pipeline._tensor_ops.unique import unique
from pipeline_ir.sizes import most


def _masked_select(call: Call) -> Tensor:
    shape = broadcast_shapes(call[0].shape, call["mask"].shape)
    return under_mask(broadcast(call[0], shape), 0, broadcast(call["mask"], shape), call.size_name)


def _unique(call: Call) -> list[Tensor]:
    """On the CPU it always sorts, and along a dimension it always gives all three results."""
    x, axis = call[0], call.get("dim")
    found = unique(x, axis, call.size_name, "consecutive" if "consecutive" in call.name else "sorted")
    if axis is not None:
        return [found.values, found.inverse, found.counts]
    nothing = full([0], 0, np.int64)
    inverse = reshape(found.inverse, x.shape) if call["return_inverse"] else nothing
    return [found.values, inverse, found.counts if call.get("return_counts") else nothing]


def _repeated_positions(call: Call) -> Tensor:
    counts, total = call[0], call.get("output_size", None if call.shape == (-1,) else call.shape[0])
    if total is None and call.size_bound is not None:
        total = size_from(reduce(cast(counts, np.int64), [0], "add", 0), call.size_name, most=call.size_bound)
    return repeated_positions(counts, call.size_name, total)


def _count_bins(call: Call) -> Tensor:
    bins = cast(call[0], np.int64)
    require(compare("ge", reduce(bins, [0], "min", 0), 0), "bincount: a bin is negative")
    needed = maximum(add(reduce(bins, [0], "max", -1), 1), call.get("minlength", 0))
    bound = call.size_bound if call.shape == (-1,) else most(call.shape[0])
    length = size_from(needed, call.size_name, most=bound)
    weights = cast(call["weights"], call.dtype) if call.get("weights") else full(bins.shape, 1, np.int32)
    return put_along(full([length], 0, weights.dtype), bins, weights, 0, "add")


_UNIQUES = ("_unique", "_unique2", "unique_consecutive", "unique_dim")
LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_UNIQUES, _unique),
    "bincount": _count_bins,
    "masked_scatter": lambda call: masked_scatter(call[0], call["mask"], call["source"]),
    "masked_select": _masked_select,
    "nonzero": lambda call: nonzero(call[0], call.size_name),
    "repeat_interleave": _repeated_positions,
    "torchvision.nms": lambda call: nms(call["dets"], call["scores"], call["iou_threshold"], call.size_name),
}
