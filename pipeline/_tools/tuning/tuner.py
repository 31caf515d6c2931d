"""Searching candidates within a time budget, and recording each step so that the search can resume."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline._runtime.needs import check_needs
from pipeline._runtime.tuning_file import Measurement, TuningResult, record, results_so_far
from pipeline._tools.tuning.agreement import disagreement
from pipeline._tools.tuning.case import Candidate, Case, fill
from pipeline._tools.tuning.contest import contestant, speedup
from pipeline.runtime import Device
from pipeline_errors import CompileError, DeviceError

# A smaller gain may be noise, or may not survive inside the model.
LEAST_SPEEDUP = 1.05

_UNFINISHED = "the tuner crashed, was killed or lost the device while timing it"
_FINALISTS = 2
# The seconds and the least number of runs of each round.
_HEAT = (0.1, 4)
_FINAL = (0.5, 20)


class Tuner:
    """Tunes cases on one device, and keeps the results in the tuning file at `path`."""

    def __init__(
        self, cases: Sequence[Case], device: Device, path: Path, progress: Callable[[int, int], None]
    ) -> None:
        self._cases, self._device, self._path, self._progress = cases, device, path, progress
        known = results_so_far(path)
        blanks = (
            TuningResult(case.name, device.info.name, device.info.driver, (), {}, 1.0, True) for case in cases
        )
        self.results = {blank.problem: known.get(blank.key, blank) for blank in blanks}
        self.total = sum(len(case.variants) - 1 for case in cases)

    @property
    def untried(self) -> int:
        return sum(len(self._untried(case)) for case in self._cases)

    def run(self, budget: float = math.inf) -> None:
        """Gives each case time in proportion to its weight, heaviest first. What one leaves, others get."""
        deadline = time.monotonic() + budget
        self._progress(self.total - self.untried, self.total)
        while pending := self._pending():
            weights = [max(1, case.weight) for case in pending]
            for position, case in enumerate(pending):
                now = time.monotonic()
                if now >= deadline:
                    return
                self._tune(case, now + (deadline - now) * weights[position] / sum(weights[position:]))

    def _pending(self) -> list[Case]:
        pending = (
            case for case in self._cases if self._untried(case) or not self.results[case.name].confirmed
        )
        return sorted(pending, key=lambda case: -case.weight)

    def _untried(self, case: Case) -> list[Candidate]:
        trials = self.results[case.name].trials
        return [each for each in case.variants[1:] if not any(trial.is_of(each.config) for trial in trials)]

    def _tune(self, case: Case, deadline: float) -> None:
        baseline = case.variants[0].build()
        inputs = fill(case.inputs, baseline.manifest.entry_points[0].inputs)
        with contestant(baseline, inputs, self._device) as (expected, default):

            def challenge(variant: Candidate, seconds: float, at_least: int) -> Measurement:
                try:
                    artifact = variant.build()
                    check_needs(artifact, self._device._gpu.adapter)
                except (CompileError, DeviceError) as error:
                    return Measurement(variant.config, failure=str(error))
                with contestant(artifact, inputs, self._device) as (results, candidate):
                    if failure := disagreement(results, expected, case.tolerance):
                        return Measurement(variant.config, failure=failure)
                    return Measurement(variant.config, speedup(default, candidate, seconds, at_least))

            for variant in self._untried(case):
                result = self.results[case.name]
                # Should this candidate take the driver down, the next run goes on after it.
                self._add_trial(result, Measurement(variant.config, failure=_UNFINISHED))
                try:
                    trial = challenge(variant, *_HEAT)
                except KeyboardInterrupt:
                    self._record(result)
                    raise
                self._add_trial(result, trial)
                self._progress(self.total - self.untried, self.total)
                if time.monotonic() >= deadline:
                    break
            finals = [challenge(variant, *_FINAL) for variant in self._finalists(case)]
        gains = [trial for trial in finals if trial.speedup >= LEAST_SPEEDUP]
        best = max(gains, key=lambda trial: trial.speedup, default=Measurement({}, 1.0))
        self._record(
            replace(self.results[case.name], winner=best.config, speedup=best.speedup, confirmed=True)
        )

    def _finalists(self, case: Case) -> list[Candidate]:
        """The best of many noisy trials is likely to have been lucky, so it has to win again."""
        trials = sorted(self.results[case.name].trials, key=lambda trial: -trial.speedup)
        promising = [trial for trial in trials if trial.speedup >= LEAST_SPEEDUP]
        return [variant for trial in promising for variant in case.variants if trial.is_of(variant.config)][
            :_FINALISTS
        ]

    def _add_trial(self, result: TuningResult, trial: Measurement) -> None:
        self._record(replace(result, trials=(*result.trials, trial), confirmed=False))

    def _record(self, result: TuningResult) -> None:
        record(self._path, result)
        self.results[result.problem] = result
