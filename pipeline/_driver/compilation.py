"""One model on its way through the passes."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from torch_mlir import ir

from dialect_passes import QuantizeModel, forget_calibration, state_names
from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Rewrite
from pipeline._driver.collector import collecting_rarely
from pipeline._driver.export import for_other_toolchains
from pipeline._driver.options import Options
from pipeline._driver.phases import PHASES, Stage, stages_through
from pipeline._driver.unit import Unit
from pipeline.runtime import DeviceInfo
from pipeline_errors import CompileError, UsageError
from pipeline_ir.attachments import read_attachments
from pipeline_ir.attributes import TARGET
from pipeline_ir.context import describe_error
from pipeline_ir.editing import clone_module
from pipeline_ir.locations import without_folders
from pipeline_ir.progress import reporting_to
from pipeline_ir.remembering import keeping_bodies, remembering
from pipeline_ir.verifier import verify_attributes


class Compilation(Unit):
    """Holds all the state of a compilation, so that several can run at once."""

    def __init__(self, source: Any, options: Options) -> None:
        super().__init__(source, options)
        for name in options.hooks:
            stages_through(name)
        # The passes that have run, each with its time.
        self.timings: list[tuple[Stage, float]] = []
        # How many passes the module is past. One that the back end printed is past some that never ran here.
        self._done = 0
        self._caches: dict[Any, Any] = {}
        self._known_of_bodies: dict[Any, Any] = {}
        self._verified_attributes: set[int] = set()

    @property
    def seconds(self) -> dict[str, float]:
        """The time of each phase that has run."""
        totals: dict[str, float] = {}
        for stage, seconds in self.timings:
            totals[stage.phase.name] = totals.get(stage.phase.name, 0) + seconds
        return totals

    def stop_at(self, last: str) -> None:
        """Says, before any pass runs, that the IR after this pass or phase is all that is wanted."""
        self.may_stay_dynamic = not stages_through(last)[-1].phase.needs_target

    def run_through(self, last: str, *, verify_each: bool = False) -> Iterator[Stage]:
        """Runs the passes up to `last` that the module is not past, and yields each once it has run.

        MLIR verifies the module after each phase, before a hook, after `last`, and with `verify_each` always.
        """
        stages = stages_through(last)
        if stages[-1].phase.needs_target:
            # A wrong target should wait for no long import.
            _ = self.kernel_options
        for stage in stages:
            if stage.number > self._done:
                is_watched = verify_each or stage == stages[-1] or stage.name in self.options.hooks
                self._run(stage, is_watched=is_watched)
                yield stage

    def advance(self, last: str) -> ir.Module:
        for _ in self.run_through(last):
            pass
        return self.module

    def imported_for_reference(self) -> ir.Module:
        self.advance("imported")
        return self.for_reference()

    def emit(self, last: str) -> ir.Module:
        """The IR after a pass or a phase, for use outside this compilation."""
        self.stop_at(last)
        module = self.advance(last)
        if stages_through(last)[-1].number < self._done:
            raise UsageError(f"this IR is already past {last}: it was printed after {self.last_pass}")
        if not self.last_pass:
            state_names(module)
        return for_other_toolchains(module) if last == "linalg" else module

    def artifact(self) -> Artifact:
        from pipeline._driver.assemble import assemble

        module = self.advance(PHASES[-1].name)
        self.options.progress("Packing the weights", 0, 0)
        with collecting_rarely(), keeping_bodies(self._known_of_bodies):
            artifact = assemble(module, self.kernel_options)
        # The quantizer's choices are in its recipe, which must give the same bytes whatever their reasons.
        rewrites = [
            dataclasses.replace(rewrite, source=without_folders(rewrite.source))
            for rewrite in self.rewrites()
            if rewrite.pass_name != QuantizeModel.name
        ]
        manifest = dataclasses.replace(artifact.manifest, rewrites=tuple(rewrites))
        return Artifact(manifest, artifact.shaders, artifact.data, read_attachments(module))

    def variant(self, module: ir.Module, device: DeviceInfo, is_exact: bool = False) -> "Compilation":
        options = dataclasses.replace(
            self.options,
            target=device,
            precision="f32" if is_exact else self.precision,
            hooks={},
            after_pass=None,
            progress=Options.progress,
        )
        copy = Compilation(module, options)
        copy.module, copy.had_opaque_ops = clone_module(module), self.had_opaque_ops
        TARGET.remove(copy.module.operation)
        forget_calibration(copy.module)
        copy._done = len(stages_through("imported"))
        return copy

    def rewrites(self) -> tuple[Rewrite, ...]:
        return tuple(
            Rewrite(remark.pass_name, remark.pattern, remark.fired, remark.message, remark.location)
            for remark in self.remarks
        )

    def _run(self, stage: Stage, *, is_watched: bool) -> None:
        def report(step: str, done: int, total: int) -> None:
            detail = step or (stage.name if stage.is_shown else "")
            self.options.progress(stage.phase.activity + (f" ({detail})" if detail else ""), done, total)

        report("", 0, 0)
        start = time.perf_counter()
        run, keeps_bodies = stage.action
        if not keeps_bodies:
            self._known_of_bodies.clear()
        with collecting_rarely(), remembering(self._caches), reporting_to(report):
            with keeping_bodies(self._known_of_bodies if keeps_bodies else None):
                run(self)
            # MLIR's verifier after every pass would add 5% to a compilation.
            if stage.ends_phase or is_watched:
                self._verify_ops(f"the pass {stage.name}, or one since the IR was last verified,")
            verified = None if stage.number == 1 else self._verified_attributes
            verify_attributes(self.module, verified, in_dispatches=not keeps_bodies)
        self.timings.append((stage, time.perf_counter() - start))
        if stage.number == 1 and self.last_pass:
            *skipped, stage = stages_through(self.last_pass)
            self.resume([name for earlier in skipped for name in earlier.names])
        self._done = stage.number
        for name in stage.names:
            if hook := self.options.hooks.get(name):
                with self.module.context, ir.Location.unknown():
                    hook(self.module)
                self._known_of_bodies.clear()
                self._verify_ops(f"the hook on {name}")
                verify_attributes(self.module)
                self.accept_edits()

    def _verify_ops(self, culprit: str) -> None:
        try:
            self.module.operation.verify()
        except ir.MLIRError as error:
            raise CompileError(f"{culprit} left invalid IR: {describe_error(error)}") from None
