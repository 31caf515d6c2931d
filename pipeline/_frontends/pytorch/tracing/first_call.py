"""Tensors that a model's first call leaves for the later ones, as after `if self.h is None`.

    if self.h is None:                          h = where(has_run, self.h, zeros(4))
        self.h = zeros(4)         becomes       self.h, has_run = h + x, True
    self.h = self.h + x

This works if a later call differs from the first in only two ways: it skips some ops, and it passes a stored
tensor for some operands. `has_run` and the stored tensors are then state, and one trace serves every call.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.tracing.recording import (
    Recording,
    Replay,
    TorchCall,
    are_alike,
    changed_by,
    storage_of,
    tensors_in,
)
from pipeline._frontends.pytorch.tracing.snapshot import Snapshot, is_same

HAS_RUN = "has_run"
# A tensor, in any trace: the number of the call that returns it, or -1 for an input, and its position there.
_Label = tuple[int, int]


@dataclass(frozen=True)
class FirstCallPlan:
    # By the path of the variable that keeps it, and under `HAS_RUN`.
    state: Mapping[str, Tensor]
    # For each of those: the tensor that the first call stores, and the one that later calls store, if any.
    values: Mapping[str, tuple[_Label, _Label | None]]
    # By the number of a call and the position of an operand: the state that later calls pass there.
    operands: Mapping[tuple[int, int], str]
    # The state that later calls change in place.
    changed: frozenset[str]
    # The numbers of the writes to other state that only the first call makes.
    first_writes: frozenset[int]


class _LaterCall(Replay):
    """A replay that may skip any call, and pass a stored tensor for any operand of its shape and type."""

    def __init__(self, recording: Recording, paths: Mapping[int, str]) -> None:
        super().__init__(recording)
        self._paths, self.operands = paths, dict[tuple[int, int], tuple[str, Tensor]]()

    def may_skip(self, call: TorchCall) -> bool:
        return True

    def takes_operands(self, call: TorchCall, operands: list[Tensor]) -> bool:
        pairs = enumerate(zip(operands, call.operands, strict=True))
        others = [(n, given, recorded) for n, (given, recorded) in pairs if given is not recorded]
        if not all(id(given) in self._paths and are_alike(given, recorded) for _, given, recorded in others):
            return False
        self.operands |= {
            (call.number, n): (self._paths[id(given)], recorded) for n, given, recorded in others
        }
        return True


def plan_first_call(
    module: torch.nn.Module, before: Snapshot, recording: Recording, replays: Callable[[Replay], bool]
) -> FirstCallPlan | None:
    """After the first call. None if later calls differ from it in any other way."""
    first, lasting = Snapshot(module), set(map(id, before.tensors().values()))
    kept = {
        id(tensor): (path, tensor)
        for path, tensor in reversed(first.tensors().items())
        if id(tensor) not in lasting
    }
    stand_ins = {key: torch.empty_like(tensor) for key, (_, tensor) in kept.items()}
    for variable, leaves in first.leaves.items():
        if any(id(leaf) in kept for leaf in leaves.values()):
            variable.set(pytree.tree_map(lambda leaf: stand_ins.get(id(leaf), leaf), variable.get()))
    paths = {id(stand_ins[key]): path for key, (path, _) in kept.items()}
    second, later = Snapshot(module), _LaterCall(recording, paths)
    if not replays(later) or (replacements := _replacements(second, paths)) is None:
        return None

    sources = [(-1, recording.inputs), *((call.number, tensors_in(call.result)) for call in recording.calls)]
    labels = {id(made): (number, n) for number, tensors in sources[::-1] for n, made in enumerate(tensors)}
    passed = {path for path, _ in later.operands.values()}
    used = {path: tensor for path, tensor in kept.values() if path in passed}
    own = {storage for storage, position in recording.makers.items() if position in later.skipped}
    writes = [
        (n in later.skipped, call.number, storage_of(changed_tensor))
        for n, call in enumerate(recording.calls)
        for changed_tensor in call.changed
    ]
    written = {storage for is_skipped, _, storage in writes if not is_skipped}
    changed = frozenset(path for path, operand in later.operands.values() if storage_of(operand) in written)
    # What later calls change in place must be the one tensor that the first call made for it.
    in_place = [(path, tensor) for path, tensor in later.operands.values() if path in changed]
    is_plain = (
        all(tensor is used[path] and storage_of(tensor) in own for path, tensor in in_place)
        and len(set(map(storage_of, used.values()))) == len(used)
        and all(id(old) in labels and id(replacements.get(path, old)) in labels for path, old in used.items())
        and all(isinstance(size, int) for tensor in used.values() for size in tensor.shape)
    )
    if not is_plain:
        return None
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        state = {path: torch.zeros(tensor.shape, dtype=tensor.dtype) for path, tensor in used.items()}
        state[HAS_RUN] = torch.zeros(1, dtype=torch.bool)
    return FirstCallPlan(
        state,
        {path: (labels[id(tensor)], labels.get(id(replacements.get(path)))) for path, tensor in used.items()},
        {place: path for place, (path, _) in later.operands.items()},
        changed,
        frozenset(number for is_skipped, number, storage in writes if is_skipped and storage not in own),
    )


def _replacements(snapshot: Snapshot, paths: Mapping[int, str]) -> dict[str, Tensor] | None:
    """The tensors that have replaced kept ones since the snapshot. None if anything else has changed."""
    found: dict[str, Tensor] = {}
    changes = {change.variable: change.new for change in snapshot.changes()}
    for variable in {*changes, *snapshot.leaves}:
        old = snapshot.leaves.get(variable, {})
        if (new := changes.get(variable, old)).keys() != old.keys():
            return None
        for was, now in ((old[at], new[at]) for at in old):
            if id(was) not in paths:
                if not is_same(was, now):
                    return None
            elif not are_alike(was, now) or found.setdefault(paths[id(was)], now) is not now:
                return None
    return {path: tensor for path, tensor in found.items() if paths.get(id(tensor)) != path}


class FirstOrLater:
    """Runs the torch functions of the model's first call, with a `where` at each operand of the plan."""

    def __init__(self, plan: FirstCallPlan, recording: Recording) -> None:
        self._plan, self._numbers, self._results = plan, itertools.count(), {-1: recording.inputs}
        self._recording = recording
        self._has_run = plan.state[HAS_RUN][0]
        # For each piece of state that is changed in place, the tensor that the ops change.
        self._working: dict[str, Tensor] = {}

    def perform(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        number, positions = next(self._numbers), itertools.count()

        def operand(leaf: Any) -> Any:
            path = self._plan.operands.get((number, next(positions))) if torch.is_tensor(leaf) else None
            return self._merged(path, leaf) if path else self._current(leaf)

        if tensors_in((args, kwargs)):
            args, kwargs = map_aggregate((args, kwargs), operand)
        written = changed_by(function, args, kwargs) if number in self._plan.first_writes else []
        earlier = {tensor: tensor.clone() for tensor in written}
        result = self._recording.perform(function, args, kwargs)
        for tensor, value in earlier.items():
            tensor.copy_(torch.where(self._has_run, value, tensor))
        self._results[number] = tensors_in(result)
        return result

    def finish(self) -> None:
        values = {}
        for path, (first, later) in self._plan.values.items():
            kept = self._labelled(later) if later else self._working.get(path, self._plan.state[path])
            values[path] = torch.where(self._has_run, kept, self._labelled(first))
        for path, value in values.items():
            self._plan.state[path].copy_(value)
        self._plan.state[HAS_RUN].fill_(True)

    def _merged(self, path: str, operand: Tensor) -> Tensor:
        merged = self._working.get(path)
        if merged is None:
            merged = torch.where(self._has_run, self._plan.state[path], operand)
        if path in self._plan.changed:
            self._working[path] = merged
        return merged

    def _current(self, leaf: Any) -> Any:
        firsts = ((self._plan.values[path][0], tensor) for path, tensor in self._working.items())
        return next((tensor for (number, n), tensor in firsts if self._results[number][n] is leaf), leaf)

    def _labelled(self, label: _Label) -> Tensor:
        return self._current(self._results[label[0]][label[1]])
