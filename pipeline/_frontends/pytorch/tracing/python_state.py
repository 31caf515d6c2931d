"""What a model keeps in Python from one call to the next. A trace would freeze it at its first value.

A tensor that is replaced by another of its shape becomes state, and so does one that the first call leaves
for the others. Any other change must be one that no later call can notice, as with a cached table or a result
that is kept for inspection. Otherwise it is refused.
"""

import pickle
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.symbols import SYMBOLIC
from pipeline._frontends.pytorch.tracing.first_call import FirstCallPlan, plan_first_call
from pipeline._frontends.pytorch.tracing.interception import Interception
from pipeline._frontends.pytorch.tracing.recording import (
    DivergedError,
    Recording,
    Replay,
    are_alike,
    storage_of,
    tensors_in,
)
from pipeline._frontends.pytorch.tracing.snapshot import Identity, Snapshot, VariableChange, is_same
from pipeline_errors import CompileError

# The variables that a call changes and that have not become state. Each maps to whether it could, which it
# can if only tensors in it were replaced, by others of the same shape and type.
Written = Mapping[Identity, bool]
# Each tensor that is to change, with its new value, by its id.
_Updates = dict[int, tuple[Tensor, Tensor]]

_LISTED = 4


class Effects(NamedTuple):
    """What one trace does in Python."""

    written: Written
    # The ids of the dicts and objects whose variables it can reach.
    owners: frozenset[int]
    # The paths of the variables that its first call sets for the later ones.
    initialized: tuple[str, ...] = ()


class FirstCallError(Exception):
    """The first call differs from the others, so the model must be traced again by this plan."""

    def __init__(self, plan: FirstCallPlan, effects: Effects) -> None:
        self.plan, self.effects = plan, effects


class _WriteOnly:
    """Takes the place of a counter or a log. It can be added to, and nothing can be learnt from it."""

    def _add(self, _: object) -> "_WriteOnly":
        return self

    def _ignore(self, *_: object, **__: object) -> None:
        """A forward hook that returned anything else would replace its layer's output."""

    def _diverge(self, *_: object) -> Any:
        raise DivergedError

    __add__ = __radd__ = __sub__ = _add
    __setitem__ = add = append = appendleft = clear = discard = extend = insert = update = _ignore
    put = put_nowait = _ignore
    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __getattr__ = _diverge


class PythonState:
    """Made before a model's first call. `shared` is what the other traces of a compilation write."""

    def __init__(self, module: torch.nn.Module, recording: Recording, shared: Written) -> None:
        self._module, self._recording, self._shared = module, recording, shared
        self.before, self._generators = Snapshot(module), _global_generators()

    def write_back(self, calls: Interception, outputs: Any) -> Any:
        """Ends a call: copies each new value into the tensor that it replaces, and puts that tensor back."""
        changes = self.before.changes()
        with torch._C.DisableTorchFunction():
            updates = self._assigned(calls) | (self._replaced(changes, calls, outputs) if changes else {})
        if not updates and not any(
            calls.current(output) is not output for output in tensors_in(pytree.tree_leaves(outputs))
        ):
            return outputs
        # Any of these may be one of the tensors that are about to change.
        outputs, values = pytree.tree_map_only(
            Tensor, Tensor.clone, (outputs, [new for _, new in updates.values()])
        )
        calls.assigned.clear()
        for (old, _), value in zip(updates.values(), values, strict=True):
            old.copy_(value)
        return outputs

    def check(self, replays: Callable[[Replay], bool]) -> Effects:
        """After the first call, refuses what a later one could notice. It leaves the variables changed."""

        def calls_the_same_ops() -> bool:
            return replays(replay := Replay(self._recording)) and replay.keeps_constants()

        if escaped := [path for path, held in self.before.tensors().items() if self._recording.escapes(held)]:
            raise refusal(escaped)
        changes = self.before.changes()
        written = {change.variable.identity: _pairs(change) is not None for change in changes}
        others = [key for key, is_tensor in self._shared.items() if not is_tensor and key not in written]
        unread = [*self.before.generators(), *self.before.variables(others)]
        has_drawn = _global_generators() != self._generators
        if changes or has_drawn:
            first = Snapshot(self._module)
            self._forget_this_call(first)
            second = Snapshot(self._module)
            if not calls_the_same_ops():
                first.restore()
                paths = tuple(change.variable.path for change in changes)
                may_plan = changes and not unread
                plan = may_plan and plan_first_call(self._module, self.before, self._recording, replays)
                if not plan:
                    raise refusal(paths or ["a random generator"])
                effects = Effects(dict.fromkeys(written, False), self.before.owners(), paths)
                raise FirstCallError(plan, effects)
            again = {change.variable.identity for change in second.changes()}
            unread += [change.variable for change in first.changes() if change.variable.identity in again]
        for variable in unread:
            variable.set(_WriteOnly())
        if unread and not calls_the_same_ops():
            raise refusal([variable.path for variable in unread])
        return Effects(written, self.before.owners())

    def _assigned(self, calls: Interception) -> _Updates:
        """Of the tensors that were assigned `.data`, those that outlive the call."""
        lasting = [*self._recording.inputs, *self.before.tensors().values()] if calls.assigned else []
        keys = map(id, map(calls.traced, lasting))
        updates = {key: calls.assigned[key] for key in keys if key in calls.assigned}
        for old, new in (pair for pair in updates.values() if not are_alike(*pair)):
            raise CompileError(
                f"the model assigns .data of {list(new.shape)} and {new.dtype} to a tensor of "
                f"{list(old.shape)} and {old.dtype}. Keep it in a buffer of one shape and type"
            )
        return updates

    def _replaced(self, changes: list[VariableChange], calls: Interception, outputs: Any) -> _Updates:
        read = [*(call.operands for call in self._recording.calls), pytree.tree_leaves(outputs)]
        read += [list(change.new.values()) for change in changes]
        needed = set(map(id, [*tensors_in(read), *calls.stand_ins.values()]))
        replaced = {
            change.variable.identity: [(calls.traced(old), new) for old, new in pairs]
            for change in changes
            if (pairs := _pairs(change))
        }
        holders = Counter(storage_of(calls.traced(tensor)) for tensor in self.before.tensors().values())
        moves = Counter((id(old), id(new)) for pairs in replaced.values() for old, new in pairs)
        updates: _Updates = {}
        for change in (change for change in changes if change.variable.identity in replaced):
            pairs = [(old, new) for old, new in replaced[change.variable.identity] if old is not new]
            is_state = self._shared.get(change.variable.identity) or any(
                id(old) in needed for old, _ in pairs
            )
            # Whatever else refers to the old tensor must not see the new value.
            if not pairs or (
                is_state and all(holders[storage_of(was)] <= moves[id(was), id(now)] for was, now in pairs)
            ):
                updates |= {id(old): (old, new) for old, new in pairs}
                self.before.restore([change])
        return updates

    def _forget_this_call(self, snapshot: Snapshot) -> None:
        """Puts new objects in place of the stored values that came from this call's inputs.

        A replay has the same inputs as the recording, so it could not otherwise show that they are read.
        """
        lasting = set(map(id, self.before.tensors().values()))

        def is_of_this_call(leaf: Any) -> bool:
            if isinstance(leaf, Tensor):
                return id(leaf) not in lasting and self._recording.varies(leaf)
            return isinstance(leaf, SYMBOLIC)

        def other(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return torch.empty_like(leaf)
            return _WriteOnly() if leaf.node.hint is None else leaf.node.hint

        for variable, leaves in snapshot.leaves.items():
            if any(map(is_of_this_call, leaves.values())):
                variable.set(pytree.tree_map_only(is_of_this_call, other, variable.get()))


def _pairs(change: VariableChange) -> list[tuple[Tensor, Tensor]] | None:
    """Each old tensor with the new one, where nothing else has changed."""
    if change.old.keys() != change.new.keys():
        return None
    pairs = [(old, change.new[at]) for at, old in change.old.items() if not is_same(old, change.new[at])]
    return pairs if all(are_alike(*pair) for pair in pairs) else None


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def refusal(paths: Sequence[str]) -> CompileError:
    names = list(dict.fromkeys(paths))
    return CompileError(
        f"the model keeps {', '.join(names[:_LISTED])}{', ...' * (len(names) > _LISTED)} in Python, where it "
        "changes between calls. A compiled model would stay at its first value. Keep state in a buffer: "
        "register_buffer with a tensor of a fixed shape and type, even for a number, and change that. "
        "If it is only for logging, remove it"
    )
