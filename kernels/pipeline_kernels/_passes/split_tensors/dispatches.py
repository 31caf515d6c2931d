"""Replaces one dispatch that touches large tensors with several that each touch a part."""

from collections.abc import Iterator, Sequence

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import signature, tensors
from pipeline_ir.attributes import EXTENTS, SPAN
from pipeline_ir.locations import describe_location
from pipeline_ir.ranges import smaller_bounds, symbols_in
from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import arguments_of, producer, returned_values
from pipeline_ir.values import is_tensor, shape_of, size_of
from pipeline_kernels._analysis.attention import is_logits
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.extents import box_of, is_whole
from pipeline_kernels._analysis.ops import UPDATES
from pipeline_kernels._passes.split_tensors.cuts import Cut, Part, cut_to_fit
from pipeline_kernels._passes.split_tensors.demand import Body
from pipeline_kernels._passes.split_tensors.gathers import gather_by_parts, share_read, wandering_gathers
from pipeline_kernels._passes.split_tensors.rebuild import rebuilt
from pipeline_kernels._passes.split_tensors.slices import Slice, extents_in, moved, whole
from pipeline_kernels._passes.split_tensors.storage import (
    Needed,
    Parts,
    Port,
    Storage,
    Stored,
    bytes_of,
    concatenated,
)
from pipeline_kernels._passes.split_tensors.updates import keep_rank, steps_of


class Splitter:
    """It edits the dispatch as it goes, so the caller must erase that."""

    def __init__(self, dispatch: ir.Operation, operands: Sequence[Stored], storage: Storage) -> None:
        self._dispatch, self._storage = dispatch, storage
        # The dispatch's values that are in memory: its arguments, and what has been computed so far.
        self._stored: dict[ir.Value, Stored] = dict(zip(arguments_of(dispatch), operands, strict=True))
        self._ports = dict(zip(arguments_of(dispatch), signature.argument_attributes(dispatch), strict=True))
        self._large = {x for x, y in self._stored.items() if isinstance(y, Parts) or storage.is_large(y)}
        # The results of gathers that already read just one part of their table.
        self._passes: set[ir.Value] = set()
        self._operands: dict[tuple[ir.Value, Slice], tuple[ir.Value, Slice]] = {}

    def results(self) -> list[Stored]:
        """Adds the dispatches that compute them. Updates come last, from operands that are stored."""
        results = returned_values(self._dispatch)
        updates = [update for result in results if (update := producer(result, *UPDATES))]
        for update in updates:
            keep_rank(update)
        forget_ops()
        written = [x for update in updates for n, x in enumerate(update.operands) if n != 1 and is_tensor(x)]
        self._store([*(result for result in results if not producer(result, *UPDATES)), *written])
        for update in updates:
            self._update(update)
        return [self._stored[result] for result in results]

    def _store(self, values: Sequence[ir.Value]) -> None:
        """Those that share an anchor are computed together."""
        body, groups = self._body(), list[tuple[list[ir.Value], set[ir.Operation]]]()
        for value in dict.fromkeys(value for value in values if value not in self._stored):
            members, anchors = [value], body.anchors.intersection(_whole(body, [value]).demand.work)
            for group in [group for group in groups if group[1] & anchors]:
                groups.remove(group)
                members, anchors = group[0] + members, group[1] | anchors
            groups.append((members, anchors))
        for members, _ in groups:
            self._store_together(members)

    def _store_together(self, values: list[ir.Value]) -> None:
        body = self._body()
        demand = _whole(body, values).demand
        gathers = [x for x in wandering_gathers(body, demand) if x.parent.results[0] not in self._passes]
        # To read few elements, a pass for each part of the table is cheaper than copying its slices together.
        sparse = [x for x in gathers if share_read(x) * bytes_of(x.operands[0]) < self._storage.limit / 8]
        plan = None if sparse else self._plan(body, values)
        if plan is not None:
            for value, stored in zip(values, self._run(plan), strict=True):
                if self._storage.is_large(value):
                    self._large.add(value)
                self._stored[value] = stored if value in self._large else concatenated(stored)
            return
        products = [op.result for op in demand.work if Contraction.of(op)]
        products = products[-1:] if any(map(is_logits, demand.work)) else products
        if gathers and (table := self._plan(body, [(gather := (sparse or gathers)[0]).operands[0]])):
            for result in gather_by_parts(gather, list(_slices_of(table))):
                self._passes.add(result)
                self._store_together([result])
        elif products and not set(products) & set(values):
            self._store(products)
        else:
            raise self._refusal(values[0])
        self._store(values)

    def _update(self, update: ir.Operation) -> None:
        source, destination = update.operands[0], update.operands[1]
        self._stored[destination] = self._storage.in_one(self._stored[destination], self._needed(destination))
        self._large.discard(destination)
        plan = self._plan(self._body(), [source])
        assert plan is not None
        parts = list(_slices_of(plan)) if size_of(source) else []
        for step, written in list(steps_of(update, parts, self._storage)):
            self._ports[destination] = {} if written is None else SPAN.entry(written)
            part = _whole(self._body(), [step])
            if max(part.bytes_in(self._large), default=0) > self._storage.reach:
                raise self._refusal(source)
            (self._stored[destination],) = self._run(part)
        self._stored[update.result] = self._stored[destination]

    def _body(self) -> Body:
        return Body(self._dispatch, set(self._stored), set(self._large))

    def _plan(self, body: Body, values: list[ir.Value]) -> Part | Cut | None:
        return cut_to_fit(body, values, self._storage, self._stored)

    def _run(self, plan: Part | Cut) -> Sequence[Stored]:
        if isinstance(plan, Cut):
            sides = zip(*map(self._run, plan.sides), strict=True)
            return [Parts.of(axis, parts) for axis, parts in zip(plan.axes, sides, strict=True)]
        reads = [(value, part) for value, parts in plan.demand.reads.items() for part in parts]
        inputs = [self._input(value, part) for value, part in reads]

        def body(*arguments: ir.Value) -> list[ir.Value]:
            given = [
                (value, part, tensors.take_ranges(argument, inside))
                for (value, part), (_, inside, _), argument in zip(reads, inputs, arguments, strict=True)
            ]
            return rebuilt(plan.body, plan.wanted, plan.demand, given)

        return self._storage.dispatch(self._dispatch, [(outer, port) for outer, _, port in inputs], body)

    def _input(self, value: ir.Value, part: Slice) -> tuple[ir.Value, Slice, Port]:
        """The operand through which to read a slice, where the slice lies in it, and its attributes."""
        stored = self._stored[value]
        if value not in self._large and not isinstance(stored, Parts):
            return stored, part, self._ports.get(value, {})
        if (value, part) not in self._operands:
            self._operands[value, part] = self._storage.operand(stored, part, self._needed(value))
        outer, inside = self._operands[value, part]
        held = moved(whole(shape_of(outer)), [x.start - y.start for x, y in zip(part, inside, strict=True)])
        box = extents_in(box_of(value), held)
        extents = {} if is_whole(box) else EXTENTS.entry(box)
        return outer, inside, self._storage.port(outer, inside) | extents

    def _needed(self, value: ir.Value) -> Needed:
        return Needed(box_of(value), self._dispatch)

    def _refusal(self, value: ir.Value) -> CompileError:
        largest = max([value, *self._large], key=bytes_of)
        return CompileError(
            f"{describe_location(self._dispatch.location)}: a {largest.type} takes {bytes_of(largest):,} "
            f"bytes, and this op cannot work on it in parts of the {self._storage.limit:,} that the target "
            "binds. Compile for a device that binds more, or for smaller sizes"
            + smaller_bounds(symbols_in(self._dispatch))
        )


def _whole(body: Body, values: Sequence[ir.Value]) -> Part:
    return Part(body, {value: whole(shape_of(value)) for value in values})


def _slices_of(plan: Part | Cut) -> Iterator[Slice]:
    if isinstance(plan, Cut):
        yield from (part for side in plan.sides for part in _slices_of(side))
    else:
        yield from plan.wanted.values()
