"""A compiled model is given only tensors, so an item that it set in a dict or a list would be lost."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.tracing.snapshot import ABSENT, is_same
from pipeline_errors import CompileError

# Those by position, and those by name.
_Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def refuse_lost_items(module: torch.nn.Module, before: _Arguments, after: _Arguments, outputs: Any) -> None:
    """Nothing is lost of a container that is among the outputs."""
    if all(map(pytree.tree_is_leaf, [*before[0], *before[1].values()])):
        return
    signature, returned = inspect.signature(module.forward), _containers_in(outputs)

    def items(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name + pytree.keystr(path): item
            for name, value in signature.bind(*args, **kwargs).arguments.items()
            for path, item in pytree.tree_leaves_with_path(value, lambda node: id(node) in returned)
            if id(item) not in returned
        }

    given = items(*before)
    if lost := [path for path, item in items(*after).items() if not is_same(given.get(path, ABSENT), item)]:
        raise CompileError(
            f"the model sets {lost[0]} in its input, where the caller of a compiled model would not see it. "
            "Change the tensor in place with copy_, return the container, or work on a copy of the container"
        )


def _containers_in(nested: Any) -> dict[int, Any]:
    """By their ids."""
    found = {}

    def note(node: Any) -> bool:
        if not pytree.tree_is_leaf(node):
            found[id(node)] = node
        return False

    pytree.tree_leaves(nested, note)
    return found
