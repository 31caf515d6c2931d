"""Tensors that lie in parts, and the copies that put a slice of one together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir import build, ranges, signature, tensors
from pipeline_ir.attributes import PART, SIZES, SPAN
from pipeline_ir.attributes.records import Box
from pipeline_ir.layout import BINDING_ALIGNMENT, stored_bits
from pipeline_ir.traversal import producer, symbol_name
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import is_whole
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.split_tensors.rebuild import note_extents
from pipeline_kernels._passes.split_tensors.slices import (
    Slice,
    extents_in,
    halves,
    lengths,
    overlaps,
    span,
    whole,
    within,
)

Port = dict[str, ir.Attribute]


@dataclass(frozen=True, eq=False)
class Parts:
    """A concat that takes no memory of its own, since each part keeps its place."""

    axis: int
    parts: Sequence[Stored]
    shape: tuple[int, ...]

    @staticmethod
    def of(axis: int, parts: Sequence[Stored]) -> Parts:
        shape = list(shape_in(parts[0]))
        shape[axis] = sum(shape_in(part)[axis] for part in parts)
        return Parts(axis, parts, tuple(shape))

    def overlaps(self, part: Slice) -> list[tuple[Stored, Slice]]:
        sizes = [shape_in(own)[self.axis] for own in self.parts]
        return [(self.parts[n], inside) for n, inside in overlaps(part, self.axis, sizes)]


Stored = ir.Value | Parts


class Needed(NamedTuple):
    """The elements of a tensor that a call needs, and the dispatch that says so."""

    box: Box
    dispatch: ir.Operation

    def of(self, part: Slice) -> Needed:
        return Needed(extents_in(self.box, part), self.dispatch)


def shape_in(stored: Stored) -> tuple[int, ...]:
    return stored.shape if isinstance(stored, Parts) else shape_of(stored)


def leaves(stored: Stored, origin: Slice | None = None) -> Iterator[tuple[ir.Value, Slice]]:
    """The tensors that hold it, each with its place."""
    rest = origin or whole(shape_in(stored))
    if not isinstance(stored, Parts):
        yield stored, rest
        return
    for own in stored.parts:
        place, rest = halves(rest, stored.axis, shape_in(own)[stored.axis])
        yield from leaves(own, place)


def spread(stored: Stored, part: Slice) -> int:
    """Among how many tensors a slice lies."""
    return sum(itertools.starmap(spread, stored.overlaps(part))) if isinstance(stored, Parts) else 1


def concatenated(stored: Stored) -> ir.Value:
    """Its parts are then written straight into one tensor."""
    if not isinstance(stored, Parts):
        return stored
    return tensors.concat(list(map(concatenated, stored.parts)), stored.axis)


def bytes_of(value: ir.Value, count: int | None = None) -> int:
    """What the tensor takes, or so many of its elements."""
    return (size_of(value) if count is None else count) * stored_bits(type_of(value)) // 8


class Storage:
    """Adds dispatches to an entry point or a region, at the insertion point. No binding passes `limit`."""

    def __init__(self, graph: ir.Operation, limit: int) -> None:
        self.limit, self._sizes = limit, ranges.sizes_argument(graph)
        # What a binding is sure to cover, wherever that begins.
        self.reach = limit - 2 * BINDING_ALIGNMENT
        self._numbers = itertools.count()

    def is_large(self, value: ir.Value) -> bool:
        """Any two other tensors can share a binding."""
        return bytes_of(value) > self.limit // 2 and not producer(value, "arith.constant")

    def dispatch(
        self,
        like: ir.Operation,
        operands: Sequence[tuple[ir.Value, Port]],
        body: Callable[..., Sequence[ir.Value]],
        *,
        is_ranged: bool = True,
    ) -> list[ir.Value]:
        """Calls a new dispatch, which has the name, the location and the sizes of another."""
        symbols = ranges.symbols_in(like) if is_ranged else ()
        given = [*operands]
        if symbols and self._sizes is not None and not any(SIZES.is_on(port) for _, port in operands):
            given.append((self._sizes, SIZES.entry(symbols)))
        name = f"{symbol_name(like)}.{next(self._numbers)}"
        with like.location:
            with ir.InsertionPoint(like):
                types = [value.type for value, _ in given]
                function = build.define_function(name, types, lambda *x: body(*x[: len(operands)]))
            signature.set_argument_attributes(function, [port for _, port in given])
            PART.set(function, True)
            return build.call(function, [value for value, _ in given])

    def operand(self, stored: Stored, part: Slice, needed: Needed) -> tuple[ir.Value, Slice]:
        """A tensor through which a dispatch can bind a slice, and where the slice lies in it."""
        own, inside = stored, part
        while isinstance(own, Parts) and len(found := own.overlaps(inside)) == 1:
            ((own, inside),) = found
        if not isinstance(own, Parts) and self._binds(own, inside, shape_of(own)):
            return own, inside
        return self._copied(own, inside, needed.of(part)), whole(lengths(part))

    def port(self, value: ir.Value, part: Slice) -> Port:
        """For an argument of which only a slice is read."""
        return SPAN.entry(span(part, shape_of(value))) if bytes_of(value) > self.limit else {}

    def in_one(self, stored: Stored, needed: Needed) -> ir.Value:
        """As one tensor, for the host, a loop or an update. It may be larger than a binding."""
        shape, parts = shape_in(stored), list(leaves(stored))
        if len(parts) == 1 or all(self._binds(leaf, place, shape) for leaf, place in parts):
            return concatenated(stored)
        return self._in_runs(
            parts[0][0], whole(shape), shape, lambda x: self._copied(stored, x, needed.of(x))
        )

    def _binds(self, like: ir.Value, part: Slice, shape: Sequence[int]) -> bool:
        """Whether one binding covers a slice of a row-major tensor of that shape."""
        entire, own = (bytes_of(like, len(span(x, shape))) for x in (whole(shape), part))
        return entire <= self.limit or own <= self.reach

    def _in_runs(
        self, like: ir.Value, part: Slice, shape: Sequence[int], make: Callable[[Slice], ir.Value]
    ) -> ir.Value:
        """Concatenates what `make` gives for slices that one binding covers."""
        if self._binds(like, part, shape):
            return make(part)
        axis = next(axis for axis, length in enumerate(lengths(part)) if length > 1)
        runs = halves(part, axis, len(part[axis]) // 2)
        return tensors.concat([self._in_runs(like, run, shape, make) for run in runs], axis)

    def _copied(self, stored: Stored, part: Slice, needed: Needed) -> ir.Value:
        """`needed` is of the slice."""
        if not isinstance(stored, Parts):
            return self._in_runs(
                stored,
                part,
                shape_of(stored),
                lambda run: self._copy(stored, run, needed.of(within(run, part))),
            )
        copies, rest = [], whole(lengths(part))
        for own, inside in stored.overlaps(part):
            place, rest = halves(rest, stored.axis, len(inside[stored.axis]))
            copies.append(self._copied(own, inside, needed.of(place)))
        return tensors.concat(copies, stored.axis) if len(copies) > 1 else copies[0]

    def _copy(self, value: ir.Value, part: Slice, needed: Needed) -> ir.Value:
        def body(source: ir.Value) -> list[ir.Value]:
            note_extents(result := copy(tensors.take_ranges(source, part)), [needed.box])
            return [result]

        operands = [(value, self.port(value, part))]
        return self.dispatch(needed.dispatch, operands, body, is_ranged=not is_whole(needed.box))[0]
