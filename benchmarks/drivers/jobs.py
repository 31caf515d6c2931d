"""One model, compiled for one target, through one chip's driver."""

import re
from dataclasses import dataclass
from pathlib import Path

import pipeline
from benchmarks.drivers.chips import Chip
from benchmarks.drivers.figures import figures
from benchmarks.drivers.goals import Outcome
from benchmarks.drivers.kernels import compile_steps, every_step
from benchmarks.drivers.models import artifact
from benchmarks.drivers.survey import faults, survey
from benchmarks.table import Table


@dataclass(frozen=True)
class Job:
    # The name of one of ours, or any artifact.
    model: str | Path
    chip: Chip
    target: str = "auto"
    kernels: re.Pattern[str] = re.compile("")
    with_survey: bool = False
    with_opcodes: bool = False

    def run(self) -> tuple[Outcome, Table | None]:
        name, chip, is_ours = str(self.model), self.chip, isinstance(self.model, str)
        try:
            compiled = artifact(name, chip, self.target) if is_ours else pipeline.Artifact.read(name)
        except pipeline.CompileError as error:
            return Outcome(name, chip.name, self.target, {}, 0, [f"it does not compile: {error}"]), None
        steps = [step for step in every_step(compiled) if self.kernels.search(step.problem)]
        kernels = compile_steps(chip, compiled, steps)
        counts = figures(name, chip, compiled) if is_ours else {}
        target = self.target if is_ours else compiled.manifest.target
        outcome = Outcome(name, chip.name, target, counts, len(kernels), faults(kernels))
        if not self.with_survey or not kernels:
            return outcome, None
        return outcome, survey(f"{name} on {outcome.place}", kernels, with_opcodes=self.with_opcodes)
