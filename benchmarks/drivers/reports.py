"""Asks a chip's driver to describe its device, and to compile an artifact's kernels."""

import json
import signal
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from benchmarks.drivers import mesa
from benchmarks.drivers.cache import cached_path, sources_digest
from benchmarks.drivers.chips import Chip
from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Dispatch, EntryPoint

# Each driver has its own names for these statistics.
_REGISTERS = ("VGPRs", "Number of GPRs", "Max live registers", "Registers used", "GPRs")
_OCCUPANCY = ("Subgroups per SIMD", "Max warps/SM", "Max Waves Per Core", "Threads")
_SPILLS = (
    "Spilled VGPRs", "Spills to memory", "Fills from memory", "STP Count", "LDP Count", "Spills", "Fills",
)  # fmt: skip


@dataclass(frozen=True)
class Report:
    """What a driver made of one kernel, or why it made nothing."""

    statistics: dict[str, float] = field(default_factory=dict)
    subgroup: int = 0
    assembly: str = ""
    rejection: str = ""

    @property
    def registers(self) -> int | None:
        return next(self._named(_REGISTERS), None)

    @property
    def occupancy(self) -> int | None:
        """In the driver's own unit. ANV reports none."""
        return next(self._named(_OCCUPANCY), None)

    @property
    def spills(self) -> int:
        if not self.rejection and self.statistics.keys().isdisjoint(_SPILLS):
            raise mesa.SetupError(f"none of the driver's statistics counts spills: {list(self.statistics)}")
        return sum(self._named(_SPILLS))

    def _named(self, names: Iterable[str]) -> Iterator[int]:
        return (int(self.statistics[name]) for name in names if name in self.statistics)


@cache
def description(chip: Chip) -> Path:
    """A file with what `pipeline devices --json` says of the chip, which serves as a target."""
    installed = (mesa.HOME / chip.driver.architecture).stat().st_mtime_ns
    path = cached_path("devices", chip.name, ".json", installed, sources_digest("pipeline/_runtime"))
    if not path.exists() and (failure := _run_worker(chip, "describe", path)):
        raise mesa.SetupError(f"the driver for {chip.name} does not start: {failure}")
    return path


def driver_version(chip: Chip) -> str:
    return json.loads(description(chip).read_bytes())["driver"]


def reports(chip: Chip, artifact: Artifact, kernels: Iterable[int]) -> dict[int, Report]:
    """By the kernel's position in the manifest."""
    version, paths, pending = driver_version(chip), {}, {}
    for kernel in kernels:
        alone = _alone(artifact, kernel)
        (dispatch,) = alone.manifest.entry_points[0].dispatches
        needs = replace(alone.manifest, buffers=(), entry_points=()), len(dispatch.bindings)
        paths[kernel] = path = cached_path("kernels", chip.name, ".json", version, needs, alone.shaders)
        if not path.exists():
            pending[path] = alone
    rejected = _compile(chip, pending)
    return {
        kernel: rejected.get(path) or Report(**json.loads(path.read_bytes()))
        for kernel, path in paths.items()
    }


def _compile(chip: Chip, pending: dict[Path, Artifact]) -> dict[Path, Report]:
    """Puts each report at its path. Rejections are returned instead, so that the next run tries again."""
    rejected = {}
    with tempfile.TemporaryDirectory(dir=mesa.HOME) as scratch:
        waiting = {Path(scratch, path.name): path for path in pending}
        for result, path in waiting.items():
            pending[path].save(result.with_suffix(".vkm"))
        while waiting:
            failure = _run_worker(chip, "compile", *(result.with_suffix(".vkm") for result in waiting))
            for result in list(waiting):
                path = waiting.pop(result)
                if not result.exists():
                    rejected[path] = Report(rejection=f"the driver failed: {failure}")
                    break
                if (report := Report(**json.loads(result.read_bytes()))).rejection:
                    rejected[path] = report
                else:
                    result.replace(path)
    return rejected


def _run_worker(chip: Chip, task: str, *paths: Path) -> str:
    """Gives the reason if it fails. Without -u, what the driver prints would stay in C's buffer."""
    result = mesa.python(chip, "-u", "-P", "-m", "benchmarks.drivers.worker", task, *paths)
    if result.returncode == -signal.SIGPROF:
        return "it took too long"
    return f"status {result.returncode}, {result.stderr.strip()[-300:]}" if result.returncode else ""


def _alone(artifact: Artifact, kernel: int) -> Artifact:
    manifest = artifact.manifest
    used = next(d for entry in manifest.entry_points for d in entry.dispatches if d.kernel == kernel)
    entry = EntryPoint("main", (), (), (Dispatch("", 0, used.grid, used.bindings),))
    kernels = (manifest.kernels[kernel],)
    manifest = replace(manifest, kernels=kernels, entry_points=(entry,), state=(), rewrites=(), problems="")
    return Artifact(manifest, [artifact.shaders[kernel]], {})
