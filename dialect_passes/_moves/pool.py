"""Max pooling, and any other reduction by maximum. Scales are positive, so casts keep the order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._moves.move import Move
from dialect_passes._moves.pad import Pad, read_pad
from dialect_passes._quant.numbers import dequantize_number, exact_code
from pipeline_ir import build
from pipeline_ir.affine import evaluate_index
from pipeline_ir.dtypes import Array
from pipeline_ir.elements import number_of
from pipeline_ir.quantization import Quantization, storage_limits
from pipeline_ir.sizes.dynamic import DYNAMIC, sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, producer
from pipeline_ir.values import is_plain_tensor


@dataclass(frozen=True)
class MaxPool(Move):
    """`padding` is a pad with the initial value, such that every window still holds a real element."""

    structured: Structured
    initial: float
    padding: Pad | None

    @property
    def ops(self) -> list[ir.Operation]:
        return [self.op] if self.padding is None else [self.op, self.padding.op]

    @property
    def filler(self) -> float:
        return self.initial

    def filler_code(self, filler: float, q: Quantization) -> int | None:
        """No code stands for −∞, but the least one never wins against a real element either."""
        least = storage_limits(q.storage, q.signed)[0]
        never_wins = q.storage.startswith("i") and (dequantize_number(least, q) >= filler).all()
        may_be_empty = DYNAMIC in self.structured.reduced_shape
        return least if never_wins and not may_be_empty else exact_code(filler, q)

    def followed(self) -> Mapping[int, int]:
        followed = self.structured.followed(0)
        unpadded = followed if self.padding is None else self.padding.followed()
        return {dim: to for dim, to in followed.items() if dim in unpadded}

    def replay(self, value: ir.Value, filler: ir.Value | None, *, signed: bool = True) -> ir.Value:
        assert filler is not None
        if self.padding is not None:
            value = self.padding.replay(value, filler)
        inputs = [value, *(build.empty_like(window, filler.type) for window in self.op.operands[1:-1])]
        outputs = [build.fill(sizes_of(self.op.result), filler)]

        def body(x: ir.Value, *rest: ir.Value) -> ir.Value:
            return build.apply("arith.maxsi" if signed else "arith.maxui", rest[-1], x)

        if signed and self.op.name.startswith("linalg.pooling") and "unsigned" not in self.op.name:
            return build.structured(self.op.name, inputs, outputs, body, build.attributes_of(self.op)).result
        maps, reduced = self.structured.maps, self.structured.reduced
        iterators = ["reduction" if loop in reduced else "parallel" for loop in range(maps[0].n_dims)]
        return build.generic(inputs, outputs, maps, body, iterators)[0]


def read_max_pool(structured: Structured) -> MaxPool | None:
    op, arguments = structured.op, structured.body.arguments
    maximum = producer(structured.yielded, "arith.maximumf", "arith.maxnumf")
    if maximum is None or len(arguments) < 2 or len(structured.body.operations) != 2:
        return None
    if list(maximum.operands) not in ([arguments[0], arguments[-1]], [arguments[-1], arguments[0]]):
        return None
    if not all(is_plain_tensor(operand) and 0 not in operand.type.shape for operand in op.operands):
        return None
    initial = number_of(op.operands[-1])
    if initial is None or len(arguments) != len(op.operands):
        return None
    padding = read_pad(producer(op.operands[0]))
    if (
        padding
        and padding.value == initial
        and has_one_user(op.operands[0])
        and _no_empty_window(structured, padding)
    ):
        return MaxPool(op, padding.source, "max pool", structured, initial, padding)
    return MaxPool(op, op.operands[0], "max pool", structured, initial, None)


def _no_empty_window(pool: Structured, padding: Pad) -> bool:
    whole, window = padding.followed(), tuple(pool.reduced)
    dynamic = [loop for loop, size in enumerate(pool.loop_sizes) if size == DYNAMIC]
    # Two steps of a dynamic loop show which dimensions it moves along.
    loops = np.indices([2 if size == DYNAMIC else size for size in pool.loop_sizes], sparse=True)
    indices = [evaluate_index(index, loops) for index in pool.maps[0].results]

    def moves(index: Array, loop: int) -> bool:
        return index.ndim > 0 and index.shape[loop] > 1

    # Dimensions are checked one by one, which is enough only if each has window loops of its own.
    if any(loop in dynamic or sum(moves(index, loop) for index in indices) > 1 for loop in window):
        return False
    for dim, (index, span) in enumerate(zip(indices, padding.spans, strict=True)):
        if dim in whole:
            continue
        if span.positions is None or not index.ndim or any(moves(index, loop) for loop in dynamic):
            return False
        if not np.isin(index, span.positions).any(axis=window).all():
            return False
    return True
