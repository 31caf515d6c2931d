"""Reads an artifact off the IR of the `spirv` phase."""

from dataclasses import replace

import numpy as np
from torch_mlir import ir

from dialect_passes._ir import signature
from dialect_passes._ir.constants import read_attribute
from dialect_passes._ir.dtypes import Array, dtype_of
from dialect_passes._ir.locations import describe_location, without_folders
from pipeline._artifact import Artifact, manifest
from pipeline_kernels import Options, form_dispatches, generate_kernels
from pipeline_kernels._analysis import records
from pipeline_kernels._analysis.bindings import bind, placements_of, updated_argument
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.ops import (
    arguments_of,
    functions_by_name,
    outermost_concats,
    returned_values,
    shape_of,
    size_of,
    top_level_ops,
    type_of,
)
from pipeline_kernels._analysis.records import Allocation, Launch, Placement, from_attribute, text
from pipeline_kernels._ceilings import build_ceilings
from pipeline_kernels._dispatch.isolate import isolate
from pipeline_kernels._emit.lowering import serialize
from pipeline_kernels._kernels.selection import choose


def assemble(module: ir.Module, options: Options) -> Artifact:
    with module.context, ir.Location.unknown():
        return _Assembler(module, options).artifact()


def isolate_dispatch(
    module: ir.Module, name: str, options: Options, *, with_weights: bool = True
) -> Artifact:
    """One dispatch of a module in the `dispatches` phase.

    Without its weights, they are inputs like the rest.
    """
    alone = isolate(module, name, options, with_weights=with_weights)
    generate_kernels(alone, options)
    return assemble(alone, options)


def ceiling_artifact(options: Options) -> Artifact:
    """Entry points `fma` and `bandwidth`, to time for the device's best rate of each."""
    ceilings = build_ceilings(options.target)
    form_dispatches(ceilings.module, options)
    generate_kernels(ceilings.module, options)
    artifact = assemble(ceilings.module, options)
    fma, bandwidth = artifact.manifest.entry_points
    fma = replace(fma, dispatches=(replace(fma.dispatches[0], flops=ceilings.flops),))
    return Artifact(
        replace(artifact.manifest, entry_points=(fma, bandwidth)), artifact.shaders, artifact.data
    )


class _Assembler:
    def __init__(self, module: ir.Module, options: Options) -> None:
        self.module, self.options, self.functions = module, options, functions_by_name(module)
        self.allocations = from_attribute(
            tuple[Allocation, ...], module.operation.attributes[records.ALLOCATIONS]
        )
        self.data: dict[int, Array] = {}
        self.filled: set[Placement] = set()
        self.state: dict[str, manifest.Tensor] = {}
        self.kernels: dict[str, tuple[Launch, str]] = {}

    def artifact(self) -> Artifact:
        entries = tuple(self._entry_point(each) for each in signature.entry_points(self.module))
        launches = [launch for launch, _ in self.kernels.values()]
        program = manifest.Manifest(
            target=self.options.target.name,
            features=tuple(sorted({feature for each in launches for feature in each.features})),
            shared_memory=max((each.shared_memory for each in launches), default=0),
            buffers=tuple(manifest.Buffer(each.kind, each.size) for each in self.allocations),
            kernels=tuple(
                manifest.Kernel(kind, x.workgroup, x.subgroup) for x, kind in self.kernels.values()
            ),
            entry_points=entries,
            state=tuple(self.state.values()),
            min_subgroup=max((each.min_subgroup for each in launches), default=1),
        )
        symbols = {text(op.operation, "sym_name"): op.operation for op in self.module.body.operations}
        return Artifact(program, [serialize(symbols[name]) for name in self.kernels], self.data)

    def _entry_point(self, entry: ir.Operation) -> manifest.EntryPoint:
        arguments, results, ops = arguments_of(entry), returned_values(entry), top_level_ops(entry)
        inputs = self._tensors(arguments, signature.argument_attributes(entry))
        outputs = self._tensors(results, signature.result_attributes(entry))
        for op in (op for op in ops if records.PLACEMENT in op.attributes):
            self._fill(from_attribute(Placement, op.attributes[records.PLACEMENT]), op.attributes["value"])
        calls = [op for op in ops if op.name == "func.call"]
        values = _Values(self.allocations, ops)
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
                span = manifest.Span(placements[-1].buffer, placements[-1].offset + 4 * n, 4)
                checks.append(manifest.Check(span, f"{message}, at {_source(function)}"))
        values.extend(arguments, 0, len(calls) - 1)
        values.extend(results, len(calls) - 1)
        return manifest.EntryPoint(
            text(entry, "sym_name"), inputs, outputs, tuple(dispatches), tuple(checks), values.all()
        )

    def _tensors(
        self, values: list[ir.Value], attributes: list[dict[str, ir.Attribute]]
    ) -> tuple[manifest.Tensor, ...]:
        """The inputs or the results among these. The others are state."""
        tensors: list[manifest.Tensor] = []
        for value, known in zip(values, attributes, strict=True):
            placement = from_attribute(Placement, known[records.PLACEMENT])
            label = known.get(signature.STATE, known.get(signature.NAME))
            dtype = (
                known[signature.DTYPE].value if signature.DTYPE in known else dtype_of(type_of(value)).name
            )
            tensor = manifest.Tensor(
                f"arr_{len(tensors)}" if label is None else label.value,
                shape_of(value),
                dtype,
                _span(placement),
            )
            if signature.STATE not in known:
                tensors.append(tensor)
            elif self.state.setdefault(tensor.name, tensor) and signature.INITIAL in known:
                self._fill(placement, known[signature.INITIAL])
        return tuple(tensors)

    def _fill(self, placement: Placement, value: ir.Attribute) -> None:
        if placement not in self.filled:
            self.filled.add(placement)
            data = placement.layout.pack(read_attribute(value))
            if placement.buffer not in self.data:
                self.data[placement.buffer] = np.zeros(self.allocations[placement.buffer].size, np.uint8)
            self.data[placement.buffer][placement.offset :][: data.size] = data

    def _dispatch(
        self, function: ir.Operation, reads: list[int | None], writes: list[int | None]
    ) -> manifest.Dispatch:
        launch, choice = (
            from_attribute(Launch, function.attributes[records.LAUNCH]),
            choose(function, self.options),
        )
        self.kernels.setdefault(launch.shader, (launch, text(function, records.KERNEL)))
        windows, _ = bind(function, self.options.target.max_bindings)
        x, y, z = launch.grid
        results = " ".join(f"{type_of(each)}{list(shape_of(each))}" for each in returned_values(function))
        sizes = (each.sizes for each in Contraction.all_in(function))
        products = dict.fromkeys(
            f"{f'{s.batch} × ' * (s.batch > 1)}M={s.rows} K={s.groups * s.depth} N={s.columns}" for s in sizes
        )
        return manifest.Dispatch(
            name=text(function, "sym_name"),
            kernel=list(self.kernels).index(launch.shader),
            grid=(x, y, z),
            bindings=tuple(
                manifest.Binding(manifest.Span(w.buffer, w.start, w.end - w.start), w.writes) for w in windows
            ),
            description=f"{', '.join(products)} → {results}" if products else results,
            source=_source(function),
            flops=choice.flops,
            bytes_moved=_bytes_moved(function),
            reads=tuple(n for n in reads if n is not None),
            writes=tuple(n for n in writes if n is not None),
            problem=choice.problem,
        )


class _Values:
    """The tensors of an entry point other than its weights, and the steps that they live for."""

    def __init__(self, allocations: tuple[Allocation, ...], ops: list[ir.Operation]) -> None:
        self._allocations = allocations
        self._numbers: dict[ir.Value, int] = {}
        self._values: list[manifest.Value] = []
        # A concat and its parts are one tensor.
        self._whole = outermost_concats(ops)

    def touch(self, value: ir.Value, placement: Placement, step: int) -> int | None:
        if self._allocations[placement.buffer].kind == "weights":
            return None
        value, span = self._whole.get(value, value), _span(placement)
        number = self._numbers.setdefault(value, len(self._values))
        if number == len(self._values):
            self._values.append(
                manifest.Value(shape_of(value), dtype_of(type_of(value)).name, span, step, step)
            )
        known = self._values[number]
        self._values[number] = replace(
            known, span=max(known.span, span, key=lambda each: each.size), last=step
        )
        return number

    def extend(self, values: list[ir.Value], *steps: int) -> None:
        for number in (self._numbers[value] for value in values if value in self._numbers):
            known = self._values[number]
            self._values[number] = replace(
                known, first=min(known.first, *steps), last=max(known.last, *steps)
            )

    def all(self) -> tuple[manifest.Value, ...]:
        return tuple(self._values)


def _span(placement: Placement) -> manifest.Span:
    return manifest.Span(placement.buffer, placement.offset, placement.layout.nbytes)


def _source(function: ir.Operation) -> str:
    return without_folders(describe_location(function.location))


def _bytes_moved(function: ir.Operation) -> int:
    """Each tensor once. A gather reads, and an update writes, no more than the other side holds."""
    values = [*arguments_of(function), *returned_values(function)]
    counts = [size_of(value) for value in values]
    if (updated := updated_argument(function)) is not None:
        counts[updated], counts[-1] = 0, size_of(values[-1].owner.operands[0])
    elif text(function, records.KERNEL) == "gather":
        counts = [min(count, counts[-1]) for count in counts]
    return sum(
        count * each.layout.bits // 8 for count, each in zip(counts, placements_of(function), strict=False)
    )
