"""Strides that a model can observe, and that depend on a size: `x.t()` is contiguous if `x` has one row.

PyTorch gives one answer for a whole range. So these functions compare the sizes and strides themselves. Each
comparison counts as a question of the model's (see `guards`), and sizes that answer differently get a trace.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.symbols import follows_from_inputs
from pipeline._frontends.pytorch.tracing.recording import Recording, TorchCall, storage_of
from pipeline_errors import CompileError

# From the outermost axis to the innermost.
_ORDERS = {torch.channels_last: (0, 2, 3, 1), torch.channels_last_3d: (0, 2, 3, 4, 1)}


class Aliases:
    """`reshape` and `contiguous` return a view or a copy. A later write in place can show which."""

    def __init__(self, recording: Recording, guards: Guards) -> None:
        self._guards = guards
        with torch._C.DisableTorchFunction():
            ranged = [call for call in recording.views_or_copies if has_ranged_layout(call.operands[0])]
        self._calls = _observable(ranged, recording) if ranged else []

    def are_as_traced(self) -> bool:
        return self._mistraced() is None

    def check(self) -> None:
        if call := self._mistraced():
            raise CompileError(
                f"the model writes in place after {call.function.__name__}, which returns a view at some "
                "sizes and a copy at others. Call clone() on its result, or give it fixed sizes"
            )

    def _mistraced(self) -> TorchCall | None:
        with torch._C.DisableTorchFunction(), patch.object(self._guards, "is_in_model", True):
            calls = (call for call in self._calls if call.result.numel() != 0)
            return next((call for call in calls if _is_view(call) != _shares(call)), None)


def has_ranged_layout(x: Tensor) -> bool:
    numbers = (*x.shape, *x.stride()) if x.layout == torch.strided else ()
    return any(isinstance(n, torch.SymInt) for n in numbers) and all(map(follows_from_inputs, numbers))


def is_contiguous(x: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    order = _ORDERS.get(memory_format, range(x.dim()))
    if len(order) != x.dim():
        return False
    axes = _long_axes(x, order)
    is_dense = not axes or (axes[-1][1] == 1 and not _gaps(axes))
    return bool(is_dense or (memory_format not in _ORDERS and x.numel() == 0))


def _is_view(call: TorchCall) -> bool:
    x, shape = call.operands[0], call.result.shape
    # ravel makes its operand contiguous first.
    if call.function.__name__.startswith(("contiguous", "ravel")):
        (_, keywords), _ = call.arguments
        return is_contiguous(x, keywords.get("memory_format", torch.contiguous_format))
    blocks = [math.prod(shape[axis:]) for axis in range(len(shape))]
    return all(any(gap == block for block in blocks) for gap in _gaps(_long_axes(x, range(x.dim()))))


def _shares(call: TorchCall) -> bool:
    return storage_of(call.operands[0]) == storage_of(call.result)


def _long_axes(x: Tensor, order: Iterable[int]) -> list[tuple[Any, Any]]:
    """The size and the stride of each axis longer than 1. The others' strides do not matter."""
    return [(x.shape[axis], x.stride(axis)) for axis in order if x.shape[axis] != 1]


def _gaps(axes: Sequence[tuple[Any, Any]]) -> list[Any]:
    """For each axis that cannot merge with the next, the number of elements in one step along it."""
    return [
        math.prod(size for size, _ in axes[position:])
        for position, ((_, outer), (size, inner)) in enumerate(itertools.pairwise(axes), 1)
        if outer != size * inner
    ]


def _observable(calls: list[TorchCall], recording: Recording) -> list[TorchCall]:
    """The calls whose operand or result is written later, while the other is still read or outlives it."""
    # A family is the calls whose tensors would all share one storage if none of them copied.
    roots: dict[int, int] = {}
    families = defaultdict[int, list[TorchCall]](list)
    for call in calls:
        source = storage_of(call.operands[0])
        roots[storage_of(call.result)] = root = roots.setdefault(source, source)
        families[root].append(call)
    writes = [(call.number, storage_of(tensor)) for call in recording.calls for tensor in call.changed]
    writes = [(number, storage) for number, storage in writes if storage in roots]
    if not writes:
        return []
    last_reads = {storage_of(operand): call.number for call in recording.calls for operand in call.operands}
    found: dict[int, TorchCall] = {}
    for number, written in writes:
        earlier = [call for call in families[roots[written]] if call.number < number]
        others = {storage_of(side) for call in earlier for side in (call.operands[0], call.result)}
        others.discard(written)
        is_seen = any(side not in recording.makers or last_reads.get(side, -1) >= number for side in others)
        for call in earlier:
            if is_seen or (_shares(call) and storage_of(call.result) == written):
                found[call.number] = call
    return list(found.values())
