"""`torch.cond`, `while_loop`, `scan` and `map`, traced as `regions`.

PyTorch has Dynamo trace each body into a graph of its own. Here a body runs once, like the rest of the model.
It is a Python function, or else a graph that an earlier trace has made of one.
"""

import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._higher_order_ops import utils
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch import regions
from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.nodes import aten
from pipeline._frontends.pytorch.symbols import SYMBOLIC, follows_from_inputs
from pipeline._frontends.pytorch.unbacked import checking_locally
from pipeline_ir.measured import LARGEST_SIZE

Body = Callable[..., Any]

_OPS = torch.ops.higher_order
# Their package has functions of the same names.
_NESTED = importlib.import_module("torch._higher_order_ops.invoke_subgraph")
_ASSOCIATIVE = importlib.import_module("torch._higher_order_ops.associative_scan")
_PAIRWISE_SCAN = _ASSOCIATIVE.generic_associative_scan


@contextmanager
def inline_bodies(guards: Guards) -> Iterator[None]:
    with ExitStack() as undo:
        undo.enter_context(patch.object(utils, "_hop_compile_and_call", _without_dynamo))
        undo.enter_context(patch.object(_ASSOCIATIVE, "generic_associative_scan", _doubling_scan))
        undo.enter_context(patch.object(_NESTED, "invoke_subgraph_placeholder", operator.call))
        for op, trace in TRACED_INLINE.items():
            undo.enter_context(patch.object(type(op), "__call__", partial(trace, partial(_region, guards))))
        yield


def interpreted(body: Body, *arguments: Any) -> Any:
    """A graph is interpreted, as export does it, so that each node keeps its source location."""
    if not isinstance(body, torch.fx.GraphModule):
        return body(*arguments)
    with torch.fx.traceback.preserve_node_meta():
        return torch.fx.Interpreter(body).run(*arguments)


def _without_dynamo(function: Body, args: Sequence[Any], kwargs: Any = None) -> Any:
    return function(*args, **kwargs or {})


@contextmanager
def _region(guards: Guards) -> Iterator[Tensor]:
    def check(holds: torch.SymBool) -> None:
        if guards.is_in_model:
            aten._assert_scalar.default(holds, "")

    marker = regions.REGION()
    with checking_locally(marker.fake_mode.shape_env, check):
        yield marker


def _cond(region: Any, holds: Any, then: Body, otherwise: Body, operands: Sequence[Any]) -> Any:
    if not isinstance(holds, Tensor) and follows_from_inputs(holds):
        # Like a Python `if` on a size, it gives each side a path of its own.
        return interpreted(then if holds else otherwise, *operands)
    arguments, kinds = [_as_tensor(holds)], []
    for body in (then, otherwise):
        with region() as marker:
            leaves, structure = pytree.tree_flatten(interpreted(body, *operands))
            arguments += [marker, _as_tensors(leaves)]
        kinds.append(structure.unflatten(list(map(_kind, leaves))))
    if repr(kinds[0]) != repr(kinds[1]):
        raise TypeError(f"one branch of torch.cond returns {kinds[0]!r}, and the other {kinds[1]!r}")
    return structure.unflatten(_like(leaves, regions.COND(*arguments)))


def _while_loop(region: Any, test: Body, step: Body, carried: Any, captured: Any, **_: Any) -> Any:
    def holds(values: Sequence[Any]) -> Tensor:
        (flag,) = pytree.tree_leaves(interpreted(test, *values, *captured))
        return _as_tensor(flag)

    going, initial = holds(carried), _as_tensors(carried)
    with region() as marker:
        arguments = [regions.ARGUMENT(marker, x) for x in initial]
        leaves, structure = pytree.tree_flatten(interpreted(step, *_like(carried, arguments), *captured))
        _check_carried(carried, leaves)
        goes_on, following = holds(leaves), _as_tensors(leaves)
    finals = regions.WHILE_LOOP(marker, going, initial, arguments, goes_on, following)
    return structure.unflatten(_like(carried, finals))


def _scan(region: Any, step: Body, initial: Any, scanned: Any, additional_inputs: Any) -> Any:
    with region() as marker:
        arguments = [regions.ARGUMENT(marker, x) for x in initial]
        arguments += [regions.ARGUMENT(marker, x, True) for x in scanned]
        leaves, structure = pytree.tree_flatten(interpreted(step, *arguments, *additional_inputs))
        _check_carried(initial, leaves[: len(initial)])
        following, emitted = _as_tensors(leaves[: len(initial)]), _as_tensors(leaves[len(initial) :])
    results = iter(regions.SCAN(marker, list(initial), list(scanned), arguments, following, emitted))
    return structure.unflatten([leaf if leaf is None else next(results) for leaf in leaves])


def _map(region: Any, body: Body, scanned: Any, captured: Any) -> Any:
    return _scan(region, body, [], scanned, captured)


def _associative_scan(_: Any, combine: Body, scanned: Any, additional_inputs: Any) -> Any:
    return _doubling_scan(torch.vmap(lambda *pair: interpreted(combine, *pair, *additional_inputs)), scanned)


def _doubling_scan(combine: Body, scanned: Sequence[Tensor], **options: Any) -> Any:
    """PyTorch's own halves the length, and so tests it. Here each round looks back twice as far."""
    if isinstance(length := scanned[0].shape[0], int):
        return _PAIRWISE_SCAN(combine, scanned, **options)
    most = int(min(length.node.shape_env.bound_sympy(length.node.expr).upper, LARGEST_SIZE))
    for distance in (1 << n for n in range((most - 1).bit_length())):
        sources = torch.arange(length) - distance
        earlier = [x.index_select(0, sources.clamp(min=0)) for x in scanned]
        scanned = [
            new.where((sources >= 0).reshape(-1, *[1] * (old.dim() - 1)), old)
            for new, old in zip(pytree.tree_leaves(combine(*earlier, *scanned)), scanned, strict=True)
        ]
    return scanned


def _check_carried(before: Sequence[Any], after: Sequence[Any]) -> None:
    """The one step that is traced must stand for all."""
    old, new = (", ".join(map(_kind, leaves)) for leaves in (before, after))
    if old != new:
        raise TypeError(f"a step of a loop takes ({old}), and returns ({new})")
    for x, y in zip(before, after, strict=True):
        if isinstance(x, Tensor):
            message = f"a step of a loop changes a shape from {list(x.shape)} to {list(y.shape)}"
            for m, n in zip(x.shape, y.shape, strict=True):
                torch._check(m == n, lambda text=message: text)


def _type_of(number: Any) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.float64 if isinstance(number, float | torch.SymFloat) else torch.int64


def _kind(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return f"{leaf.dtype} of rank {leaf.dim()}"
    return f"a number of {_type_of(leaf)}" if isinstance(leaf, (int, float, *SYMBOLIC)) else repr(leaf)


def _as_tensor(leaf: Any) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else torch.full((), leaf, dtype=_type_of(leaf))


def _as_tensors(leaves: Sequence[Any]) -> list[Tensor]:
    return [_as_tensor(leaf) for leaf in leaves if leaf is not None]


def _like(leaves: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """The inverse of `_as_tensors`, for other values of these leaves."""
    remaining = iter(tensors)
    return [
        leaf if leaf is None else next(remaining) if isinstance(leaf, Tensor) else next(remaining).item()
        for leaf in leaves
    ]


TRACED_INLINE: dict[Any, Body] = {
    _OPS.associative_scan: _associative_scan,
    _OPS.cond: _cond,
    _OPS.invoke_subgraph: lambda _, body, __, *operands: interpreted(body, *operands),
    _OPS.map_impl: _map,
    _OPS.scan: _scan,
    _OPS.strict_mode: lambda _, body, operands: interpreted(body, *operands),
    _OPS.while_loop: _while_loop,
}
