"""A graph's results as eager mode gives them: with the same strides, and sharing the same memory.

A model returns separate, row-major tensors. But code after a graph break may write through any result, and
expects the write to reach an argument or another result. Dynamo's fake tensors tell which.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.fx import Graph
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from pipeline._frontends.pytorch.symbols import SYMBOLIC, expression
from pipeline._torch_backend.overlaps import View
from pipeline._torch_backend.traced import memory_order, owner_of, permuted, storage_of, traced_value
from pipeline_errors import CompileError


class Results:
    """Its lists and dicts are keyed by a result's position."""

    def __init__(self, graph: Graph) -> None:
        placeholders, nodes = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
        self.traced = list(map(traced_value, nodes))
        self._arguments = list(map(traced_value, placeholders))
        self._symbols = {
            at: fake.node.expr for at, fake in enumerate(self._arguments) if isinstance(fake, torch.SymInt)
        }
        # The argument that a result is a view of.
        self._viewed: dict[int, int] = {}
        groups: dict[int, list[int]] = {}
        for at, (node, fake) in enumerate(zip(nodes, self.traced, strict=True)):
            if torch.is_tensor(fake) and (owner := owner_of(node)).op == "placeholder":
                self._viewed[at] = placeholders.index(owner)
            elif torch.is_tensor(fake):
                groups.setdefault(storage_of(fake), []).append(at)
        # The other tensors, by the memory that they share.
        self._groups = list(groups.values())
        self._orders = {at: memory_order(self.traced[at]) for group in self._groups for at in group}
        self._computed = [
            *self._orders,
            *(at for at, fake in enumerate(self.traced) if isinstance(fake, SYMBOLIC)),
        ]
        # For each size that depends on the data: a result that has it, and the axis.
        self._measured = {
            size.node.expr: (at, axis)
            for at, fake in enumerate(self.traced)
            for axis, size in enumerate(getattr(fake, "shape", ()))
            if free_unbacked_symbols(size)
        }
        self._views = lru_cache(256)(self._views_at)

    def to_compute(self, results: Sequence[Any]) -> list[Any]:
        """What the model returns. With its axes in the order of its strides, a tensor seldom needs a copy."""
        orders = self._orders
        values = [permuted(results[at], orders[at]) if at in orders else results[at] for at in self._computed]
        return values + [results[at].shape[axis] for at, axis in self._measured.values()]

    def assemble(
        self,
        arguments: Sequence[Any],
        computed: Sequence[torch.Tensor],
        track: Callable[[torch.Tensor], torch.Tensor],
    ) -> list[Any]:
        """`track` is given the memory of each new result that requires a gradient."""
        measured = map(int, computed[len(self._computed) :])
        views = self._views((*(arguments[at] for at in self._symbols), *measured))
        values, results = dict(zip(self._computed, computed, strict=False)), list(self.traced)
        for at in values.keys() - self._orders.keys():
            results[at] = values[at].item()
        for at, position in self._viewed.items():
            fake, argument = self.traced[at], arguments[position]
            is_itself = fake is self._arguments[position]
            results[at] = argument if is_itself else _view_of(argument, views[at], fake)
        for group in self._groups:
            memory = self._memory({at: values[at] for at in group}, views)
            if any(self.traced[at].requires_grad for at in group):
                memory = track(memory)
            for at in group:
                is_whole = len(group) == 1 and views[at][:2] == (memory.shape, memory.stride())
                results[at] = memory if is_whole else _view_of(memory, views[at], self.traced[at])
        return results

    def _memory(self, values: Mapping[int, torch.Tensor], views: Mapping[int, View]) -> torch.Tensor:
        """A tensor whose storage holds results that share memory, each in its place."""
        (first, value), *others = values.items()
        device, view = self.traced[first].device, views[first]
        if not others and _is_row_major(view, self._orders[first]):
            return value.to(device)
        size = max(views[at].end * value.itemsize for at, value in values.items())
        # Each type must divide it.
        memory = torch.empty(-(-size // 8) * 8 // value.itemsize, dtype=value.dtype, device=device)
        for at, value in values.items():
            place = _view_of(memory, views[at], self.traced[at]).detach().permute(self._orders[at])
            # A broadcast cannot be written whole.
            once = tuple(slice(None if stride else 1) for stride in place.stride())
            place[once] = value[once]
        return memory

    def _views_at(self, numbers: tuple[int, ...]) -> dict[int, View]:
        """Each offset counts from the argument that it views, or from the first result of its group."""
        known: dict[Any, Any] = {}
        for size, number in zip((*self._symbols.values(), *self._measured), numbers, strict=True):
            offset, multiple = size.xreplace(known).as_coeff_Add()
            factor, unknown = multiple.as_coeff_Mul()
            known |= {size: sympy.Integer(number)} | (
                {unknown: (number - offset) / factor} if multiple else {}
            )

        def evaluated(size: Any) -> int:
            if not (value := expression(size).xreplace(known)).is_number:
                raise CompileError(
                    "a result is a view at a position that depends on the data. Return its clone()"
                )
            return int(value)

        def view(fake: torch.Tensor, start: int) -> View:
            shape, strides = (tuple(map(evaluated, sizes)) for sizes in (fake.shape, fake.stride()))
            return View(shape, strides, (first_byte(fake) - start) // fake.itemsize)

        def first_byte(fake: torch.Tensor) -> int:
            is_alone = any(fake is self.traced[at] for at, *others in self._groups if not others)
            return 0 if is_alone else evaluated(fake.storage_offset()) * fake.itemsize

        views = {
            at: view(self.traced[at], first_byte(self._arguments[argument]))
            for at, argument in self._viewed.items()
        }
        for group in self._groups:
            fakes = [self.traced[at] for at in group]
            start = min(map(first_byte, fakes))
            start -= start % max(fake.itemsize for fake in fakes)
            views |= {at: view(self.traced[at], start) for at in group}
        return views


def _is_row_major(view: View, order: Sequence[int]) -> bool:
    step = 1
    for axis in reversed(order):
        if view.shape[axis] > 1 and view.strides[axis] != step:
            return False
        step *= view.shape[axis]
    return True


def _view_of(base: torch.Tensor, view: View, fake: torch.Tensor) -> torch.Tensor:
    offset = base.storage_offset() * base.itemsize // fake.itemsize + view.offset
    if base.dtype != fake.dtype:
        return base.new_empty(0, dtype=fake.dtype).set_(
            base.untyped_storage(), offset, view.shape, view.strides
        )
    if base.requires_grad and not fake.requires_grad:
        base = base.detach()
    with torch.set_grad_enabled(torch.is_grad_enabled() or fake.grad_fn is not None):
        return base.as_strided(view.shape, view.strides, offset)
