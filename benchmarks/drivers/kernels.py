"""An artifact's dispatches on one chip, with all that is known of each one's kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from benchmarks.drivers import listings
from benchmarks.drivers.chips import Chip
from benchmarks.drivers.counts import Count, count
from benchmarks.drivers.execution import DataDependentLoop, Launch, execute
from benchmarks.drivers.reports import Report, reports
from benchmarks.drivers.spirv import Shader
from pipeline._artifact import Artifact
from pipeline._artifact.formulas import at_sizes, shapes_toward
from pipeline._artifact.manifest import Dispatch, EntryPoint


@dataclass(frozen=True)
class Step:
    """A dispatch with the grid and the work that it has in one call."""

    artifact: Artifact
    dispatch: Dispatch
    # The words that hold the call's sizes, by binding and byte offset.
    sizes: dict[tuple[int, int], int]

    @property
    def kind(self) -> str:
        return self.artifact.manifest.kernels[self.dispatch.kernel].kind

    @property
    def problem(self) -> str:
        """Such as `linear_w4 M=1 K=8192 N=2048`. Where there are no products, the results say most."""
        return f"{self.kind} {self.dispatch.description.partition(' → ')[0]}"

    @cached_property
    def shader(self) -> Shader:
        return Shader(self.artifact.shaders[self.dispatch.kernel])


@dataclass(frozen=True)
class Kernel:
    chip: Chip
    step: Step
    report: Report

    @property
    def fault(self) -> str:
        spills = self.report.spills
        return self.report.rejection or (f"{spills} spills and fills" if spills else "")

    @cached_property
    def assembly(self) -> listings.Loop:
        return listings.parse(self.chip.driver, self.report.assembly, self.report.subgroup)

    @cached_property
    def count(self) -> Count | None:
        """None where one workgroup does not speak for all, or the data decide how long it runs."""
        step, dispatch = self.step, self.step.dispatch
        if self.report.rejection or dispatch.description.count("K=") > 1:
            return None
        workgroup = step.artifact.manifest.kernels[dispatch.kernel].workgroup
        launch = Launch(dispatch.grid, workgroup, self.report.subgroup, step.sizes)
        try:
            return count(self.assembly, execute(step.shader, launch), launch)
        except DataDependentLoop:
            return None

    @property
    def hot(self) -> tuple[listings.Instruction, ...]:
        """Without a count, the loop with the most products, unless most of them lie outside it."""
        if self.step.dispatch.flops and self.count:
            return self.count.hot
        whole = self.assembly
        loop = max(whole.inner, key=lambda loop: loop.products, default=whole)
        return (loop if loop.products > whole.own_products else whole).instructions

    @property
    def per_product(self) -> float | None:
        """The hot loop's instructions, for the products that the dispatch claims."""
        products = self.step.dispatch.flops / 2
        return self.count.in_hot / (self.count.share * products) if products and self.count else None


def compile_steps(chip: Chip, artifact: Artifact, steps: Iterable[Step]) -> list[Kernel]:
    steps = list(steps)
    compiled = reports(chip, artifact, {step.dispatch.kernel for step in steps})
    return [Kernel(chip, step, compiled[step.dispatch.kernel]) for step in steps]


def steps_at(artifact: Artifact, entry: EntryPoint, size: int) -> Iterator[Step]:
    """Those of the call whose longest range has this size, or as near as it may."""
    least, most = _longest_range(entry)
    fraction = min(1, max(0, size - least) / max(1, most - least))
    sized = at_sizes(entry, shapes_toward(entry, fraction) if entry.formulas else [])
    for dispatch in sized.entry.dispatches:
        sizes = {
            (number, word.span.offset - binding.span.offset): value
            for number, binding in enumerate(dispatch.bindings)
            for word, value in zip(entry.sizes, sized.words, strict=True)
            if word.span.buffer == binding.span.buffer
        }
        yield Step(artifact, dispatch, sizes)


def every_step(artifact: Artifact) -> list[Step]:
    """One for each kernel, from the largest call that runs it."""
    steps: dict[int, Step] = {}
    for entry in artifact.manifest.entry_points:
        for size in _halvings(_longest_range(entry)[1]):
            for step in steps_at(artifact, entry, size):
                steps.setdefault(step.dispatch.kernel, step)
        for dispatch in entry.dispatches:
            steps.setdefault(dispatch.kernel, Step(artifact, dispatch, {}))
    return [steps[kernel] for kernel in sorted(steps)]


def _longest_range(entry: EntryPoint) -> tuple[int, int]:
    ranges = (
        (range_.least, tensor.shape[range_.axis]) for tensor in entry.inputs for range_ in tensor.ranges
    )
    return max(ranges, key=lambda bounds: bounds[1], default=(1, 1))


def _halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(size.bit_length())]
