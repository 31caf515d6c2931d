"""The values that PyTorch's kernels reject, and that its own decompositions would let through."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from pipeline._frontends.pytorch.nodes import Decompositions, aten


def require(condition: Tensor, message: str) -> None:
    """An error after the run, unless every element holds."""
    aten._assert_async.msg(condition.all() if condition.dim() else condition, message)


def one_hot(x: Tensor, classes: int = -1) -> Any:
    """Looking each class up checks its range, within the same kernel."""
    if isinstance(classes, int) and classes < 0:
        return NotImplemented
    steps = torch.arange(classes)
    return (aten.embedding(steps[:, None], x) == steps).long()


def _from_the_front(op: Any) -> Callable[..., Tensor]:
    """These reject a negative index, but decompose to `index_put`, which wraps it. Move it out of range."""

    def decomposition(x: Tensor, dim: int, index: Tensor, *args: Any, **options: Any) -> Tensor:
        size = x.shape[dim] if x.dim() else 1
        return decomposition_table[op](x, dim, index.masked_fill(index < 0, size), *args, **options)

    return decomposition


def _binary_cross_entropy(x: Tensor, target: Tensor, *args: Any, **options: Any) -> Tensor:
    for name, shares in (("input", x), ("target", target)):
        require((shares >= 0) & (shares <= 1), f"binary_cross_entropy: the {name} must be between 0 and 1")
    return decomposition_table[aten.binary_cross_entropy.default](x, target, *args, **options)


def _at_shares(op: Any) -> Callable[..., Tensor]:
    def decomposition(x: Tensor, shares: Tensor, *args: Any, **options: Any) -> Tensor:
        require((shares >= 0) & (shares <= 1), "a quantile must be between 0 and 1")
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, x, shares, *args, **options)

    return decomposition


DECOMPOSITIONS: Decompositions = {
    **{op: _at_shares(op) for op in (aten.quantile.default, aten.nanquantile.default)},
    **{op: _from_the_front(op) for op in (aten.index_add.default, aten.index_copy.default)},
    # Export removes the overload without a message as dead code.
    aten._assert_async.default: lambda condition: require(condition, "torch._assert_async failed"),
    aten._is_all_true.default: torch.all,
    aten._is_any_true.default: torch.any,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.one_hot.default: one_hot,
}
