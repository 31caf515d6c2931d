"""One model on its way through the phases."""

import dataclasses
import time
from typing import Any

from torch_mlir import ir

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Rewrite
from pipeline._driver.collector import collecting_rarely
from pipeline._driver.export import for_other_toolchains
from pipeline._driver.options import Options
from pipeline._driver.phases import PHASES, Phase, Unit, phases_through
from pipeline_errors import CompileError
from pipeline_ir.context import describe_error
from pipeline_ir.locations import without_folders
from pipeline_ir.progress import reporting_to
from pipeline_ir.remembering import remembering


class Compilation(Unit):
    """Holds all the state of a compilation, so that several can run at once."""

    def __init__(self, source: Any, options: Options) -> None:
        super().__init__(source, options)
        for phase in options.hooks:
            phases_through(phase)
        # The time of each phase that has run.
        self.seconds: dict[str, float] = {}

    def prepare(self, last: str) -> None:
        """Checks what the phases up to `last` will need, so that a wrong target waits for no long import."""
        if phases_through(last)[-1].needs_target:
            _ = self.kernel_options

    def stop_at(self, last: str) -> None:
        """Says, before any phase runs, that the IR after this one is all that is wanted."""
        self.may_stay_dynamic = not phases_through(last)[-1].needs_target
        self.prepare(last)

    def advance(self, last: str) -> ir.Module:
        """Runs the phases up to `last` that have not run yet."""
        self.prepare(last)
        for phase in phases_through(last)[len(self.seconds) :]:
            self._run(phase)
        return self.module

    def emit(self, last: str) -> ir.Module:
        """The IR after a phase, for use outside this compilation."""
        self.stop_at(last)
        module = self.advance(last)
        return for_other_toolchains(module) if last == "linalg" else module

    def artifact(self) -> Artifact:
        from pipeline._driver.assemble import assemble

        module = self.advance(PHASES[-1].name)
        self.options.progress("Packing the weights", 0, 0)
        with collecting_rarely():
            artifact = assemble(module, self.kernel_options)
        rewrites = [
            dataclasses.replace(each, source=without_folders(each.source)) for each in self.rewrites()
        ]
        manifest = dataclasses.replace(artifact.manifest, rewrites=tuple(rewrites))
        return Artifact(manifest, artifact.shaders, artifact.data, self.attachments)

    def rewrites(self) -> tuple[Rewrite, ...]:
        return tuple(
            Rewrite(remark.pass_name, remark.pattern, remark.fired, remark.message, remark.location)
            for remark in self.remarks
        )

    def _run(self, phase: Phase) -> None:
        self.options.progress(phase.activity, 0, 0)
        start = time.perf_counter()
        with (
            collecting_rarely(),
            remembering(),
            reporting_to(lambda step, *count: self.options.progress(f"{phase.activity} ({step})", *count)),
        ):
            phase.run(self)
        self._verify(f"the phase {phase.name}")
        self.seconds[phase.name] = time.perf_counter() - start
        if hook := self.options.hooks.get(phase.name):
            with self.module.context, ir.Location.unknown():
                hook(self.module)
            self._verify(f"the hook on {phase.name}")

    def _verify(self, culprit: str) -> None:
        try:
            self.module.operation.verify()
        except ir.MLIRError as error:
            raise CompileError(f"{culprit} left invalid IR: {describe_error(error)}") from None
