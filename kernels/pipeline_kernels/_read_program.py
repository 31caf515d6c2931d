"""Reads a `Program` off the IR of the `spirv` phase."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from torch_mlir import ir

from pipeline_ir import ranges, signature
from pipeline_ir.attributes import (
    ALLOCATIONS,
    CHANGES,
    CHECKS,
    CODES,
    DTYPE,
    INITIAL,
    KERNEL,
    LAUNCH,
    MEASURES,
    MERGED,
    NAME,
    PLACEMENT,
    PROGRESS,
    SHADER,
    SIZES,
    STATE,
)
from pipeline_ir.attributes.records import Placement
from pipeline_ir.constants import borrowed_array, read_attribute
from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.locations import describe_location, without_folders
from pipeline_ir.remembering import remembering, unchanging
from pipeline_ir.sizes import Dim, Size, Symbols, minimum, most, parse_size, span
from pipeline_ir.traversal import arguments_of, functions_by_name, returned_values, symbol_name, top_level_ops
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.bindings import BoundRange, bind, placements_of, updated_arguments
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.extents import box_of, flattened, reduced_extent
from pipeline_kernels._analysis.specializations import with_specializations
from pipeline_kernels._analysis.variants import Variant, rows_of, selectors_of, variants_of
from pipeline_kernels._codegen.lowering import serialize
from pipeline_kernels._lifetimes import Lifetimes
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._order import MergedLaunch, in_order
from pipeline_kernels._passes.common.calls import callee_name, callees, with_regions
from pipeline_kernels._program import (
    Pending,
    Port,
    Program,
    ProgramControl,
    ProgramFunction,
    ProgramStep,
    Region,
    Shader,
)
from pipeline_kernels._stored_problems import describe_problems

# In characters, for a description.
_LONGEST_FORMULA = 60


def read_program(module: ir.Module, options: KernelOptions) -> Program:
    with module.context, ir.Location.unknown(), remembering(), unchanging():
        return _Reader(module, options).program()


class _Reader:
    def __init__(self, module: ir.Module, options: KernelOptions) -> None:
        self.module, self.options, self.callee_of = module, options, callees(functions_by_name(module))
        self.allocations = ALLOCATIONS.of(module.operation)
        self.symbol_table = ir.SymbolTable(module.operation)
        self.data: dict[int, Array] = {}
        self.pending: dict[int, list[tuple[Placement, Array]]] = defaultdict(list)
        self.filled: set[Placement] = set()
        self.state: dict[str, Port] = {}
        self.shaders: dict[str, Shader] = {}
        self.first_steps: dict[Variant, ProgramStep] = {}

    def program(self) -> Program:
        functions = tuple(self._entry_point(*bodies) for bodies in with_specializations(self.module))
        state, problems = tuple(self.state.values()), describe_problems(self.module)
        data = {n: Pending(x, self.pending[n]) if n in self.pending else x for n, x in self.data.items()}
        return Program(self.allocations, data, tuple(self.shaders.values()), functions, state, problems)

    def _entry_point(self, entry: ir.Operation, *specializations: ir.Operation) -> ProgramFunction:
        """The steps of a specialization follow the entry point's own, and a call skips one or the other."""
        symbols, bodies = ranges.symbols_in(entry), (entry, *specializations)
        inputs = self._tensors(arguments_of(entry), signature.argument_attributes(entry), symbols)
        outputs = self._tensors(returned_values(entry), signature.result_attributes(entry), symbols)
        ops = [op for body in with_regions(bodies, self.callee_of) for op in top_level_ops(body)]
        for op in (op for op in ops if op.name == "arith.constant" and PLACEMENT.is_on(op)):
            self._fill(PLACEMENT.of(op.result), op.attributes["value"])
        values, steps, checks = (
            Lifetimes(ops, self.callee_of),
            list[ProgramStep](),
            list[tuple[Region, str]](),
        )
        controls, words = list[ProgramControl](), list[tuple[Region, Dim]]()
        for event in in_order(bodies, self.callee_of):
            if isinstance(event, ProgramControl):
                controls.append(event._replace(before=len(steps)))
                continue
            if isinstance(event, MergedLaunch):
                steps.append(self._merged(event, values, len(steps)))
                calls = event.contents.calls
                if progress := PROGRESS.get(event.contents.control.op):
                    words += zip(_words_at(progress), (event.steps, 0), strict=True)
            else:
                steps += self._variants(*event, values, len(steps))
                calls = [event[0]]
            for call in calls:
                function, place = self.callee_of(call), CHECKS.get(call)
                messages = (f"{message}, at {_source(function)}" for message in check_messages(function))
                checks += zip(_words_at(place), messages, strict=True) if place else []
        values.extend([x for body in bodies for x in arguments_of(body)], 0, len(steps) - 1)
        values.extend([x for body in bodies for x in returned_values(body)], len(steps) - 1)
        sizes = ranges.sizes_argument(entry)
        return ProgramFunction(
            symbol_name(entry),
            inputs,
            outputs,
            tuple(steps),
            tuple(checks),
            values.all(),
            None if sizes is None else Region.of(PLACEMENT.of(sizes)),
            tuple(ranges.conditions_of(entry)),
            symbols,
            tuple(controls),
            tuple(words),
        )

    def _variants(self, call: ir.Operation, own: Dim, values: Lifetimes, first: int) -> Iterator[ProgramStep]:
        function = self.callee_of(call)
        for at, (variant, selector) in enumerate(
            zip(variants_of(function), selectors_of(function), strict=True)
        ):
            step = self._dispatch(function, placements_of(call), variant, *values.touched(call, first + at))
            # In a call that another body takes, a formula may be past its limit.
            x, *others = step.live_grid
            others = [size * own if isinstance(size, Size) else size for size in others]
            yield replace(step, live_grid=(x * selector * own, *others))

    def _merged(self, launch: MergedLaunch, values: Lifetimes, position: int) -> ProgramStep:
        contents, op = launch.contents, launch.contents.control.op
        functions, steps = (
            list(map(self.callee_of, contents.calls)),
            minimum(launch.steps, MERGED.of(op).steps),
        )
        reads, writes = zip(*(values.touched(call, position) for call in contents.calls), strict=True)
        flops = sum(2 * math.prod(x.sizes) for function in functions for x in Contraction.all_in(function))
        moved = sum(most(_bytes_moved(self.callee_of(call), placements_of(call))) for call in contents.calls)
        kind = "loop" if contents.control.is_loop else "branch"
        return ProgramStep(
            name=callee_name(contents.control.calls[0]),
            shader=self._shader(SHADER.of(op)[0], kind),
            grid=(1, 1, 1),
            bindings=_bindings(contents.bindings()),
            description=f"up to {most(steps)} × " * contents.control.is_loop
            + ", ".join(map(KERNEL.of, functions)),
            source=_source(op),
            flops=flops * most(steps),
            bytes_moved=moved * most(steps),
            reads=tuple(dict.fromkeys(chain(*reads))),
            writes=tuple(dict.fromkeys(chain(*writes))),
            problem="",
            live_grid=(minimum(steps, 1), 1, 1),
            live_work=(flops * steps, moved * steps),
        )

    def _shader(self, name: str, kind: str) -> int:
        """Its position among the program's."""
        if name not in self.shaders:
            shader = self.symbol_table[name].operation
            self.shaders[name] = Shader(kind, serialize(shader), LAUNCH.of(shader))
        return list(self.shaders).index(name)

    def _tensors(
        self, values: list[ir.Value], attributes: list[dict[str, ir.Attribute]], symbols: Symbols
    ) -> tuple[Port, ...]:
        """The inputs or the results among these. The others are state, and the sizes."""
        tensors: list[Port] = []
        for value, port in zip(values, attributes, strict=True):
            if SIZES.is_on(port) or MEASURES.is_on(port):
                continue
            placement, state, name = PLACEMENT.of(value), STATE.get(port), NAME.get(port)
            tensor = Port(
                next(label for label in (state, name, f"arr_{len(tensors)}") if label is not None),
                ranges.valid_shape(value.type, port, symbols),
                DTYPE.get(port) or dtype_of(type_of(value)).name,
                Region.of(placement),
                CHANGES.get(port),
                CODES.get(port) if state is None else None,
            )
            if state is None:
                tensors.append(tensor)
                continue
            self.state.setdefault(state, tensor)
            if INITIAL.is_on(port):
                self._fill(placement, INITIAL.of(port))
        return tuple(tensors)

    def _fill(self, placement: Placement, value: ir.Attribute) -> None:
        if placement not in self.filled:
            self.filled.add(placement)
            if placement.buffer not in self.data:
                self.data[placement.buffer] = np.zeros(self.allocations[placement.buffer].size, np.uint8)
            if (borrowed := borrowed_array(value)) is not None:
                self.pending[placement.buffer].append((placement, borrowed))
            else:
                data = placement.layout.pack(read_attribute(value))
                self.data[placement.buffer][placement.offset :][: data.size] = data

    def _dispatch(
        self,
        function: ir.Operation,
        placements: Sequence[Placement],
        variant: Variant,
        reads: tuple[int, ...],
        writes: tuple[int, ...],
    ) -> ProgramStep:
        if variant not in self.first_steps:
            self.first_steps[variant] = self._unbound_step(function, placements, variant)
        windows, _ = bind(function, placements, self.options.target)
        return replace(
            self.first_steps[variant],
            name=symbol_name(function),
            bindings=_bindings(windows),
            source=_source(function),
            reads=reads,
            writes=writes,
        )

    def _unbound_step(
        self, function: ir.Operation, placements: Sequence[Placement], variant: Variant
    ) -> ProgramStep:
        """What all the dispatches of one shader have in common."""
        if not variant.shader:
            raise SHADER.refusal("is missing", function)
        shader, launch = (
            self._shader(variant.shader, KERNEL.of(function)),
            self.shaders[variant.shader].launch,
        )
        symbols, moved = ranges.symbols_in(function), _bytes_moved(function, placements)
        flops = sum(2 * math.prod(contraction.sizes) for contraction in Contraction.all_in(function))
        results = " ".join(
            f"{type_of(x)}[{', '.join(_brief(extent.valid) for extent in box_of(x))}]"
            for x in returned_values(function)
        )
        alike = Counter(_valid_sizes(contraction) for contraction in Contraction.all_in(function))
        products = [_describe(sizes, count) for sizes, count in alike.items()]
        products += [f"up to {variant.row_limit} rows"] if variant.row_limit else []
        return ProgramStep(
            name="",
            shader=shader,
            grid=launch.grid,
            bindings=(),
            description=f"{', '.join(products)} → {results}" if products else results,
            source="",
            flops=flops * variant.row_limit // most(rows_of(function)) if variant.row_limit else flops,
            bytes_moved=most(moved),
            reads=(),
            writes=(),
            problem=variant.problem,
            live_grid=tuple(parse_size(size, symbols) for size in launch.call_grid) or launch.grid,
            live_work=(sum(2 * count * math.prod(sizes) for sizes, count in alike.items()), moved),
        )


def _bindings(bounds: Sequence[BoundRange]) -> tuple[tuple[Region, bool], ...]:
    return tuple((Region(x.buffer, x.start, x.end - x.start), x.writes) for x in bounds)


def _words_at(place: Placement) -> list[Region]:
    return [Region(place.buffer, place.offset + 4 * n, 4) for n in range(place.layout.subaxes[0].size)]


def _valid_sizes(contraction: Contraction) -> tuple[Dim, ...]:
    steps = reduced_extent(contraction.op, math.prod(contraction.sizes[3:]))
    return tuple(extent.valid for extent in (*box_of(contraction.result), steps))


def _describe(sizes: tuple[Dim, ...], count: int) -> str:
    batch, rows, columns, depth = sizes
    product = f"M={_brief(rows)} K={depth} N={columns}"
    return f"{_brief(batch * count)} × {product}" if batch * count != 1 else product


def _brief(size: Dim) -> str:
    """A formula that is too long to read gives way to its range."""
    return str(size) if len(str(size)) <= _LONGEST_FORMULA else "{}..{}".format(*span(size))


def _source(function: ir.Operation) -> str:
    return without_folders(describe_location(function.location))


def _bytes_moved(function: ir.Operation, placements: Sequence[Placement]) -> Dim:
    """Each tensor once. A gather reads, and an update writes, no more than the other side holds."""
    values = [*arguments_of(function), *returned_values(function)]
    counts = [flattened(box_of(value)).valid for value in values]
    for result, argument in updated_arguments(function).items():
        place = len(arguments_of(function)) + result
        counts[argument], counts[place] = 0, flattened(box_of(values[place].owner.operands[0])).valid
    if KERNEL.get(function) == "gather":
        counts = [minimum(count, counts[-1]) for count in counts]
    return sum(
        count * placement.layout.bits // 8 for count, placement in zip(counts, placements, strict=False)
    )
