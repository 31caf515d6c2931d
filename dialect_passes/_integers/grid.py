"""Scales or zero points, constant or not, followed through the moves of the tensor that they belong to."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from dialect_passes._moves import Move, read_move
from dialect_passes._moves.origins import constant_array
from dialect_passes._moves.slices import take
from dialect_passes._moves.views import Reshape, Slice, read_load
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.elements import definition, table_of
from pipeline_ir.scalar_ops import as_number
from pipeline_ir.sizes import Dim, is_ranged
from pipeline_ir.sizes.dynamic import DYNAMIC, reassociation, sizes_of, type_shape
from pipeline_ir.structured import is_linalg
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_plain_tensor, type_of

# How many views may lie between a table and its use.
_MOST_VIEWS = 4


@dataclass(frozen=True, eq=False)
class Grid:
    """A number for each block of the tensor `over`.

    `blocks` has the dimensions along which the number varies, in order, and the size of a block along each.
    `table` has one axis for each of them. It is an array, or a function that builds a tensor.
    """

    over: ir.Value
    blocks: Mapping[int, int]
    table: Array | Callable[[], ir.Value]
    # How the integers of a tensor read. An array holds plain numbers.
    signed: bool = True

    @staticmethod
    def of_array(array: Array, over: ir.Value) -> Grid:
        """With the largest blocks that hold an array, which has the tensor's rank or rank zero."""
        shape = over.type.shape
        for axis, cells in enumerate(array.shape):
            lines = np.moveaxis(array, axis, 0)
            changes = np.flatnonzero((lines[1:] != lines[:-1]).any(tuple(range(1, array.ndim)))) + 1
            run = 1 if changes.size and shape[axis] == DYNAMIC else math.gcd(cells, *changes.tolist())
            array = array.take(range(0, cells, run), axis)
        varying = {dim: cells for dim, cells in enumerate(array.shape) if cells > 1}
        blocks = {dim: 1 if shape[dim] == DYNAMIC else shape[dim] // cells for dim, cells in varying.items()}
        return Grid(over, blocks, array.squeeze())

    @staticmethod
    def of_term(term: ir.Value, over: ir.Value, *, signed: bool = True) -> Grid | None:
        """None for a number that only the body of an op computes."""
        while bit_width(type_of(term)) >= 32 and (cast := definition(term, "arith.extf", "arith.truncf")):
            term = cast.operands[0]
        if (table := table_of(term)) is not None and not table.ndim:
            return Grid(over, {}, _numbers(table, type_of(term), signed))
        if load := read_load(term):
            found = Grid.of_term(load.source, load.source, signed=signed)
            loaded = found and found.through(load)
            return replace(loaded, over=over) if isinstance(loaded, Grid) else None
        if is_plain_tensor(term):
            return replace(_of_tensor(term, signed, _MOST_VIEWS), over=over)
        owner = term.owner.owner.operation if producer(term) is None else term.owner.operation.parent
        return None if is_linalg(owner) else Grid(over, {}, lambda: build.fill([], term), signed)

    @property
    def cells(self) -> list[Dim]:
        if isinstance(self.table, np.ndarray):
            return list(self.table.shape)
        sizes = sizes_of(self.over) if self.blocks else []
        return [_count(sizes[dim], block) for dim, block in self.blocks.items()]

    @property
    def array(self) -> Array | None:
        """A constant's cells, at the tensor's rank."""
        if not isinstance(self.table, np.ndarray):
            return None
        return np.expand_dims(
            self.table, [dim for dim in range(self.over.type.rank) if dim not in self.blocks]
        )

    @property
    def per_element(self) -> Grid:
        return self.refined(dict.fromkeys(self.blocks, 1))

    def tensor(self) -> ir.Value:
        return make_constant(self.table) if isinstance(self.table, np.ndarray) else self.table()

    def refined(self, blocks: Mapping[int, int]) -> Grid:
        """The same numbers in smaller blocks, or repeated along further dimensions."""
        finer = dict(sorted({**self.blocks, **blocks}.items()))
        if finer == self.blocks:
            return self
        own, sizes = dict(zip(self.blocks, self.cells, strict=True)), sizes_of(self.over)
        split: list[Dim] = []
        added, cells = [], []
        for dim, block in finer.items():
            repeats = self.blocks[dim] // block if dim in own else _count(sizes[dim], block)
            cells.append(own.get(dim, 1) * repeats)
            split += [own[dim]] if dim in own else []
            if dim not in own or repeats != 1:
                added.append(len(split))
                split.append(repeats)
        return self._changed(
            replace(self, blocks=finer),
            cells,
            lambda array: np.broadcast_to(np.expand_dims(array, added), split).reshape(cells),
            lambda value: tensors.reshape(tensors.broadcast(value, split, added), cells, split),
        )

    def through(self, move: Move) -> Grid | Declined:
        """The grid over the result of a move of its tensor."""
        if not self.blocks:
            return replace(self, over=move.op.result)
        if self.blocks.keys() <= (followed := move.followed()).keys():
            return self._placed(followed, move.op.result)
        if isinstance(move, Slice):
            return self._sliced(move)
        if isinstance(move, Reshape) and all(op.name in tensors.RESHAPES for op in move.ops):
            grid = self
            for op in reversed(move.ops):
                grid = grid._collapsed(op) if op.name == "tensor.collapse_shape" else grid._expanded(op)
            return grid if grid.array is None else Grid.of_array(grid.array, grid.over)
        return Declined(f"the {move.kind} mixes an axis along which the scales or zero points vary")

    def _placed(self, dims: Mapping[int, int], over: ir.Value) -> Grid:
        order = np.argsort([dims[dim] for dim in self.blocks]).tolist()
        moved = replace(self, over=over, blocks=dict(sorted((dims[d], n) for d, n in self.blocks.items())))
        if order == sorted(order):
            return moved
        return self._changed(moved, [], lambda x: x.transpose(order), lambda x: tensors.transpose(x, order))

    def _sliced(self, move: Slice) -> Grid:
        whole = move.followed()
        fine = self.refined({dim: 1 for dim in self.blocks if dim not in whole})
        spans = [
            replace(move.spans[dim], size=cells) if dim in whole else move.spans[dim]
            for dim, cells in zip(fine.blocks, fine.cells, strict=True)
        ]
        sizes, kept = [span.size for span in spans], move.kept_dims
        cells = [size for dim, size in zip(fine.blocks, sizes, strict=True) if dim in kept]
        blocks = {kept[dim]: block for dim, block in fine.blocks.items() if dim in kept}
        return fine._changed(
            replace(fine, over=move.op.result, blocks=blocks),
            [number for span in spans for number in (span.start, span.size, span.step)],
            lambda array: array[np.ix_(*(x.start + x.step * np.arange(x.size) for x in spans))].reshape(
                cells
            ),
            lambda value: tensors.reshape(take(value, spans), cells, sizes),
        )

    def _collapsed(self, op: ir.Operation) -> Grid:
        """Static dimensions after the last varying one join its blocks. The numbers repeat along others."""
        shape, blocks = op.operands[0].type.shape, {}
        finer: dict[int, int] = {}
        for to, group in enumerate(reassociation(op)):
            if not self.blocks.keys().isdisjoint(group):
                last = max(dim for dim in group if dim in self.blocks or shape[dim] == DYNAMIC)
                finer |= {dim: 1 for dim in range(group[0], last) if shape[dim] != 1}
                finer[last] = self.blocks.get(last, 1)
                blocks[to] = finer[last] * math.prod(shape[last + 1 : group[-1] + 1])
        fine = self.refined(finer)
        counts = dict(zip(fine.blocks, fine.cells, strict=True))
        cells = [math.prod(counts.get(dim, 1) for dim in reassociation(op)[to]) for to in blocks]
        return fine._reshaped(replace(fine, over=op.result, blocks=blocks), fine.cells, cells)

    def _expanded(self, op: ir.Operation) -> Grid:
        """A block takes up the last dimensions of its group, and a part of one more."""
        shape, sizes, groups = op.result.type.shape, sizes_of(op.result), reassociation(op)
        blocks: dict[int, int] = {}
        for dim, block in self.blocks.items():
            for to in reversed(groups[dim]):
                if shape[to] != DYNAMIC and block % shape[to] == 0:
                    block //= shape[to]
                elif block == 1 or (shape[to] != DYNAMIC and shape[to] % block == 0):
                    blocks[to], block = block, 1
                else:
                    return self.refined({dim: 1})._expanded(op)
        counts = {to: _count(sizes[to], block) for to, block in sorted(blocks.items())}
        source = [math.prod(counts.get(to, 1) for to in groups[dim]) for dim in self.blocks]
        expanded = replace(self, over=op.result, blocks=dict(sorted(blocks.items())))
        return self._reshaped(expanded, source, list(counts.values()))

    def _reshaped(self, like: Grid, source: Sequence[Dim], cells: Sequence[Dim]) -> Grid:
        return self._changed(
            like,
            cells,
            lambda array: array.reshape(cells),
            lambda value: tensors.reshape(tensors.cast(value, type_shape(source)), cells, source),
        )

    def _changed(
        self,
        like: Grid,
        sizes: Sequence[Dim],
        on_array: Callable[[Array], Array],
        on_tensor: Callable[[ir.Value], ir.Value],
    ) -> Grid:
        """`like`, with a change of this table. A constant stays one, unless the change takes a `?`."""
        if isinstance(self.table, np.ndarray) and not is_ranged(sizes):
            return replace(like, table=on_array(self.table))
        return replace(like, table=lambda: on_tensor(tensors.cast(self.tensor(), type_shape(self.cells))))


def _of_tensor(tensor: ir.Value, signed: bool, views: int) -> Grid:
    """Looks for the broadcast that shows along which dimensions the numbers repeat."""
    move = read_move(producer(tensor)) if views else None
    moved = _of_tensor(move.source, signed, views - 1).through(move) if move and move.is_view else None
    if isinstance(moved, Grid):
        return moved
    if (array := constant_array(tensor)) is not None:
        return Grid.of_array(_numbers(array, type_of(tensor), signed), tensor)
    dims = [dim for dim, size in enumerate(tensor.type.shape) if size != 1]
    cells = [sizes_of(tensor)[dim] for dim in dims]
    return Grid(tensor, dict.fromkeys(dims, 1), lambda: tensors.reshape(tensor, cells), signed)


def _numbers(array: Array, element: str, signed: bool) -> Array:
    return as_number(array, element, signed=signed).astype(np.float64 if is_float(element) else np.int64)


def _count(size: Dim, block: int) -> Dim:
    return size if block == 1 else size // block
