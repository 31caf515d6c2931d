"""Reads a `Program` off the IR of the `spirv` phase."""

from collections import Counter, defaultdict

import numpy as np
from torch_mlir import ir

from pipeline_ir import signature
from pipeline_ir.constants import borrowed_array, read_attribute
from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.locations import describe_location, without_folders
from pipeline_ir.traversal import arguments_of, functions_by_name, returned_values, top_level_ops
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis import records
from pipeline_kernels._analysis.bindings import bind, placements_of, updated_arguments
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.contraction import Contraction, Sizes
from pipeline_kernels._analysis.ops import outermost_concats
from pipeline_kernels._analysis.records import Allocation, Launch, Placement, Work, from_attribute, text
from pipeline_kernels._emit.lowering import serialize
from pipeline_kernels._options import Options
from pipeline_kernels._problems import describe_problems
from pipeline_kernels._program import Function, Lifetime, Pending, Port, Program, Region, Shader, Step


def read_program(module: ir.Module, options: Options) -> Program:
    with module.context, ir.Location.unknown():
        return _Reader(module, options).program()


class _Reader:
    def __init__(self, module: ir.Module, options: Options) -> None:
        self.module, self.options, self.functions = module, options, functions_by_name(module)
        self.allocations = from_attribute(
            tuple[Allocation, ...], module.operation.attributes[records.ALLOCATIONS]
        )
        self.data: dict[int, Array] = {}
        self.pending: dict[int, list[tuple[Placement, Array]]] = defaultdict(list)
        self.filled: set[Placement] = set()
        self.state: dict[str, Port] = {}
        self.kernels: dict[str, tuple[Launch, str]] = {}

    def program(self) -> Program:
        functions = tuple(self._entry_point(each) for each in signature.entry_points(self.module))
        symbols = {text(op.operation, "sym_name"): op.operation for op in self.module.body.operations}
        shaders = tuple(Shader(kind, serialize(symbols[x.shader]), x) for x, kind in self.kernels.values())
        state, problems = tuple(self.state.values()), describe_problems(self.module)
        data = {n: Pending(x, self.pending[n]) if n in self.pending else x for n, x in self.data.items()}
        return Program(self.allocations, data, shaders, functions, state, problems)

    def _entry_point(self, entry: ir.Operation) -> Function:
        arguments, results, ops = arguments_of(entry), returned_values(entry), top_level_ops(entry)
        inputs = self._tensors(arguments, signature.argument_attributes(entry))
        outputs = self._tensors(results, signature.result_attributes(entry))
        for op in (op for op in ops if records.PLACEMENT in op.attributes):
            self._fill(from_attribute(Placement, op.attributes[records.PLACEMENT]), op.attributes["value"])
        calls = [op for op in ops if op.name == "func.call"]
        values = _Lifetimes(self.allocations, ops)
        dispatches, checks = [], []
        for step, call in enumerate(calls):
            function = self.functions[text(call, "callee")]
            placements = placements_of(function)
            numbers = [
                values.touch(*each, step)
                for each in zip((*call.operands, *call.results), placements, strict=False)
            ]
            dispatches.append(
                self._dispatch(function, numbers[: len(call.operands)], numbers[len(call.operands) :])
            )
            for n, message in enumerate(check_messages(function)):
                region = Region(placements[-1].buffer, placements[-1].offset + 4 * n, 4)
                checks.append((region, f"{message}, at {_source(function)}"))
        values.extend(arguments, 0, len(calls) - 1)
        values.extend(results, len(calls) - 1)
        return Function(
            text(entry, "sym_name"), inputs, outputs, tuple(dispatches), tuple(checks), values.all()
        )

    def _tensors(self, values: list[ir.Value], attributes: list[dict[str, ir.Attribute]]) -> tuple[Port, ...]:
        """The inputs or the results among these. The others are state."""
        tensors: list[Port] = []
        for value, known in zip(values, attributes, strict=True):
            placement = from_attribute(Placement, known[records.PLACEMENT])
            label = known.get(signature.STATE, known.get(signature.NAME))
            dtype = (
                known[signature.DTYPE].value if signature.DTYPE in known else dtype_of(type_of(value)).name
            )
            tensor = Port(
                f"arr_{len(tensors)}" if label is None else label.value,
                shape_of(value),
                dtype,
                _region(placement),
            )
            if signature.STATE not in known:
                tensors.append(tensor)
            elif self.state.setdefault(tensor.name, tensor) and signature.INITIAL in known:
                self._fill(placement, known[signature.INITIAL])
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

    def _dispatch(self, function: ir.Operation, reads: list[int | None], writes: list[int | None]) -> Step:
        launch = from_attribute(Launch, function.attributes[records.LAUNCH])
        work = from_attribute(Work, function.attributes[records.WORK])
        self.kernels.setdefault(launch.shader, (launch, text(function, records.KERNEL)))
        windows, _ = bind(function, self.options.target.max_bindings)
        x, y, z = launch.grid
        results = " ".join(f"{type_of(each)}{list(shape_of(each))}" for each in returned_values(function))
        alike = Counter(each.sizes for each in Contraction.all_in(function))
        products = [_describe(sizes, sizes.batch * count) for sizes, count in alike.items()]
        return Step(
            name=text(function, "sym_name"),
            shader=list(self.kernels).index(launch.shader),
            grid=(x, y, z),
            bindings=tuple((Region(w.buffer, w.start, w.end - w.start), w.writes) for w in windows),
            description=f"{', '.join(products)} → {results}" if products else results,
            source=_source(function),
            flops=work.flops,
            bytes_moved=_bytes_moved(function),
            reads=tuple(n for n in reads if n is not None),
            writes=tuple(n for n in writes if n is not None),
            problem=work.problem,
        )


class _Lifetimes:
    """The tensors of an entry point other than its weights, and the steps that they live for."""

    def __init__(self, allocations: tuple[Allocation, ...], ops: list[ir.Operation]) -> None:
        self._allocations = allocations
        self._numbers: dict[ir.Value, int] = {}
        self._values: list[Lifetime] = []
        # A concat and its parts are one tensor.
        self._whole = outermost_concats(ops)

    def touch(self, value: ir.Value, placement: Placement, step: int) -> int | None:
        if self._allocations[placement.buffer].kind == "weights":
            return None
        value, region = self._whole.get(value, value), _region(placement)
        number = self._numbers.setdefault(value, len(self._values))
        if number == len(self._values):
            self._values.append(Lifetime(shape_of(value), dtype_of(type_of(value)).name, region, step, step))
        known = self._values[number]
        self._values[number] = known._replace(
            region=max(known.region, region, key=lambda each: each.size), last=step
        )
        return number

    def extend(self, values: list[ir.Value], *steps: int) -> None:
        for number in (self._numbers[value] for value in values if value in self._numbers):
            known = self._values[number]
            self._values[number] = known._replace(
                first=min(known.first, *steps), last=max(known.last, *steps)
            )

    def all(self) -> tuple[Lifetime, ...]:
        return tuple(self._values)


def _region(placement: Placement) -> Region:
    return Region(placement.buffer, placement.offset, placement.layout.nbytes)


def _describe(sizes: Sizes, count: int) -> str:
    product = f"M={sizes.rows} K={sizes.groups * sizes.depth} N={sizes.columns}"
    return f"{count} × {product}" if count > 1 else product


def _source(function: ir.Operation) -> str:
    return without_folders(describe_location(function.location))


def _bytes_moved(function: ir.Operation) -> int:
    """Each tensor once. A gather reads, and an update writes, no more than the other side holds."""
    values = [*arguments_of(function), *returned_values(function)]
    counts = [size_of(value) for value in values]
    for result, argument in updated_arguments(function).items():
        place = len(arguments_of(function)) + result
        counts[argument], counts[place] = 0, size_of(values[place].owner.operands[0])
    if text(function, records.KERNEL) == "gather":
        counts = [min(count, counts[-1]) for count in counts]
    return sum(
        count * each.layout.bits // 8 for count, each in zip(counts, placements_of(function), strict=False)
    )
