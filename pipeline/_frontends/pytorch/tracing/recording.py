"""The torch functions that a model calls, and whether it calls the same ones when it runs again.

A replay computes nothing: each call is answered with the result that was recorded. So it costs only the
model's own Python, where another trace would take seconds.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.node import map_aggregate

from pipeline._frontends.pytorch.symbols import SYMBOLIC, expression, follows_from_inputs

_IN_PLACE = re.compile(r"(?!__)\w+_(\.\w+)?|__(setitem|i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift))__")
_ESCAPES = ("numpy", "tolist", "item", "__array__", "__bool__", "__float__", "__index__", "__int__")


class DivergedError(Exception):
    """A replay has done something that the recording did not."""


class Call(NamedTuple):
    function: Any
    arguments: Any
    operands: list[torch.Tensor]
    result: Any
    # The operands that it changes in place.
    changed: list[torch.Tensor]

    @property
    def is_query(self) -> bool:
        """As `x.shape` is, or a conversion to the type that a tensor has already."""
        if self.changed or (self.result is None and self.function.__name__ != "__get__"):
            return False
        return all(
            any(leaf is operand for operand in self.operands)
            if isinstance(leaf, torch.Tensor)
            else follows_from_inputs(leaf)
            for leaf in _flat(self.result)
        )


class Recording:
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self.calls: list[Call] = []
        self.inputs = inputs
        self._escaped: set[int] = set()

    def perform(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        call = _performed(function, args, kwargs)
        if not call.is_query:
            self.calls.append(call)
        if function.__name__ in _ESCAPES and call.is_query:
            self._escaped.update(map(id, call.operands))
        return call.result

    def escapes(self, tensor: torch.Tensor) -> bool:
        """Whether the model both changes it, and takes its elements into Python, where no trace follows."""
        return id(tensor) in self._escaped and self.varies(tensor)

    def varies(self, tensor: torch.Tensor) -> bool:
        """Whether its elements may differ between two calls of the model at the same sizes."""
        return storage_of(tensor) in self._varying

    def is_constant(self, call: Call) -> bool:
        has_result = bool(call.changed or tensors_in(call.result))
        return has_result and not any(map(self.varies, [*call.operands, *tensors_in(call.result)]))

    @cached_property
    def makers(self) -> dict[int, int]:
        """For each storage that a call allocates, the position of that call."""
        found: dict[int, int] = {}
        for position, call in enumerate(self.calls):
            read = set(map(storage_of, call.operands))
            for storage in set(map(storage_of, tensors_in(call.result))) - read:
                found.setdefault(storage, position)
        return found

    @cached_property
    def _varying(self) -> set[int]:
        state = {storage_of(tensor) for call in self.calls for tensor in call.changed} - set(self.makers)
        found = state | set(map(storage_of, self.inputs))
        for call in self.calls:
            reads_number = not all(map(follows_from_inputs, _flat(call.arguments)))
            if reads_number or found.intersection(map(storage_of, call.operands)):
                found.update(map(storage_of, [*tensors_in(call.result), *call.changed]))
        return found


class Replay:
    """It may leave out calls that make constants, as a model does that has cached them."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._position, self._skipped = recording, 0, set[int]()
        # The model may catch the error.
        self._has_diverged = False

    def perform(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        calls, key = self._recording.calls, _key(_arguments(args, kwargs))
        for position in range(self._position, len(calls)):
            if calls[position].function == function and _key(calls[position].arguments) == key:
                self._skipped.update(range(self._position, position))
                self._position = position + 1
                return calls[position].result
            if not self._recording.is_constant(calls[position]):
                break
        if _changed(function, args, kwargs) or not (call := _performed(function, args, kwargs)).is_query:
            self._has_diverged = True
            raise DivergedError
        return call.result

    def is_whole(self) -> bool:
        calls, makers = self._recording.calls, self._recording.makers
        skipped = self._skipped.union(range(self._position, len(calls)))
        if self._has_diverged or not all(self._recording.is_constant(calls[each]) for each in skipped):
            return False
        # A cached constant must not change again, and a new one must get all its changes.
        return not skipped or all(
            (position in skipped) == (makers.get(storage_of(tensor)) in skipped)
            for position, call in enumerate(calls)
            for tensor in call.changed
        )


def tensors_in(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _flat(nested) if isinstance(leaf, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _performed(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Call:
    arguments = _arguments(args, kwargs)
    result = function(*args, **kwargs)
    return Call(function, arguments, tensors_in(arguments), result, _changed(function, args, kwargs))


def _arguments(args: Any, kwargs: Mapping[str, Any]) -> Any:
    """A copy, since the model may go on to change its lists and arrays."""
    copied = map_aggregate(
        (args, kwargs), lambda x: (x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x
    )
    return copied, torch.is_autocast_enabled("cpu")


def _changed(function: Any, args: Any, kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    if kwargs.get("inplace") or _IN_PLACE.fullmatch(function.__name__):
        return tensors_in([*args, *kwargs.values()][:1])
    return tensors_in(kwargs.get("out"))


def _key(arguments: Any) -> Any:
    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return id(leaf)
        # As text, since 1, 1.0 and True are equal and yet promote differently.
        return str(expression(leaf)) if isinstance(leaf, SYMBOLIC) else repr(leaf)

    return map_aggregate(arguments, of_leaf)


def _flat(nested: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return leaves
