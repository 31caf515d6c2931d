"""Any linalg op, named or generic, read as loops, maps and a body."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from torch_mlir import ir
from torch_mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from pipeline_ir.dtypes import bit_width
from pipeline_ir.editing import clone_ops
from pipeline_ir.remembering import lazy, remembered, remembered_of_ops
from pipeline_ir.traversal import (
    arguments_of,
    body_of,
    captured_values,
    is_used,
    producer,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import is_plain_tensor, shape_of

# The reductions whose order does not matter.
COMBINERS = frozenset(
    f"arith.{name}"
    for name in (
        *("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"),
        *("addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori"),
    )
)
_PRODUCTS = ("arith.mulf", "arith.muli")


@dataclass(frozen=True)
class Structured:
    """A linalg op on tensors. Operands are numbered as in the op: inputs, then outputs."""

    op: ir.Operation

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        """Only an op with one result, which is what the rewrites reason about."""
        if op is None or not is_linalg(op) or len(op.results) != 1:
            return None
        return cls(op) if is_plain_tensor(op.result) else None

    @lazy
    def operands(self) -> list[ir.Value]:
        return list(self.op.operands)

    @lazy
    def first_output(self) -> int:
        return len(self.operands) - len(self.op.results)

    @lazy
    def body(self) -> ir.Block:
        return body_of(self.op)

    @lazy
    def body_ops(self) -> list[ir.Operation]:
        return top_level_ops(self.op)

    @lazy
    def yields(self) -> list[ir.Value]:
        return returned_values(self.op)

    @lazy
    def maps(self) -> list[ir.AffineMap]:
        return self._indexing.maps

    @lazy
    def indices(self) -> list[list[ir.AffineExpr]]:
        """What indexes each dimension of each operand."""
        return self._indexing.indices

    @lazy
    def loop_numbers(self) -> list[list[int | None]]:
        """For each dimension of each operand, the loop that indexes it alone."""
        return self._indexing.loop_numbers

    @lazy
    def _indexing(self) -> "_Indexing":
        return _read_indexing(get_indexing_maps(self.op))

    @lazy
    def loop_sizes(self) -> tuple[int, ...]:
        loop_sizes = [1] * self._indexing.loops
        for operand, loops in zip(self.operands, self.loop_numbers, strict=True):
            for loop, size in zip(loops, shape_of(operand), strict=True):
                if loop is not None:
                    loop_sizes[loop] = size
        return tuple(loop_sizes)

    @lazy
    def reduced(self) -> list[int]:
        """The loops that the output does not depend on."""
        return self._indexing.absent[self.first_output]

    @lazy
    def reduced_shape(self) -> tuple[int, ...]:
        return tuple(self.loop_sizes[loop] for loop in self.reduced)

    @lazy
    def reduced_size(self) -> int:
        return math.prod(self.reduced_shape) if self.reduced else 1

    @lazy
    def read_operands(self) -> list[int]:
        """The operands whose elements the body uses."""
        # With no steps, the outputs are the results.
        first_kept = len(self.operands) if self.reduced_size else self.first_output
        return [n for n, argument in enumerate(self.body.arguments) if n >= first_kept or is_used(argument)]

    @lazy
    def is_plain(self) -> bool:
        """Whether each result is a formula of operands: no reduction, control flow or check."""
        if self.reduced_size != 1:
            return False
        return all(op.name.startswith(("arith.", "math.", "linalg.", "affine.")) for op in self.body_ops)

    def combiner(self, result: int) -> tuple[ir.Operation, ir.Value] | None:
        """For a result that is `yield combine(total, step)`, with one of `COMBINERS`: that op, and `step`."""
        op = producer(self.yields[result])
        accumulators = arguments_of(self.op)[self.first_output :]
        if op is None or op.name not in COMBINERS or list(op.operands).count(accumulators[result]) != 1:
            return None
        (step,) = (value for value in op.operands if value != accumulators[result])
        # The step must not depend on any total.
        tainted = set(accumulators)
        for inner in self.body_ops:
            if tainted.intersection((*inner.operands, *captured_values(inner))):
                tainted.update(inner.results)
        return None if step in tainted else (op, step)

    @lazy
    def _summand(self) -> ir.Value | None:
        combined = self.combiner(0) if self.reduced else None
        return combined[1] if combined and combined[0].name in ("arith.addf", "arith.addi") else None

    @property
    def is_contraction(self) -> bool:
        """Whether it is a sum of products, as a matmul or a convolution is."""
        return self._summand is not None and producer(self._summand, *_PRODUCTS) is not None

    @lazy
    def factors(self) -> list[int]:
        """The inputs whose product it sums, or the one that it sums, provided that it at most widens them."""
        if self._summand is None:
            return []
        product = producer(self._summand, *_PRODUCTS)
        scalars = list(product.operands) if product else [self._summand]
        narrow = (op.operands[0] if (op := producer(x, "arith.extf", "arith.extsi")) else x for x in scalars)
        inputs = [number for number in map(self.input_of, narrow) if number is not None]
        return inputs if len(inputs) == len(scalars) else []

    @property
    def is_elementwise(self) -> bool:
        """Whether each element of the result is a formula of one element of each input alone."""
        is_formula = all(op.name.startswith(("arith.", "math.")) for op in self.body_ops)
        return self.is_parallel and is_formula and self.first_output not in self.read_operands

    @lazy
    def is_order_free(self) -> bool:
        """Whether its reductions may take their steps in any order."""
        used = (n for n, result in enumerate(self.op.results) if is_used(result))
        return all(self.combiner(n) for n in used)

    @property
    def yielded(self) -> ir.Value:
        """The first result's element."""
        return self.body.operations[-1].operands[0]

    @property
    def is_parallel(self) -> bool:
        """Whether there is one loop for each dimension of the result, and no other."""
        return self.maps[-1].is_permutation

    @property
    def is_pure(self) -> bool:
        return all(
            op.name.startswith(("arith.", "math.", "linalg.", "tensor.")) for op in self.body.operations
        )

    def apply(self, *elements: ir.Value) -> ir.Value:
        """Builds a copy of an elementwise body, on an element for each input."""
        values = dict(zip(self.body.arguments[: self.first_output], elements, strict=True))
        clone_ops(self.body_ops, values)
        return values.get(self.yielded, self.yielded)

    def input_of(self, scalar: ir.Value) -> int | None:
        """The input whose element a value of the body is."""
        if isinstance(scalar, ir.BlockArgument) and scalar.owner == self.body:
            return scalar.arg_number if scalar.arg_number < len(self.op.operands) - 1 else None
        return None

    def result_dim(self, loop: ir.AffineExpr) -> int | None:
        results = list(self.maps[-1].results)
        return results.index(loop) if isinstance(loop, ir.AffineDimExpr) and loop in results else None

    def followed(self, operand: int) -> dict[int, int]:
        """Maps each dimension of an operand, unless of size 1, to the result's that has the same loop."""
        shape = getattr(self.op.operands[operand].type, "shape", [])
        dims = {dim: self.result_dim(loop) for dim, loop in enumerate(self.maps[operand].results)}
        return {dim: to for dim, to in dims.items() if to is not None and shape[dim] != 1}

    def is_aligned(self, operand: int) -> bool:
        """Whether each element of the result is computed at the same position of the operand."""
        shape = self.op.result.type.shape
        if getattr(self.op.operands[operand].type, "shape", None) != shape:
            return False
        if self.maps[operand] == self.maps[-1]:
            return True
        return self.followed(operand) == {dim: dim for dim, size in enumerate(shape) if size != 1}


class _Indexing(NamedTuple):
    loops: int
    maps: list[ir.AffineMap]
    indices: list[list[ir.AffineExpr]]
    loop_numbers: list[list[int | None]]
    # For each operand, the loops that are not among its `loop_numbers`.
    absent: list[list[int]]


@remembered
def _read_indexing(attribute: ir.Attribute) -> _Indexing:
    maps = [mapping.value for mapping in attribute]
    indices = [list(mapping.results) for mapping in maps]
    numbers = [
        [e.position if isinstance(e, ir.AffineDimExpr) else None for e in operand_indices]
        for operand_indices in indices
    ]
    loops = maps[-1].n_dims
    return _Indexing(
        loops, maps, indices, numbers, [[n for n in range(loops) if n not in x] for x in numbers]
    )


def neutral_number(combiner: str, element: str) -> float:
    """The identity element of one of `COMBINERS`."""
    half = 1 << bit_width(element) - 1
    lowest = dict.fromkeys(("maximumf", "maxnumf"), -math.inf) | {"maxsi": -half}
    highest = dict.fromkeys(("minimumf", "minnumf"), math.inf) | {"minsi": half - 1, "minui": -1, "andi": -1}
    return (lowest | highest | {"mulf": 1, "muli": 1}).get(combiner.removeprefix("arith."), 0)


def is_linalg(op: ir.Operation) -> bool:
    return op.name.startswith("linalg.") and bool(len(op.regions))


@remembered_of_ops
def read_values(op: ir.Operation) -> list[ir.Value]:
    """The values whose contents an op reads. A destination that is wholly overwritten is not one."""
    loops = Structured(op) if is_linalg(op) else None
    operands = [loops.operands[n] for n in loops.read_operands] if loops else list(op.operands)
    return list(dict.fromkeys((*operands, *captured_values(op))))
