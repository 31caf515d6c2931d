"""Searching a bundle's candidates within a time budget, and recording each step so that it can resume."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pipeline._tuning.agreement import disagreement
from pipeline._tuning.bundle import Bundle, Case, Variant
from pipeline._tuning.contest import contestant, speedup
from pipeline._tuning.results import Result, Trial, record, results_so_far
from pipeline.runtime import Device
from pipeline.runtime._needs import check_needs
from pipeline_errors import DeviceError

# A smaller gain may be noise, or may not survive inside the model.
LEAST_SPEEDUP = 1.05

_FINALISTS = 2
# The seconds and the least number of runs of each round.
_HEAT = (0.1, 3)
_FINAL = (0.5, 9)


class Tuner:
    """Tunes the cases of one bundle on one device, and keeps the results in the tuning file at `path`."""

    def __init__(
        self, bundle: Bundle, device: Device, path: Path, progress: Callable[[int, int], None]
    ) -> None:
        self._bundle, self._device, self._path, self._progress = bundle, device, path, progress
        known = results_so_far(path)
        blanks = (
            Result(case.name, device.info.name, device.info.driver, (), {}, 1.0, True)
            for case in bundle.cases
        )
        self.results = {blank.problem: known.get(blank.key, blank) for blank in blanks}
        self.total = sum(len(case.variants) - 1 for case in bundle.cases)

    @property
    def untried(self) -> int:
        return sum(len(self._untried(case)) for case in self._bundle.cases)

    def run(self, budget: float = math.inf) -> None:
        """Gives each case time in proportion to its work in the model, the largest first."""
        deadline = time.monotonic() + budget
        pending = [c for c in self._bundle.cases if self._untried(c) or not self.results[c.name].confirmed]
        pending.sort(key=_work, reverse=True)
        self._progress(self.total - self.untried, self.total)
        for position, case in enumerate(pending):
            now = time.monotonic()
            if now >= deadline:
                break
            self._tune(case, now + (deadline - now) * _work(case) / sum(map(_work, pending[position:])))
        if self.untried and time.monotonic() < deadline:
            self.run(deadline - time.monotonic())

    def _untried(self, case: Case) -> list[Variant]:
        tried = [trial.config for trial in self.results[case.name].trials]
        return [variant for variant in case.variants[1:] if variant.config not in tried]

    def _tune(self, case: Case, deadline: float) -> None:
        inputs = self._bundle.inputs(case)
        with contestant(self._bundle.artifact(case.variants[0]), inputs, self._device) as (expected, default):

            def challenge(variant: Variant, seconds: float, at_least: int) -> Trial:
                artifact = self._bundle.artifact(variant)
                try:
                    check_needs(artifact, self._device._gpu.adapter)
                except DeviceError as error:
                    return Trial(variant.config, failure=str(error))
                with contestant(artifact, inputs, self._device) as (results, candidate):
                    if failure := disagreement(results, expected, case.tolerance):
                        return Trial(variant.config, failure=failure)
                    return Trial(variant.config, speedup(default, candidate, seconds, at_least))

            for variant in self._untried(case):
                result, trial = self.results[case.name], challenge(variant, *_HEAT)
                self._record(replace(result, trials=(*result.trials, trial), confirmed=False))
                if time.monotonic() >= deadline:
                    break
            finals = [challenge(variant, *_FINAL) for variant in self._finalists(case)]
        gains = [trial for trial in finals if trial.speedup >= LEAST_SPEEDUP]
        best = max(gains, key=lambda trial: trial.speedup, default=Trial({}, 1.0))
        self._record(
            replace(self.results[case.name], winner=best.config, speedup=best.speedup, confirmed=True)
        )

    def _finalists(self, case: Case) -> list[Variant]:
        """The best of many noisy trials is likely to have been lucky, so it has to win again."""
        trials = sorted(self.results[case.name].trials, key=lambda trial: -trial.speedup)
        promising = [trial.config for trial in trials if trial.speedup >= LEAST_SPEEDUP]
        return [variant for config in promising for variant in case.variants if variant.config == config][
            :_FINALISTS
        ]

    def _record(self, result: Result) -> None:
        record(self._path, result)
        self.results[result.problem] = result
        self._progress(self.total - self.untried, self.total)


def _work(case: Case) -> int:
    dispatches = [
        dispatch for entry in case.variants[0].program.entry_points for dispatch in entry.dispatches
    ]
    return max(1, case.uses * sum(dispatch.flops + dispatch.bytes_moved for dispatch in dispatches))
