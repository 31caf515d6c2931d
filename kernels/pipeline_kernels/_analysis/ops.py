"""Typed views of the few ops that remain once a function is in normal form."""

from __future__ import annotations

from collections.abc import Callable
from operator import call
from typing import Self

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.affine import AffineOps, affine_function
from pipeline_ir.remembering import remembered_of_ops
from pipeline_ir.structured import Structured
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import integers, producer, top_level_ops
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.index import ZERO, Index, Point, constant_index, flatten, unflatten

VIEWS = (*RESHAPES, "tensor.extract_slice")
# These write part of their second operand in place.
UPDATES = ("tensor.insert_slice", "tensor.scatter")
_AFFINE_OPS: AffineOps = {
    ir.AffineAddExpr: lambda x, y: x + y,
    ir.AffineMulExpr: lambda x, y: y * x.constant if y.terms else x * y.constant,
    ir.AffineModExpr: lambda x, y: x % y.constant,
    ir.AffineFloorDivExpr: lambda x, y: x // y.constant,
    ir.AffineCeilDivExpr: lambda x, y: (x + (y.constant - 1)) // y.constant,
}


def index_function(expr: ir.AffineExpr, first_symbol: int = 0) -> Callable[[Point], Index]:
    """An expression as a function of symbolic indices."""
    return affine_function(expr, constant_index, _AFFINE_OPS, first_symbol)


def affine_expr(index: Index, dims: Point) -> ir.AffineExpr:
    """The inverse of `index_function`, where `dims` are variables."""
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
    # A sum keeps its class even where MLIR has simplified it away. A map gives each result its true one.
    (simplified,) = ir.AffineMap.get(len(dims), 0, [expr]).results
    return simplified


def apply_index(index: Index, loops: Point) -> ir.Value:
    """Computes an index in the body of a generic, whose first loops these variables stand for."""
    used = {loop: n for n, loop in enumerate(loops) if index.depends_on(loop)}
    return build.apply_affine(affine_expr(index, tuple(used)), *map(build.loop_index, used.values()))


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


def shifted(point: Point, axis: int, by: int) -> Point:
    return (*point[:axis], point[axis] + by, *point[axis + 1 :])


def pad_source(op: ir.Operation, point: Point) -> tuple[Point, Point]:
    """The point of its operand that a pad reads: first as it is, which may be outside, and then clamped."""
    unclamped = tuple(index - low for index, low in zip(point, integers(op, "static_low"), strict=True))
    shape = shape_of(op.operands[0])
    return unclamped, tuple(index.clamp(0, size - 1) for index, size in zip(unclamped, shape, strict=True))


def concat_parts(op: ir.Operation) -> tuple[int, list[tuple[ir.Value, int]]]:
    """A concat's axis, and each input that has elements with its start."""
    axis, start, parts = op.attributes["dim"].value, 0, []
    for value in op.operands:
        if size_of(value):
            parts.append((value, start))
        start += shape_of(value)[axis]
    return axis, parts


def part_point(point: Point, axis: int, part: ir.Value, start: int) -> Point:
    """The nearest point in one of a concat's parts."""
    return (*point[:axis], (point[axis] - start).clamp(0, shape_of(part)[axis] - 1), *point[axis + 1 :])


def written_value(result: ir.Value) -> ir.Value:
    """What a kernel has to compute for a result. For a scatter or an inserted slice, that is its source."""
    update = producer(result, *UPDATES)
    return update.operands[0] if update else result


def outermost_concats(ops: list[ir.Operation]) -> dict[ir.Value, ir.Value]:
    """For each part of a concat, the whole that it ends up in."""
    wholes: dict[ir.Value, ir.Value] = {}
    for op in (op for op in reversed(ops) if op.name == "tensor.concat"):
        wholes.update(dict.fromkeys(op.operands, wholes.get(op.result, op.result)))
    return wholes


class Generic(Structured):
    """A `linalg.generic`, read at symbolic points."""

    @classmethod
    def of(cls, op: ir.Operation | None) -> Self | None:
        return _shared(cls, op) if op is not None and op.name == "linalg.generic" else None

    @classmethod
    def producing(cls, value: ir.Value) -> Self | None:
        return cls.of(producer(value))

    def loops_for(self, result: int, point: Point, reduced: Point = ()) -> Point:
        """The loop indices that compute a point of a result."""
        loops = [ZERO] * len(self.loop_sizes)
        for loop, index in zip(self.loop_numbers[self.first_output + result], point, strict=True):
            if loop is not None:
                loops[loop] = index
        for loop, index in zip(self.reduced, reduced, strict=False):
            loops[loop] = index
        return tuple(loops)

    def point_of(self, operand: int, loops: Point) -> Point:
        numbered = zip(self.loop_numbers[operand], self.indices[operand], strict=True)
        return tuple(index_function(expr)(loops) if loop is None else loops[loop] for loop, expr in numbered)


_shared = remembered_of_ops(call)


def reduction_of(op: ir.Operation) -> Generic | None:
    return generic if (generic := Generic.of(op)) and generic.reduced_size != 1 else None


def computes_doubles(function: ir.Operation) -> bool:
    """One op on an f64 can take hundreds of instructions, so a kernel does not repeat such code."""
    values = (value for op in top_level_ops(function) if op.name == "linalg.generic" for value in op.operands)
    return any(type_of(value) == "f64" for value in values)
