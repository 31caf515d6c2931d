"""Pools, and the windows of convolutions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast, divide
from pipeline._tensor_ops.pools import (
    adaptive_average_pool,
    adaptive_max_pool,
    adaptive_taps,
    average_pool,
    position_of_largest,
    window_reduce,
)
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError, is_ranged


def windows_of(call: Call, kernel: Sequence[int]) -> list[Window]:
    rank = len(kernel)
    options = (call["stride"] or kernel, call.get("dilation", [1]), call["padding"], call["padding"])
    columns = (call[0].shape[-rank:], kernel, *(np.broadcast_to(option, rank).tolist() for option in options))
    return list(map(Window, *columns, call.shape[-rank:]))


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


def _pool_windows(call: Call) -> list[Window]:
    return windows_of(call, np.broadcast_to(call["kernel_size"], _rank(call)).tolist())


def _average_pool(call: Call) -> Tensor:
    if divisor := call.get("divisor_override"):
        return divide(window_reduce("add", call[0], _pool_windows(call)), divisor)
    return average_pool(call[0], _pool_windows(call), counts_padding=call["count_include_pad"])


def _max_pool(call: Call) -> list[Any]:
    windows = _pool_windows(call)
    return _with_indices(call, window_reduce("max", call[0], windows), map(Window.inner_taps, windows))


def _with_indices(call: Call, largest: Tensor, taps: Iterable[Array]) -> list[Any]:
    """`taps` is lazy, since a range of sizes has none. The error is raised only if the indices are used."""
    if is_ranged(call[0].shape[-_rank(call) :], call.shape[-_rank(call) :]):
        return [largest, RangeError("the indices of a pool cannot take a range of sizes")]
    return [largest, cast(position_of_largest(call[0], largest, list(taps), last_nan=True), np.int64)]


def _adaptive_max_pool(call: Call) -> list[Any]:
    sizes, counts = call[0].shape[-_rank(call) :], call.shape[-_rank(call) :]
    return _with_indices(call, adaptive_max_pool(call[0], counts), map(adaptive_taps, sizes, counts))


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _average_pool),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), _adaptive_max_pool),
    **dict.fromkeys(
        ("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        lambda call: adaptive_average_pool(call[0], call.shape[-_rank(call) :]),
    ),
}
