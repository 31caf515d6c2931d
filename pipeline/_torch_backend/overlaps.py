"""Arguments that share memory with one that the graph changes. Dynamo has no guard for that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from pipeline._runtime.changes import share_memory
from pipeline_errors import InputError


class View(NamedTuple):
    """The arguments of `as_strided`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * stride for size, stride in steps) if all(self.shape) else 0


@dataclass(frozen=True)
class Overlap:
    """Arguments that a model takes as one vector. Offsets count from the first element that any has."""

    members: tuple[tuple[int, View], ...]

    @property
    def views(self) -> dict[int, View]:
        return dict(self.members)

    def memory(self, arguments: Sequence[Any]) -> torch.Tensor:
        first = next(arguments[at] for at, view in self.members if view.offset == 0)
        return first.detach().as_strided([max(view.end for _, view in self.members)], [1])


def find_overlaps(arguments: Sequence[Any], changed: Collection[int]) -> tuple[Overlap, ...]:
    if not changed:
        return ()
    by_storage: dict[int, dict[int, torch.Tensor]] = {}
    for at, tensor in enumerate(arguments):
        if torch.is_tensor(tensor) and not is_traceable_wrapper_subclass(tensor) and tensor.numel():
            by_storage.setdefault(tensor.untyped_storage().data_ptr(), {})[at] = tensor
    return tuple(
        _overlap(tensors)
        for tensors in by_storage.values()
        if any(
            share_memory(tensors[x], tensors[y]) for x in tensors if x in changed for y in tensors if y != x
        )
    )


def _overlap(tensors: dict[int, torch.Tensor]) -> Overlap:
    if len({tensor.dtype for tensor in tensors.values()}) > 1:
        raise InputError("the graph changes a tensor that overlaps one of another type. Pass a copy of one")
    start = min(tensor.storage_offset() for tensor in tensors.values())
    views = (
        View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset() - start)
        for tensor in tensors.values()
    )
    return Overlap(tuple(zip(tensors, views, strict=True)))
