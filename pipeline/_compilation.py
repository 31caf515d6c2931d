"""One model on its way through the phases."""

import dataclasses
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from dialect_passes import Explanation
from dialect_passes._ir.locations import without_folders
from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Rewrite
from pipeline._context import describe_error
from pipeline._export import for_other_toolchains
from pipeline._options import Options
from pipeline._phases import PHASES, Phase, phases_through
from pipeline_errors import CompileError

if TYPE_CHECKING:
    import pipeline_kernels


class Compilation:
    """Holds all the state of a compilation, so that several can run at once."""

    # From the `imported` phase on. Later phases change it in place.
    module: ir.Module
    # From the `optimized` phase on.
    explanation: Explanation

    def __init__(self, source: Any, options: Options) -> None:
        self.source = source
        self.options = options
        # The time of each phase that has run.
        self.seconds: dict[str, float] = {}

    @cached_property
    def kernel_options(self) -> "pipeline_kernels.Options":
        from pipeline._targets import kernel_options

        return kernel_options(self.options)

    def prepare(self, last: str) -> None:
        """Checks what the phases up to `last` will need, so that a wrong target waits for no long import."""
        if phases_through(last)[-1].needs_target:
            _ = self.kernel_options

    def advance(self, last: str) -> ir.Module:
        """Runs the phases up to `last` that have not run yet."""
        self.prepare(last)
        for phase in phases_through(last)[len(self.seconds) :]:
            self._run(phase)
        return self.module

    def emit(self, last: str) -> ir.Module:
        """The IR after a phase, for use outside this compilation."""
        module = self.advance(last)
        return for_other_toolchains(module) if last == "linalg" else module

    def artifact(self) -> Artifact:
        from pipeline._assemble import assemble
        from pipeline._tuning.problems import describe_problems

        artifact = assemble(self.advance(PHASES[-1].name), self.kernel_options)
        rewrites = [
            dataclasses.replace(each, source=without_folders(each.source)) for each in self.rewrites()
        ]
        manifest = dataclasses.replace(
            artifact.manifest,
            rewrites=tuple(rewrites),
            precision=self.kernel_options.precision,
            problems=describe_problems(self.module, artifact.manifest),
        )
        return Artifact(manifest, artifact.shaders, artifact.data)

    def rewrites(self) -> tuple[Rewrite, ...]:
        return tuple(
            Rewrite(remark.pass_name, remark.pattern, remark.fired, remark.message, remark.location)
            for remark in self.explanation.remarks
        )

    def _run(self, phase: Phase) -> None:
        self.options.progress(phase.activity, 0, 0)
        start = time.perf_counter()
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
