"""Computes any element of any tensor in a dispatch, by inlining the ops that produce it.

This is the whole of fusion's code generation: a view changes the point, a generic runs its body, and an
argument is a load. Tuned kernels use it for their operands, and `assume` their own result to get their
epilogue.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.affine import AffineOps, affine_function
from pipeline_ir.constants import read_uniform
from pipeline_ir.layout import Layout
from pipeline_ir.sizes import Extent, Size, span
from pipeline_ir.traversal import arguments_of, body_of
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.checks import check_message
from pipeline_kernels._analysis.extents import reduced_extent, whole_runs
from pipeline_kernels._analysis.index import ZERO, Index, Point, fits_bits, flatten, unflatten
from pipeline_kernels._analysis.masks import as_size
from pipeline_kernels._analysis.ops import (
    VIEWS,
    Generic,
    concat_parts,
    pad_source,
    part_point,
    view_source,
)
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._codegen import scalars
from pipeline_kernels._codegen.bodies import CachedGeneric, ScalarOp
from pipeline_kernels._codegen.call_sizes import CallSizes
from pipeline_kernels._codegen.memory import StoredTensor
from pipeline_kernels._codegen.quantize import Quantize
from pipeline_kernels._codegen.registers import Reg, Scope
from pipeline_kernels._codegen.scalars import Scalar, from_registers, single, to_registers
from pipeline_kernels._codegen.wide import Short, Wide

BODY_OPS = scalars.SUPPORTED | {
    *("affine.apply", "arith.constant", "cf.assert", "linalg.index", "linalg.yield"),
    *("scf.for", "scf.if", "scf.yield", "tensor.extract", "tensor.yield"),
}

# An index stays symbolic for as long as only other indices are computed from it.
_Values = dict[ir.Value, Scalar | Index]

# Reductions up to this size have no loop.
_UNROLLED = 32
_MAX_UNROLL = 1024
# In more steps than this, the roundings of a plain sum can add up to a visible error.
_LONG_SUM = 256


def _on_indices(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda left, right: scalars.integer_op(name, (left, right), "index")


_subtract, _multiply, _floor_divide = map(_on_indices, ("arith.subi", "arith.muli", "arith.floordivsi"))
# For an `affine.apply` whose operands are not all symbolic, or whose result may pass 32 bits.
_AFFINE_OPS: AffineOps = {
    ir.AffineAddExpr: _on_indices("arith.addi"),
    ir.AffineMulExpr: _multiply,
    ir.AffineFloorDivExpr: _floor_divide,
    ir.AffineCeilDivExpr: _on_indices("arith.ceildivsi"),
    ir.AffineModExpr: lambda left, right: _subtract(left, _multiply(_floor_divide(left, right), right)),
}


class Elements:
    def __init__(
        self,
        call_sizes: CallSizes,
        stored: Mapping[ir.Value, StoredTensor],
        report: Callable[[str], None],
        *,
        max_steps: int,
        unrolls: bool,
    ) -> None:
        """`report` emits a failed check. No loop takes over `max_steps`, whatever `unrolls` says."""
        self.b, self._call_sizes = call_sizes.b, call_sizes
        self.max_steps, self._unrolls = max_steps, unrolls
        self._stored, self._report = stored, report
        self._known: dict[tuple[ir.Value, Point], Scalar] = {}
        self._assumed: dict[ir.Value, Scalar] = {}
        self._held: dict[ir.Value, Sequence[Scalar]] = {}
        self._checked: dict[tuple[Reg, ir.Operation], Scope] = {}
        self._bodies: dict[ir.Value, CachedGeneric] = {}
        self._steps: dict[ir.Block, list[tuple[ScalarOp, Quantize | None]]] = {}

    def assume(self, value: ir.Value, scalar: Scalar) -> None:
        """From here on, any read of `value` gives this scalar. The caller knows which element that is."""
        self._assumed[value] = scalar

    @contextmanager
    def assuming(self, scalars: Mapping[ir.Value, Scalar]) -> Iterator[None]:
        """`assume`, within a `with` block."""
        outer, self._assumed = self._assumed, {**self._assumed, **scalars}
        yield
        self._assumed = outer

    def hold(self, value: ir.Value, scalars: Sequence[Scalar]) -> None:
        """Gives all the elements of a small tensor, in row-major order."""
        self._held[value] = scalars

    def layout_of(self, argument: ir.Value) -> Layout:
        return self._stored[argument].layout

    def register(self, value: ir.Value, *point: Index) -> Reg:
        return single(self.at(value, point))

    def at(self, value: ir.Value, point: Point = ()) -> Scalar:
        if value in self._assumed:
            return self._assumed[value]
        known = self._known.get((value, point))
        if known is None or not scalars.is_in_scope(known):
            known = self._known[value, point] = self._compute(value, point)
        return known

    def run(self, generic: Generic, loops: Point, accumulators: Sequence[Scalar]) -> list[Scalar]:
        """One step of a generic's body."""
        arguments, values = arguments_of(generic.op), _Values()
        for n in generic.read_operands:
            if n < generic.first_output:
                values[arguments[n]] = self.at(generic.operands[n], generic.point_of(n, loops))
            else:
                values[arguments[n]] = accumulators[n - generic.first_output]
        return self._run_block(generic.body, values, loops)

    def starts(self, generic: Generic, loops: Point) -> list[Scalar]:
        """What a generic's outputs hold before it runs."""
        outputs = enumerate(generic.operands[generic.first_output :], generic.first_output)
        return [
            self.at(value, generic.point_of(n, loops)) if n in generic.read_operands else self._zero(value)
            for n, value in outputs
        ]

    def reduce(
        self, generic: Generic, point: Point, starts: Sequence[Scalar], lane: Index = ZERO
    ) -> list[Scalar]:
        """Accumulates a point of the first result, or this lane's share of it."""
        b, size, types = self.b, generic.reduced_size, [type_of(result) for result in generic.op.results]

        def take(positions: Sequence[Index], carried: Sequence[Reg]) -> list[Reg]:
            values = from_registers(carried, types)
            for position in positions:
                values = self.run(
                    generic, generic.loops_for(0, point, unflatten(position, generic.reduced_shape)), values
                )
            return to_registers(values)

        width = size if self._unrolls and size <= _UNROLLED and lane == ZERO else self.unroll(size, lane)
        runs = size // width if size else 0
        needed = whole_runs(reduced_extent(generic.op, size), width) if runs > 1 else Extent.whole(runs)
        limit = self._call_sizes.limit(needed.valid, runs)

        def take_run(run: Index, carried: Sequence[Reg]) -> list[Reg]:
            return take([self._call_sizes.place(needed, run) * width + j for j in range(width)], carried)

        def add_run(run: Index, carried: list[Reg]) -> list[Reg]:
            """Kahan's summation carries what each addition loses into the next."""
            total, lost = carried
            (addend,) = take_run(run, [lost])
            new = total + addend
            return [new, (abs(new) < math.inf).select(addend - (new - total), 0)]

        combiner = generic.combiner(0) if runs > _LONG_SUM * (lane.high + 1) and len(types) == 1 else None
        if combiner and combiner[0].name == "arith.addf" and types != ["f64"]:
            carried = b.loop(runs, [single(starts[0]), b.constant(0, "f32")], add_run, lane, limit)[:1]
        else:
            carried = b.loop(runs, to_registers(starts), take_run, lane, limit)
        rest = size - runs * width
        return from_registers(b.loop(rest, carried, lambda i, x: take([i + runs * width], x), lane), types)

    def unroll(self, size: int, lane: Index) -> int:
        """How many elements one step of a loop takes: a vector's worth, or more to keep the loop short."""
        lanes, width = lane.high + 1, 4 if self._unrolls else 1
        while size > width * lanes * self.max_steps:
            width *= 2
        if width > _MAX_UNROLL:
            raise CompileError(f"a reduction of {size} elements in a fixed order is too long for one kernel")
        return width if size >= width * lanes else 1

    def checked_index(self, index: Reg, size: int, op: ir.Operation) -> tuple[Index, Reg]:
        """A run-time index, or 0 with a failed check if it is out of range, and whether it was in range."""
        b = self.b
        if index.constant is not None and 0 <= index.constant < size:
            return Index(int(index.constant)), b.constant(True, "i1")
        is_valid = index.compare("ult", size)
        self._check(is_valid, op)
        return b.bind(is_valid.select(index, 0), size), is_valid

    def _check(self, condition: Reg, op: ir.Operation) -> None:
        """Neighbouring elements often share an index, which is then checked once."""
        known = self._checked.get((condition, op))
        if not condition.constant and not (known and known.is_open) and (message := check_message(op)):
            self._checked[condition, op] = self.b.scope
            with self.b.when(~condition):
                self._report(message)

    def _zero(self, value: ir.Value) -> Scalar:
        element = type_of(value)
        return from_registers([self.b.constant(0, kind) for kind in scalars.kinds_of(element)], [element])[0]

    def _compute(self, value: ir.Value, point: Point) -> Scalar:
        if value in self._stored:
            return self._stored[value].load(point)
        if value in self._held:
            return self._pick(self._held[value], flatten(point, shape_of(value)))
        if value in self._bodies:
            return self._generic(self._bodies[value], value.result_number, point)
        op = value.owner.operation
        if op.name == "tensor.empty" or not size_of(value):
            return self._zero(value)
        if op.name in VIEWS:
            return self.at(op.operands[0], view_source(op, point))
        if op.name == "tensor.pad":
            return self._pad(op, point)
        if op.name == "tensor.concat":
            return self._concat(op, point)
        if op.name != "linalg.generic":
            return self._top_level_scalar(op)
        self._bodies[value] = CachedGeneric(op)
        return self._generic(self._bodies[value], value.result_number, point)

    def _top_level_scalar(self, op: ir.Operation) -> Scalar:
        """One that is a size gets the bounds of that size, which are tighter than its ops can prove."""
        scalar = self._scalar(self._run_op(ScalarOp(op), {}, ())[0])
        if isinstance(scalar, Short) and isinstance(size := as_size(Term(op.results[0], ())), Size):
            return Short(scalar.low, *span(size))
        return scalar

    def _generic(self, generic: CachedGeneric, number: int, point: Point) -> Scalar:
        loops = generic.loops_for(number, point)
        if generic.is_map:
            return self.run(generic, loops, ())[0]
        first = generic.point_of(generic.first_output, loops)
        results = self.reduce(generic, first, self.starts(generic, loops))
        for n, pair in enumerate(zip(generic.op.results, results, strict=True), generic.first_output):
            self._known[pair[0], generic.point_of(n, loops)] = pair[1]
        return results[number]

    def _pick(self, held: Sequence[Scalar], position: Index) -> Scalar:
        """`held[position]` as a chain of selects, since registers cannot be indexed."""
        picked = held[-1]
        for n in reversed(range(len(held) - 1)):
            picked = scalars.select(self.b.below(position, n + 1), held[n], picked)
        return picked

    def _pad(self, op: ir.Operation, point: Point) -> Scalar:
        shifted, clamped = pad_source(op, point)
        sizes = shape_of(op.operands[0])
        is_inside = self.b.all_of([self.b.within(i, size) for i, size in zip(shifted, sizes, strict=True)])
        positions = dict(zip(arguments_of(op), point, strict=True))
        (filler,) = self._run_block(body_of(op), dict(positions), ())
        return scalars.select(is_inside, self.at(op.operands[0], clamped), filler)

    def _concat(self, op: ir.Operation, point: Point) -> Scalar:
        (axis, parts), element = concat_parts(op), type_of(op.result)
        result = to_registers([self._zero(op.result)])
        for part, start in parts:
            inside = part_point(point, axis, part, start)
            result = self.b.branch(
                self.b.within(point[axis] - start, shape_of(part)[axis]),
                scalars.kinds_of(element),
                lambda part=part, inside=inside: to_registers([self.at(part, inside)]),  # type: ignore[misc]
                lambda result=result: result,  # type: ignore[misc]
            )
        return from_registers(result, [element])[0]

    def _run_block(self, block: ir.Block, values: _Values, loops: Point) -> list[Scalar]:
        if block not in self._steps:
            self._steps[block] = self._steps_of(block)
        *steps, (last, _) = self._steps[block]
        for step, quantize in steps:
            if quantize:
                operands = [single(self._scalar(values.get(x) or self.at(x))) for x in quantize.inputs]
                values[step.results[0]] = quantize.evaluate(operands)
            else:
                values.update(zip(step.results, self._run_op(step, values, loops), strict=True))
        return [self._scalar(values.get(value) or self.at(value)) for value in last.inputs]

    def _steps_of(self, block: ir.Block) -> list[tuple[ScalarOp, Quantize | None]]:
        """The ops of a quantize are one step, unless the device divides exactly by itself."""
        ops, divides = [op.operation for op in block.operations], "exact_division" in self.b.style.features
        quantizes = {op: found for op in ops if not divides and (found := Quantize.ending_in(op))}
        inner = {op for quantize in quantizes.values() for op in quantize.ops[1:]}
        return [(ScalarOp(op), quantizes.get(op)) for op in ops if op not in inner]

    def _run_op(self, step: ScalarOp, values: _Values, loops: Point) -> Sequence[Scalar | Index]:
        op, given = step.op, [values.get(value) or self.at(value) for value in step.inputs]
        match step.name:
            case "arith.constant":
                if (number := read_uniform(op.result)) is None:
                    raise CompileError(
                        "a constant inside a dispatch must be a splat: pass a table as an argument"
                    )
                return [scalars.constant(self.b, number[()], step.types[0])]
            case "linalg.index":
                return [loops[op.attributes["dim"].value]]
            case "affine.apply":
                return [self._affine(step, given)]
            case "tensor.extract":
                sized = zip(given, shape_of(op.operands[0]), strict=True)
                return [self.at(op.operands[0], tuple(self._within(i, size, op) for i, size in sized))]
        operands = list(map(self._scalar, given))
        match step.name:
            case "cf.assert":
                self._check(single(operands[0]), op)
                return []
            case "scf.if":
                return from_registers(self._run_if(op, single(operands[0]), values, loops), step.types)
            case "scf.for":
                return from_registers(self._run_for(op, operands, values, loops), step.types)
        return [scalars.evaluate(step, operands)]

    def _scalar(self, value: Scalar | Index) -> Scalar:
        return Short(self.b.index(value), value.low, value.high) if isinstance(value, Index) else value

    def _affine(self, step: ScalarOp, given: Sequence[Scalar | Index]) -> Scalar | Index:
        # The index of a loop of one step has been folded to a constant.
        given = [Index(x.least) if isinstance(x, Short) and x.least == x.most else x for x in given]
        indices = tuple(value for value in given if isinstance(value, Index))
        if len(indices) == len(given) and fits_bits(result := step.formula(indices), 32):
            return result
        mapping, number = step.op.attributes["map"].value, partial(scalars.constant, self.b, element="index")
        formula = affine_function(mapping.results[0], number, _AFFINE_OPS, mapping.n_dims)
        return formula(list(map(self._scalar, given)))

    def _within(self, index: Scalar | Index, size: int, op: ir.Operation) -> Index:
        if isinstance(index, Index) and 0 <= index.low <= index.high < size:
            return index
        if isinstance(index, Short) and 0 <= index.least < index.most < size:
            return self.b.bind(index.low, size)
        return self.checked_index(scalars.as_word(self._scalar(index), "index"), size, op)[0]

    def _run_if(self, op: ir.Operation, condition: Reg, values: _Values, loops: Point) -> list[Reg]:
        def side(region: ir.Region) -> Callable[[], list[Reg]]:
            return lambda: [
                x for block in region.blocks for x in to_registers(self._run_block(block, values, loops))
            ]

        kinds = [kind for result in op.results for kind in scalars.kinds_of(type_of(result))]
        return self.b.branch(condition, kinds, side(op.regions[0]), side(op.regions[1]))

    def _run_for(self, op: ir.Operation, operands: list[Scalar], values: _Values, loops: Point) -> list[Reg]:
        counter, *carried = body_of(op).arguments
        counted = type_of(counter)

        start, stop, stride = (scalars.as_word(bound, counted) for bound in operands[:3])
        fit = [bound.fits_a_word() for bound in operands[:3] if isinstance(bound, Wide)]
        # The counter stays between its bounds, which spares what is computed from it a second word.
        least = operands[0].least if isinstance(operands[0], Short) else Short.ANY[0]
        most = max(operands[1].most - 1, least) if isinstance(operands[1], Short) else Short.ANY[1]

        def step(count: Reg, registers: list[Reg]) -> list[Reg]:
            values[counter] = scalars.convert(Short(count, least, most), "index", counted)
            values.update(
                zip(carried, from_registers(registers[1:], [type_of(x) for x in carried]), strict=True)
            )
            return [count + stride, *to_registers(self._run_block(body_of(op), values, loops))]

        # lavapipe may end a long loop early, so the loop carries its counter out, to be checked.
        reached, *results = self.b.counted_loop(
            [start, stop, stride], [start, *to_registers(operands[3:])], step
        )
        self._check(self.b.all_of([reached >= stop, *fit]), op)
        return results
