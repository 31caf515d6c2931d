"""Searching candidates within a time budget, and recording each step so that the search can resume."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline._runtime.needs import check_needs
from pipeline._runtime.tuning_file import TuningResult, TuningTrial, record, results_so_far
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
_FIRST_ROUND = (0.1, 4)
_FINAL_ROUND = (0.5, 20)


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
        self.total = sum(len(case.candidates) - 1 for case in cases)

    @property
    def untried(self) -> int:
        return sum(len(self._untried(case)) for case in self._cases)

    def run(self, budget: float = math.inf) -> None:
        """Gives each case time in proportion to its weight, heaviest first. Unused time passes on."""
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
        return [
            candidate
            for candidate in case.candidates[1:]
            if not any(trial.is_of(candidate.config) for trial in trials)
        ]

    def _tune(self, case: Case, deadline: float) -> None:
        baseline = case.candidates[0].build()
        inputs = fill(case.inputs, baseline.manifest.entry_points[0].inputs)
        with contestant(baseline, inputs, self._device) as (expected, default):

            def challenge(candidate: Candidate, seconds: float, at_least: int) -> TuningTrial:
                try:
                    artifact = candidate.build()
                    check_needs(artifact, self._device._gpu.adapter)
                except (CompileError, DeviceError) as error:
                    return TuningTrial(candidate.config, failure=str(error))
                with contestant(artifact, inputs, self._device) as (results, stopwatch):
                    if failure := disagreement(results, expected, case.tolerance):
                        return TuningTrial(candidate.config, failure=failure)
                    return TuningTrial(candidate.config, speedup(default, stopwatch, seconds, at_least))

            for candidate in self._untried(case):
                result = self.results[case.name]
                # Recorded first, so that if this candidate crashes the driver, the next run skips it.
                self._add_trial(result, TuningTrial(candidate.config, failure=_UNFINISHED))
                try:
                    trial = challenge(candidate, *_FIRST_ROUND)
                except KeyboardInterrupt:
                    self._record(result)
                    raise
                self._add_trial(result, trial)
                self._progress(self.total - self.untried, self.total)
                if time.monotonic() >= deadline:
                    break
            finals = [challenge(candidate, *_FINAL_ROUND) for candidate in self._finalists(case)]
        gains = [trial for trial in finals if trial.speedup >= LEAST_SPEEDUP]
        best = max(gains, key=lambda trial: trial.speedup, default=TuningTrial({}, 1.0))
        self._record(
            replace(self.results[case.name], winner=best.config, speedup=best.speedup, confirmed=True)
        )

    def _finalists(self, case: Case) -> list[Candidate]:
        """The best of many noisy trials is likely to have been lucky, so it has to win again."""
        trials = sorted(self.results[case.name].trials, key=lambda trial: -trial.speedup)
        promising = [trial for trial in trials if trial.speedup >= LEAST_SPEEDUP]
        return [
            candidate for trial in promising for candidate in case.candidates if trial.is_of(candidate.config)
        ][:_FINALISTS]

    def _add_trial(self, result: TuningResult, trial: TuningTrial) -> None:
        self._record(replace(result, trials=(*result.trials, trial), confirmed=False))

    def _record(self, result: TuningResult) -> None:
        record(self._path, result)
        self.results[result.problem] = result
