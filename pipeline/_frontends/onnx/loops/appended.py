"""What the steps of a loop append to a sequence, which is stacked as if they had emitted it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from pipeline._frontends.onnx.sequences import Part, Ragged, Stacked, as_rows
from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.drafts import is_outer, symbols_so_far
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.movement import pad, reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.selection import true_positions
from pipeline._tensor_ops.tensor import Shape, Tensor, full
from pipeline_errors import CompileError
from pipeline_ir.sizes import most


@dataclass
class Appended:
    """A step's tensors are the rows of one. Their number, and one of their sizes, may vary by step."""

    name: str
    outer_symbols: int = field(default_factory=lambda: len(symbols_so_far()))
    # The axes of those rows whose sizes vary.
    uneven: set[int] = field(default_factory=set)
    # The shape of the rows each time that the body was built. The first step may have a body of its own.
    seen: list[Shape] = field(default_factory=list)

    def emitted(self, parts: list[Part]) -> list[Tensor]:
        """The rows at their largest shape, which of them are there, and the size that varies."""
        rows = as_rows(parts)
        self.seen = [*(shape for shape in self.seen if len(shape) == rows.rank), rows.shape]
        by_axis = list(zip(*self.seen, strict=True))
        for axis, sizes in enumerate(by_axis):
            if len(set(sizes)) > 1 or not is_outer(self.outer_symbols, *sizes):
                self.uneven.add(axis)
        if len(self.uneven - {0}) > 1:
            raise CompileError(
                f"the tensors that its steps append, {rows.shape[1:]}, can differ in only one size"
            )
        room = [
            max(map(most, by_axis[n])) - size if n in self.uneven else 0 for n, size in enumerate(rows.shape)
        ]
        count = rows.shape[0] + room[0]
        are_there = compare("lt", positions(count, 0, 1, np.int32), rows.shape[0])
        lengths = full([count], rows.shape[max(self.uneven, default=0)], np.int32)
        return [pad(rows, [0] * rows.rank, room), reshape(are_there, [count]), lengths]

    def gathered(self, stacks: Iterator[Tensor]) -> Part:
        """Takes the stacks of those three."""
        rows, are_there, lengths = (
            reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])) for x in islice(stacks, 3)
        )
        if 0 in self.uneven:
            kept = true_positions(are_there, f"{self.name}.appended")
            rows, lengths = take(rows, kept, 0), take(lengths, kept, 0)
        axis = max(self.uneven, default=0)
        return Ragged(rows, axis - 1, lengths) if axis else Stacked(rows)
