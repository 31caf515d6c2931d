"""Decompositions of the fused kernels that PyTorch picks for attention when it needs no gradients."""

import math
from functools import partial
from typing import Any

from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.nn import functional

from pipeline._frontends.pytorch.nodes import Decompositions, aten

_FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default
# The `mask_type` of a mask with a row of keys for each sequence.
_PADDING = 1


def _flash(query: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """The kernel lays its result out as the query is, and the views that were traced rely on that."""
    result, weights = decomposition_table[_FLASH](query, *args, **kwargs)
    order = sorted(range(4), key=lambda dim: -optimization_hint(query.stride(dim)))
    return result.permute(order).contiguous().permute([order.index(dim) for dim in range(4)]), weights


def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Whatever the mask's type, it hides where it is not zero."""
    query, key, value = (
        functional.linear(*projection).unflatten(-1, (heads, -1)).transpose(1, 2)
        for projection in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = query * (1 / math.sqrt(width // heads)) @ key.mT
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING else mask) != 0, -math.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (shares.mean(1) if average else shares) if need_weights else result.new_empty(0)


def _encoder_layer(x: Tensor, width: int, *arguments: Any) -> Tensor:
    """After the options come a weight and a bias for each of two norms and two linears, and then the mask."""
    attention, (use_gelu, norm_first, eps), rest = arguments[:5], arguments[5:8], arguments[8:]
    masking = dict(zip(("mask", "mask_type"), rest[8:], strict=False))

    def attend(x: Tensor) -> Tensor:
        return _multi_head(x, x, x, width, *attention, **masking)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *rest[4:6])
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *rest[6:8])

    for block, (weight, bias) in ((attend, rest[:2]), (feed_forward, rest[2:4])):
        norm = partial(functional.layer_norm, normalized_shape=[width], weight=weight, bias=bias, eps=eps)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


DECOMPOSITIONS: Decompositions = {
    _FLASH: _flash,
    aten._native_multi_head_attention.default: _multi_head,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
