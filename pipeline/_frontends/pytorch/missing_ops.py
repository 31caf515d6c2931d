"""What tracing needs and PyTorch lacks, registered only while a model is being imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

_DIM_ORDER_COPIES = (
    "_to_dim_order_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
    "bool? pin_memory=None, bool non_blocking=False, int[]? dim_order=None) -> Tensor",
    "_clone_dim_order(Tensor self, *, bool non_blocking=False, int[]? dim_order=None) -> Tensor",
)


@contextmanager
def missing_ops() -> Iterator[None]:
    """Ops of ExecuTorch and torchvision, where absent, and the shapes of sub-byte embedding bags."""
    with (
        torch.library._scoped_library("dim_order_ops", "FRAGMENT") as copies,
        torch.library._scoped_library("quantized", "FRAGMENT") as bags,
        torch.library._scoped_library("torchvision", "FRAGMENT") as vision,
    ):
        for schema in _DIM_ORDER_COPIES:
            if not hasattr(torch.ops.dim_order_ops, name := schema.partition("(")[0]):
                copies.define(schema)
                copies.impl(name, _copy, "CompositeExplicitAutograd")
        if not hasattr(torch.ops.torchvision, "nms"):
            vision.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
            torch.library.register_fake("torchvision::nms", _kept_boxes, lib=vision)
        for bits in (4, 2):
            name = f"quantized::embedding_bag_{bits}bit_rowwise_offsets"
            if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "Meta"):
                bags.impl(name, partial(_bag_result, bits), "Meta")
        yield


def _copy(x: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return x.to(dtype or x.dtype, copy=True)


def _kept_boxes(boxes: torch.Tensor, *_: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _bag_result(
    bits: int, table: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor | None = None, *options: Any
) -> torch.Tensor:
    includes_last_offset = len(options) > 5 and options[5]
    count = len(ids) if offsets is None else len(offsets) - includes_last_offset
    return table.new_empty(count, (table.shape[1] - 4) * 8 // bits, dtype=torch.float32)
