"""Mends of PyTorch's *unbacked* symbols, which stand for the numbers and sizes that depend on the data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from types import EllipsisType, NoneType
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils import _pytree as pytree


@contextmanager
def checking_locally(
    environment: ShapeEnv, check: Callable[[torch.SymBool], None] | None = None
) -> Iterator[None]:
    """What is asserted meanwhile of the numbers read so far goes to `check`, and PyTorch does not learn it.

    It would take that for a fact of every call, and move the assertion out of its body.
    """
    earlier, expect_true = set(environment.var_to_range), SymNode.expect_true

    def expect(node: SymNode, file: str, line: int) -> Any:
        read = free_unbacked_symbols(node.expr)
        if not read or not earlier.issuperset(read):
            return expect_true(node, file, line)
        if check:
            check(torch.SymBool(node))
        return True

    with patch.object(SymNode, "expect_true", expect):
        yield


@contextmanager
def without_shortcuts(is_in_model: Callable[[], bool]) -> Iterator[None]:
    """PyTorch's ops ask whether a size is 0 or 1 only to take a shortcut. They are told that it is not."""
    evaluate = ShapeEnv.evaluate_sym_node

    def answer(
        environment: ShapeEnv, node: SymNode, size_oblivious: bool = False, fallback_value: Any = None
    ) -> Any:
        is_open = node.hint is None and fallback_value is None and not is_in_model()
        if is_open and isinstance(asked := node.expr, sympy.Eq | sympy.Ne) and asked.rhs in (0, 1):
            is_of_sizes = environment.size_like.issuperset(free_unbacked_symbols(asked))
            fallback_value = isinstance(asked, sympy.Ne) if is_of_sizes else None
        return evaluate(environment, node, size_oblivious, fallback_value)

    with patch.object(ShapeEnv, "evaluate_sym_node", answer):
        yield


@contextmanager
def rebinding_formulas() -> Iterator[None]:
    """For a second trace, which knows more. `x[:n]` had a size of its own if `n >= 0` was only checked later.

    Now it has a formula of `n`, on which PyTorch would fail.
    """
    rebind = symbolic_shapes.rebind_unbacked

    def rebind_symbols(environment: ShapeEnv, node: Node, result: Any) -> None:
        if node.op == "placeholder" or not (bindings := node.meta.get("unbacked_bindings")):
            return
        kept = {symbol: at for symbol, at in bindings.items() if not _is_formula(pytree.key_get(result, at))}
        with patch.dict(node.meta, unbacked_bindings=kept):
            rebind(environment, node, result)

    with patch.object(symbolic_shapes, "rebind_unbacked", rebind_symbols):
        yield


def _is_formula(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and not number.node._expr.is_Symbol


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """PyTorch bounds the result by the tensor's own elements, though a mask can broadcast it."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def for_reading(x: Tensor, key: Any) -> tuple[Tensor, Any]:
    """For `x[mask, labels[mask]]`, PyTorch would make a symbol for the mask, and lose it in broadcasting.

    Of a mask of rank 0, it would need the very value.
    """
    if _is_flag(key):
        return x[None], key[None]
    tensors = [part for part in _parts(key) if torch.is_tensor(part) and part.dim()]
    if len(tensors) < 2 or all(part.dtype != torch.bool for part in tensors):
        return x, key
    masks = {id(part): part.nonzero().unbind(1) for part in tensors if part.dtype == torch.bool}
    return x, tuple(chain.from_iterable(masks.get(id(part), [part]) for part in key))


def for_writing(x: Tensor, key: Any) -> tuple[Tensor, Any]:
    """For `x[:, step] = value`, PyTorch would need the very value of `step`. It can read such a view."""
    if _is_flag(key):
        return x[None], key[None]
    slices = [part for part in _parts(key) if isinstance(part, slice)]
    others = [part for part in _parts(key) if type(part) not in (slice, int, NoneType, EllipsisType)]
    ends = [end for part in slices for end in (part.start, part.stop, part.step) if torch.is_tensor(end)]
    numbers = others + ends
    return (x[key], ...) if numbers and all(map(_is_position, numbers)) else (x, key)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_flag(key: Any) -> bool:
    return torch.is_tensor(key) and not key.dim() and key.dtype == torch.bool


def _is_position(part: Any) -> bool:
    is_integer = torch.is_tensor(part) and not part.dim() and part.dtype in (torch.int32, torch.int64)
    return is_integer or isinstance(part, torch.SymInt)
