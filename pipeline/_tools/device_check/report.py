"""Runs the checks on a device, and finds for each failure which features to turn off."""

import platform
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from pipeline import __version__
from pipeline._artifact import Artifact
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Progress
from pipeline._runtime.disabling import without_features
from pipeline._runtime.features import SHADER_FEATURES
from pipeline._tools.device_check.checks import CHECKS, Check
from pipeline._tools.device_check.compiling import compilation_of, families_in
from pipeline._tools.device_check.worker import Worker
from pipeline.runtime import DeviceInfo
from pipeline_errors import CompileError, DeviceError
from pipeline_ir.dtypes import Array
from pipeline_kernels import FAMILIES

# The order in which to suspect features. The later in their list, the fewer other kernels lose by it.
_SUSPECTS = SHADER_FEATURES[::-1]


@dataclass(frozen=True)
class Result:
    name: str
    # Of its kernels.
    families: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    # It is empty if the check passed.
    fault: str = ""
    # The features without which a check that failed passes. It is empty where none helps.
    disable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """It holds nothing that tells one user or machine from another of the same kind."""

    version: str
    system: str
    device: DeviceInfo
    results: tuple[Result, ...]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.fault]

    @property
    def disable(self) -> list[str]:
        return _cures(self.results)

    @property
    def families(self) -> dict[str, str]:
        """A family counts as failed if it took part in any check that did."""
        outcomes = dict.fromkeys(FAMILIES, "unused")
        for outcome, results in (("passed", self.results), ("failed", self.failures)):
            outcomes |= {family: outcome for result in results for family in result.families}
        return outcomes


def check_device(device: DeviceInfo, progress: Progress) -> Report:
    results: list[Result] = []
    with closing(Worker(device.index)) as worker:
        for check in CHECKS:
            progress("Checking kernels", len(results), len(CHECKS))
            results.append(_Trial(check, device, worker).result(_cures(results)))
    return Report(__version__, f"{platform.system()} {platform.machine()}", device, tuple(results))


def _cures(results: Iterable[Result]) -> list[str]:
    return sorted({feature for result in results for feature in result.disable})


class _Trial:
    """One check on one device."""

    def __init__(self, check: Check, device: DeviceInfo, worker: Worker) -> None:
        self._check, self._device, self._worker = check, device, worker
        self._problem = check.problem(np.random.default_rng(0))

    def result(self, earlier_cures: Sequence[str]) -> Result:
        name, compilation = self._check.name, self._compile()
        try:
            artifact = compilation.artifact()
        except CompileError as error:
            return Result(name, fault=f"it does not compile: {error}")
        used, fault = artifact.manifest.features, self._fault_of(artifact)
        cure = self._cure(used, earlier_cures) if fault else ()
        return Result(name, families_in(compilation.module), used, fault, cure)

    def _cure(self, used: Sequence[str], earlier_cures: Sequence[str]) -> tuple[str, ...]:
        """One feature if that is enough, and else as few as it takes."""
        suspects = [name for name in _SUSPECTS if name in self._device.features]
        if not self._passes_without(suspects):
            return ()
        for name in dict.fromkeys([*earlier_cures, *suspects]):
            if name in used and self._passes_without([name]):
                return (name,)
        for name in suspects[::-1]:
            if self._passes_without(fewer := [other for other in suspects if other != name]):
                suspects = fewer
        return tuple(sorted(suspects))

    def _passes_without(self, features: Sequence[str]) -> bool:
        try:
            artifact = self._compile(features).artifact()
        except CompileError:
            return False
        return not self._fault_of(artifact)

    def _compile(self, disabled: Sequence[str] = ()) -> Compilation:
        return compilation_of(self._check, self._problem, without_features(self._device, disabled))

    def _fault_of(self, artifact: Artifact) -> str:
        try:
            result = self._worker.run(artifact, self._problem.inputs)
        except DeviceError as error:
            return str(error)
        wrong = _count_wrong(result, self._problem.expected, self._check.bound)
        return f"{wrong:,} of {result.size:,} elements are wrong" if wrong else ""


def _count_wrong(result: Array, expected: Array, bound: float) -> int:
    with np.errstate(invalid="ignore"):
        slack = bound and bound * float(np.abs(expected).max())
        actual, wanted = result.astype(np.float64), expected.astype(np.float64).reshape(result.shape)
        return int(np.count_nonzero(~np.isclose(actual, wanted, rtol=0, atol=slack, equal_nan=True)))
