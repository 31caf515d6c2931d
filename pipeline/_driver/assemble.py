"""The back end's `Program` as an artifact."""

from dataclasses import replace

from torch_mlir import ir

import pipeline_kernels
from pipeline._artifact import Artifact, manifest
from pipeline._artifact.hazards import with_barriers
from pipeline._artifact.manifest import Span
from pipeline._sizing import Formulas
from pipeline_ir.sizes import evaluate
from pipeline_kernels import KernelOptions, Port, Program, ProgramControl, ProgramFunction, ProgramStep


def assemble(module: ir.Module, options: KernelOptions) -> Artifact:
    """For a module in the `spirv` phase."""
    return _artifact(pipeline_kernels.read_program(module, options), options)


def isolate_dispatch(
    module: ir.Module,
    name: str,
    options: KernelOptions,
    sizes: tuple[int, ...] = (),
    *,
    with_weights: bool = True,
) -> Artifact:
    """One dispatch of a module in the `dispatches` phase.

    Without its weights, they are inputs like the rest. One with ranges runs at `sizes`.
    """
    alone = pipeline_kernels.isolate(module, name, options, sizes, with_weights=with_weights)
    program = pipeline_kernels.read_program(alone, options)
    (function,) = program.functions
    steps = tuple(_at_sizes(step, sizes) for step in function.steps)
    return _artifact(replace(program, functions=(replace(function, steps=steps),)), options)


def _at_sizes(step: ProgramStep, sizes: tuple[int, ...]) -> ProgramStep:
    x, y, z, flops, moved = (evaluate(size, sizes) for size in (*step.live_grid, *step.live_work))
    return replace(
        step, grid=(x, y, z), live_grid=(), flops=flops, bytes_moved=moved, live_work=(flops, moved)
    )


def ceiling_artifact(options: KernelOptions) -> Artifact:
    """Entry points `fma` and `bandwidth`, to time for the device's best rate of each."""
    return _artifact(pipeline_kernels.ceiling_program(options), options)


def _artifact(program: Program, options: KernelOptions) -> Artifact:
    launches = [shader.launch for shader in program.shaders]
    described = manifest.Manifest(
        target=options.target.name,
        features=tuple(sorted({feature for launch in launches for feature in launch.features})),
        shared_memory=max((launch.shared_memory for launch in launches), default=0),
        buffers=tuple(
            manifest.Buffer(allocation.kind, allocation.size) for allocation in program.allocations
        ),
        kernels=tuple(
            manifest.KernelInfo(x.kind, x.launch.workgroup, x.launch.subgroup) for x in program.shaders
        ),
        entry_points=tuple(map(_entry_point, program.functions)),
        state=tuple(_tensor(port, Formulas([])) for port in program.state),
        min_subgroup=max((launch.min_subgroup for launch in launches), default=1),
        precision=options.precision,
        problems=program.problems,
    )
    return Artifact(with_barriers(described), [shader.code for shader in program.shaders], program.data)


def _entry_point(function: ProgramFunction) -> manifest.EntryPoint:
    formulas = Formulas([port.shape for port in function.inputs], function.symbols)
    changed = sorted((port.changes, port.region) for port in function.outputs if port.changes is not None)
    return manifest.EntryPoint(
        function.name,
        tuple(_tensor(port, formulas) for port in function.inputs),
        tuple(_tensor(port, formulas) for port in function.outputs if port.changes is None),
        tuple(_dispatch(step, formulas) for step in function.steps),
        tuple(manifest.Check(Span(*region), message) for region, message in function.checks),
        tuple(manifest.Value(x.shape, x.dtype, Span(*x.region), x.first, x.last) for x in function.lifetimes),
        sizes=(
            *(formulas.words(Span(*function.sizes)) if function.sizes else ()),
            *(manifest.SizeWord(Span(*word), formulas.position(size)) for word, size in function.words),
        ),
        conditions=formulas.conditions(function.conditions),
        controls=tuple(_control(control, formulas) for control in function.controls),
        formulas=formulas.all(),
        changes=tuple(manifest.Change(position, Span(*region)) for position, region in changed),
    )


def _tensor(port: Port, formulas: Formulas) -> manifest.TensorInfo:
    scale, zero_point = port.codes or (0.0, 0)
    tensor = formulas.tensor(port.name, port.shape, port.dtype, Span(*port.region))
    return replace(tensor, scale=scale, zero_point=zero_point)


def _control(control: ProgramControl, formulas: Formulas) -> manifest.Control:
    kind, before, size, word, error = control
    formula = 0 if kind == "end" else formulas.position(size)
    return manifest.Control(kind, before, formula, Span(*word), str(size) if kind == "measure" else error)


def _dispatch(step: ProgramStep, formulas: Formulas) -> manifest.Dispatch:
    return manifest.Dispatch(
        name=step.name,
        kernel=step.shader,
        grid=step.grid,
        bindings=tuple(manifest.Binding(Span(*region), writes) for region, writes in step.bindings),
        live_grid=formulas.where_ranged(step.live_grid),
        description=step.description,
        source=step.source,
        flops=step.flops,
        bytes_moved=step.bytes_moved,
        live_work=formulas.where_ranged(step.live_work),
        reads=step.reads,
        writes=step.writes,
        problem=step.problem,
    )
