"""Typed views of the few ops that remain once a function is in normal form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from torch_mlir import ir

from dialect_passes._ir.traversal import body_of, is_used, nested_ops, producer
from pipeline_kernels._analysis.index import ZERO, Index, Point, flatten, unflatten

RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")
VIEWS = (*RESHAPES, "tensor.extract_slice")
# These write part of their second operand in place.
UPDATES = ("tensor.insert_slice", "tensor.scatter")

# The reductions whose order does not matter.
COMBINERS = frozenset(
    f"arith.{name}"
    for name in (
        *("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"),
        *("addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori"),
    )
)


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape) if is_tensor(value) else ()


def size_of(value: ir.Value) -> int:
    return math.prod(shape_of(value))


def type_of(value: ir.Value) -> str:
    """The name of a scalar's type, or of a tensor's element type."""
    return str(value.type.element_type if is_tensor(value) else value.type)


def top_level_ops(function: ir.Operation) -> list[ir.Operation]:
    """A function's ops in order, less the return."""
    return [op.operation for op in body_of(function).operations][:-1]


def arguments_of(op: ir.Operation) -> list[ir.Value]:
    return list(body_of(op).arguments)


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def returned_values(function: ir.Operation) -> list[ir.Value]:
    return list(terminator(body_of(function)).operands)


def integers(op: ir.Operation, attribute: str) -> list[int]:
    return list(op.attributes[attribute])


def captured_values(op: ir.Operation) -> list[ir.Value]:
    """What an op's regions read from outside it."""
    if not len(op.regions):
        return []
    inner = nested_ops(op)[:-1]
    defined = {result for each in inner for result in each.results}
    for each in (op, *inner):
        defined.update(arg for region in each.regions for block in region.blocks for arg in block.arguments)
    return list(dict.fromkeys(value for each in inner for value in each.operands if value not in defined))


def evaluate_affine(expr: ir.AffineExpr, dims: Point, first_symbol: int = 0) -> Index:
    if isinstance(expr, ir.AffineDimExpr):
        return dims[expr.position]
    if isinstance(expr, ir.AffineSymbolExpr):
        return dims[first_symbol + expr.position]
    if isinstance(expr, ir.AffineConstantExpr):
        return Index(expr.value)
    left, right = (evaluate_affine(side, dims, first_symbol) for side in (expr.lhs, expr.rhs))
    if isinstance(expr, ir.AffineAddExpr):
        return left + right
    if isinstance(expr, ir.AffineMulExpr):
        return right * left.constant if right.terms else left * right.constant
    if isinstance(expr, ir.AffineModExpr):
        return left % right.constant
    rounding = right.constant - 1 if isinstance(expr, ir.AffineCeilDivExpr) else 0
    return (left + rounding) // right.constant


def affine_expr(index: Index, dims: Point) -> ir.AffineExpr:
    """The inverse of `evaluate_affine`, where `dims` are variables."""
    expr: ir.AffineExpr = ir.AffineConstantExpr.get(index.constant)
    for atom, factor in index.terms:
        assert atom.kind != "clamp"
        if atom.kind == "variable":
            term: ir.AffineExpr = ir.AffineDimExpr.get([dim.atom for dim in dims].index(atom))
        elif atom.kind == "quotient":
            term = ir.AffineFloorDivExpr.get(
                affine_expr(atom.of, dims), ir.AffineConstantExpr.get(atom.divisor)
            )
        else:
            term = affine_expr(atom.of, dims) % atom.divisor
        expr = expr + term * factor
    return expr


def slice_point(op: ir.Operation, part: ir.Value, point: Point) -> Point:
    """Where a point of the smaller tensor of a slice op lies in the larger, before offsets."""
    full = unflatten(flatten(point, shape_of(part)), integers(op, "static_sizes"))
    return tuple(index * stride for index, stride in zip(full, integers(op, "static_strides"), strict=True))


def view_source(op: ir.Operation, point: Point) -> Point:
    """The point of its operand that a reshape or a slice reads."""
    if op.name in RESHAPES:
        return reshape_point(point, shape_of(op.result), shape_of(op.operands[0]))
    within = slice_point(op, op.result, point)
    return tuple(i + offset for i, offset in zip(within, integers(op, "static_offsets"), strict=True))


def reshape_point(point: Point, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Point:
    return unflatten(flatten(point, shape), new_shape)


def pad_source(op: ir.Operation, point: Point) -> tuple[Point, Point]:
    """The point of its operand that a pad reads: as it falls, and clamped into the operand."""
    shifted = tuple(index - low for index, low in zip(point, integers(op, "static_low"), strict=True))
    shape = shape_of(op.operands[0])
    return shifted, tuple(index.clamp(0, size - 1) for index, size in zip(shifted, shape, strict=True))


def concat_parts(op: ir.Operation) -> tuple[int, list[tuple[ir.Value, int]]]:
    """A concat's axis, and each input that has elements with its start."""
    axis, start, parts = op.attributes["dim"].value, 0, []
    for value in op.operands:
        if size_of(value):
            parts.append((value, start))
        start += shape_of(value)[axis]
    return axis, parts


def outermost_concats(ops: list[ir.Operation]) -> dict[ir.Value, ir.Value]:
    """For each part of a concat, the whole that it ends up in."""
    wholes: dict[ir.Value, ir.Value] = {}
    for op in (op for op in reversed(ops) if op.name == "tensor.concat"):
        wholes.update(dict.fromkeys(op.operands, wholes.get(op.result, op.result)))
    return wholes


@dataclass(frozen=True)
class Generic:
    """A `linalg.generic`. Operands are numbered as in the op: inputs, then outputs."""

    op: ir.Operation

    @staticmethod
    def of(op: ir.Operation | None) -> Generic | None:
        return Generic(op) if op is not None and op.name == "linalg.generic" else None

    @staticmethod
    def producing(value: ir.Value) -> Generic | None:
        return Generic.of(producer(value))

    @cached_property
    def operands(self) -> list[ir.Value]:
        return list(self.op.operands)

    @cached_property
    def first_output(self) -> int:
        return len(self.operands) - len(self.op.results)

    @cached_property
    def body(self) -> ir.Block:
        return body_of(self.op)

    @cached_property
    def body_ops(self) -> list[ir.Operation]:
        return top_level_ops(self.op)

    @cached_property
    def yielded(self) -> list[ir.Value]:
        return returned_values(self.op)

    @cached_property
    def maps(self) -> list[list[ir.AffineExpr]]:
        return [list(each.value.results) for each in self.op.attributes["indexing_maps"]]

    @cached_property
    def loop_numbers(self) -> list[list[int | None]]:
        """For each dimension of each operand, the loop that indexes it alone."""
        return [[e.position if isinstance(e, ir.AffineDimExpr) else None for e in each] for each in self.maps]

    @cached_property
    def extents(self) -> tuple[int, ...]:
        extents = [1] * len(self.op.attributes["iterator_types"])
        for operand, loops in zip(self.operands, self.loop_numbers, strict=True):
            for loop, size in zip(loops, shape_of(operand), strict=True):
                if loop is not None:
                    extents[loop] = size
        return tuple(extents)

    @cached_property
    def reduced(self) -> list[int]:
        """The loops that the output does not depend on."""
        kept = self.loop_numbers[self.first_output]
        return [loop for loop in range(len(self.extents)) if loop not in kept]

    @cached_property
    def reduced_shape(self) -> tuple[int, ...]:
        return tuple(self.extents[loop] for loop in self.reduced)

    @cached_property
    def reduced_size(self) -> int:
        return math.prod(self.reduced_shape)

    @cached_property
    def read_operands(self) -> list[int]:
        """The operands whose elements the body uses."""
        arguments = enumerate(self.body.arguments)
        return [
            n for n, arg in arguments if is_used(arg) or (n >= self.first_output and not self.reduced_size)
        ]

    @cached_property
    def is_plain(self) -> bool:
        """Whether each result is a formula of operands: no reduction, control flow or check."""
        if self.reduced_size != 1:
            return False
        return all(op.name.startswith(("arith.", "math.", "linalg.", "affine.")) for op in self.body_ops)

    def loops_for(self, result: int, point: Point, reduced: Point = ()) -> Point:
        """The loop indices that compute a point of a result."""
        loops = [ZERO] * len(self.extents)
        for loop, index in zip(self.loop_numbers[self.first_output + result], point, strict=True):
            if loop is not None:
                loops[loop] = index
        for loop, index in zip(self.reduced, reduced, strict=False):
            loops[loop] = index
        return tuple(loops)

    def point_of(self, operand: int, loops: Point) -> Point:
        numbered = zip(self.loop_numbers[operand], self.maps[operand], strict=True)
        return tuple(evaluate_affine(expr, loops) if loop is None else loops[loop] for loop, expr in numbered)

    def combiner(self, result: int) -> tuple[ir.Operation, ir.Value] | None:
        """The order-free op that accumulates a result, and the value that it takes in at each step."""
        op = producer(self.yielded[result])
        accumulators = arguments_of(self.op)[self.first_output :]
        if op is None or op.name not in COMBINERS or list(op.operands).count(accumulators[result]) != 1:
            return None
        (step,) = (value for value in op.operands if value != accumulators[result])
        tainted = set(accumulators)
        for each in self.body_ops:
            if tainted.intersection((*each.operands, *captured_values(each))):
                tainted.update(each.results)
        return None if step in tainted else (op, step)

    @cached_property
    def is_order_free(self) -> bool:
        used = (n for n, result in enumerate(self.op.results) if is_used(result))
        return all(self.combiner(n) for n in used)


def read_values(op: ir.Operation) -> list[ir.Value]:
    """The values whose contents an op reads. A destination that is wholly overwritten is not one."""
    generic = Generic.of(op)
    operands = [generic.operands[n] for n in generic.read_operands] if generic else list(op.operands)
    return list(dict.fromkeys((*operands, *captured_values(op))))


def functions_by_name(module: ir.Module) -> dict[str, ir.Operation]:
    ops = (op.operation for op in module.body.operations)
    return {op.attributes["sym_name"].value: op for op in ops if op.name == "func.func"}
