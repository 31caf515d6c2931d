"""The functions that PyTorch cannot trace for every value of a size that depends on the data."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline._frontends.pytorch.decompose.checks import one_hot
from pipeline._frontends.pytorch.symbols import follows_from_inputs
from pipeline._frontends.pytorch.tracing.recording import tensors_in


def for_measured_sizes(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What to call in its place."""
    if function is functional.one_hot:
        return _one_hot
    if function not in _REPLACED or kwargs.keys() - signature(_REPLACED[function]).parameters.keys():
        return function
    sizes = (size for tensor in tensors_in((args, kwargs)) for size in tensor.shape)
    return function if all(map(follows_from_inputs, sizes)) else _REPLACED[function]


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    if isinstance(num_classes, torch.SymInt):
        return one_hot(input, num_classes)
    if num_classes == -1:
        return one_hot(input, input.max().item() + 1)
    return functional.one_hot(input, num_classes)


def _diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    x = torch.cat([part for part in (prepend, input, append) if part is not None], dim) if n else input
    subtract = torch.logical_xor if x.dtype == torch.bool else torch.sub
    for _ in range(n):
        earlier = torch.arange(torch.sym_max(x.shape[dim] - 1, 0))
        x = subtract(x.index_select(dim, earlier + 1), x.index_select(dim, earlier))
    return x


def _log_sum_exp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    """PyTorch's takes a maximum, and so demands elements. One more of minus infinity changes no sum."""
    x = input if input.is_floating_point() or input.is_complex() else input.float()
    for axis in [dim] if isinstance(dim, int) else dim:
        if not follows_from_inputs(x.shape[axis]):
            x = functional.pad(x.movedim(axis, -1), [0, 1], value=-torch.inf).movedim(-1, axis)
    return x.logsumexp(dim, keepdim)


def _average_pool(pool: Callable[..., Tensor], rank: int) -> Callable[..., Tensor]:
    def average(input: Tensor, output_size: Any) -> Tensor:
        is_global = output_size in (1, (1,) * rank, [1] * rank)
        return input.mean(list(range(-rank, 0)), keepdim=True) if is_global else pool(input, output_size)

    return average


_POOLS = (functional.adaptive_avg_pool1d, functional.adaptive_avg_pool2d, functional.adaptive_avg_pool3d)
_REPLACED: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys((torch.diff, Tensor.diff), _diff),
    **dict.fromkeys((torch.logsumexp, Tensor.logsumexp), _log_sum_exp),
    **{pool: _average_pool(pool, rank) for rank, pool in enumerate(_POOLS, 1)},
}
