"""The torch functions that a model calls, and whether it calls the same ones when it runs again.

A replay computes nothing: each call is answered with the result that was recorded. So it costs only the
model's own Python, where another trace would take seconds.
"""

import itertools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.node import Node, map_aggregate

from pipeline._frontends.pytorch.draws import check_seed_is_ours, draws
from pipeline._frontends.pytorch.symbols import SYMBOLIC, expression, follows_from_inputs
from pipeline_errors import CompileError

_IN_PLACE = re.compile(r"(?!__)\w+_(\.\w+)?|__(setitem|i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift))__")
_RESHAPES = re.compile(r"((un)?squeeze|t|transpose)_(\.\w+)?")
_VIEWS_OR_COPIES = re.compile(r"(contiguous|flatten|ravel|reshape|reshape_as)(\.\w+)?")
_ESCAPES = ("numpy", "tolist", "item", "__array__", "__bool__", "__float__", "__index__", "__int__")


class DivergedError(Exception):
    """A replay has done something that the recording did not."""


class TorchCall(NamedTuple):
    # How many calls came before it, queries included.
    number: int
    function: Any
    arguments: Any
    operands: list[torch.Tensor]
    result: Any
    # The operands that it changes in place.
    changed: list[torch.Tensor]

    @property
    def is_query(self) -> bool:
        """Whether it computes no tensor, like `x.shape`, or `x.float()` of a float. Replays ignore it."""
        has_effect = self.changed or (self.result is None and self.function.__name__ != "__get__")
        if has_effect or self.function is returned:
            return False
        return all(
            any(leaf is operand for operand in self.operands)
            if isinstance(leaf, torch.Tensor)
            else follows_from_inputs(leaf)
            for leaf in _flat(self.result)
        )


class Recording:
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self.calls: list[TorchCall] = []
        # Those that copy their operand only if its strides need it, queries included.
        self.views_or_copies: list[TorchCall] = []
        # By the number of each call that draws random numbers, the op that does.
        self.draws: dict[int, Node] = {}
        self.inputs = inputs
        self._graph = get_proxy_mode().tracer.graph
        self._escaped: set[int] = set()
        self._numbers = itertools.count()

    def perform(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        last = next(iter(reversed(self._graph.nodes)), None)
        call = _performed(function, args, kwargs, next(self._numbers))
        traced = itertools.takewhile(lambda node: node is not last, reversed(self._graph.nodes))
        if draw := next(filter(draws, traced), None):
            check_seed_is_ours(draw)
            self.draws[call.number] = draw
        if _RESHAPES.fullmatch(function.__name__) and {*map(id, call.changed)} & {*map(id, self.inputs)}:
            name = function.__name__.partition("_")[0]
            raise CompileError(f"the model calls {name}_ on an input, whose shape cannot change. Use {name}")
        if not call.is_query:
            self.calls.append(call)
        if _VIEWS_OR_COPIES.fullmatch(function.__name__):
            self.views_or_copies.append(call)
        if function.__name__ in _ESCAPES and call.is_query:
            self._escaped.update(map(id, call.operands))
        return call.result

    def escapes(self, tensor: torch.Tensor) -> bool:
        """Whether the model both changes it, and takes its elements into Python, where no trace follows."""
        return id(tensor) in self._escaped and self.varies(tensor)

    def varies(self, tensor: torch.Tensor) -> bool:
        """Whether its elements may differ between two calls of the model at the same sizes."""
        return storage_of(tensor) in self._varying

    def is_constant(self, call: TorchCall) -> bool:
        results = tensors_in(call.result)
        makes_tensors = bool(call.changed or results) and call.function is not returned
        return makes_tensors and not any(map(self.varies, call.operands + results))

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
            if (
                reads_number
                or call.number in self.draws
                or found.intersection(map(storage_of, call.operands))
            ):
                found.update(map(storage_of, [*tensors_in(call.result), *call.changed]))
        return found


class Replay:
    """Checks a second run against a recording. It may skip calls that make constants, as a cache does."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._position = recording, 0
        # The positions of the calls that it has left out.
        self.skipped: set[int] = set()
        # The model may catch the error.
        self.has_diverged = False

    def may_skip(self, call: TorchCall) -> bool:
        return self._recording.is_constant(call)

    def takes_operands(self, call: TorchCall, operands: list[torch.Tensor]) -> bool:
        return all(map(operator.is_, operands, call.operands))

    def perform(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        key, operands = _key(_arguments(args, kwargs)), tensors_in((args, kwargs))
        for position in range(self._position, len(self._recording.calls)):
            call = self._recording.calls[position]
            is_same_call = call.function == function and _key(call.arguments) == key
            if is_same_call and self.takes_operands(call, operands):
                self.skipped.update(range(self._position, position))
                self._position = position + 1
                return call.result
            if not self.may_skip(call):
                break
        if changed_by(function, args, kwargs) or not (call := _performed(function, args, kwargs)).is_query:
            self.has_diverged = True
            raise DivergedError
        return call.result

    def keeps_constants(self) -> bool:
        """A cached constant must not change again, and a new one must get all its changes."""
        return not self.skipped or all(
            (position in self.skipped) == (self._recording.makers.get(storage_of(tensor)) in self.skipped)
            for position, call in enumerate(self._recording.calls)
            for tensor in call.changed
        )


def returned(leaves: list[Any], structure: str) -> list[Any]:
    """The last call of a recording: it notes what the model returns."""
    return leaves


def are_alike(first: Any, second: Any) -> bool:
    """Whether they are tensors of one shape and type."""
    if not isinstance(first, torch.Tensor) or not isinstance(second, torch.Tensor):
        return False
    return bool(
        first.dtype == second.dtype and [*map(expression, first.shape)] == [*map(expression, second.shape)]
    )


def tensors_in(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _flat(nested) if isinstance(leaf, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _performed(
    function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any], number: int = -1
) -> TorchCall:
    arguments = _arguments(args, kwargs)
    result = function(*args, **kwargs)
    changed = changed_by(function, args, kwargs)
    return TorchCall(number, function, arguments, tensors_in(arguments), result, changed)


def _arguments(args: Any, kwargs: Mapping[str, Any]) -> Any:
    """A copy, since the model may go on to change its lists and arrays."""
    copied = map_aggregate(
        (args, kwargs), lambda leaf: (leaf.shape, leaf.tobytes()) if isinstance(leaf, np.ndarray) else leaf
    )
    return copied, torch.is_autocast_enabled("cpu")


def changed_by(function: Any, args: Any, kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    if kwargs.get("inplace") or _IN_PLACE.fullmatch(function.__name__):
        return tensors_in([*args, *kwargs.values()][:1])
    return tensors_in(kwargs.get("out"))


def _key(arguments: Any) -> Any:
    """All but the tensors."""

    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return torch.Tensor
        # As text, since 1, 1.0 and True are equal and yet promote differently.
        return str(expression(leaf)) if isinstance(leaf, SYMBOLIC) else repr(leaf)

    return map_aggregate(arguments, of_leaf)


def _flat(nested: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return leaves
