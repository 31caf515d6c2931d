"""The tuning file: what was measured for each problem, on each device and driver."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline._artifact.atomic import replacing
from pipeline._artifact.files import naming_failures
from pipeline._artifact.records import from_json, parse_versioned, to_json
from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.pipeline_cache import default_folder
from pipeline_errors import UsageError

FORMAT_NAME = "pipeline-tuning"
FORMAT_VERSION = 1

Config = dict[str, Any]


@dataclass(frozen=True)
class TuningTrial:
    """One candidate's speed as a multiple of the default's, or else why it cannot be used."""

    config: Config
    speedup: float = 0.0
    failure: str = ""

    def is_of(self, config: Config) -> bool:
        """A file may also list fields that the configuration's family does not have."""
        return config.items() <= self.config.items()


@dataclass(frozen=True)
class TuningResult:
    """`winner` is empty unless a candidate has beaten the default twice, the second time by `speedup`."""

    problem: str
    device: str
    driver: str
    trials: tuple[TuningTrial, ...]
    winner: Config
    speedup: float
    # Whether the best of these trials have been timed a second time.
    confirmed: bool

    @property
    def key(self) -> tuple[str, str, str]:
        return self.device, self.driver, self.problem


@dataclass(frozen=True)
class _Document:
    format: str
    version: int
    results: tuple[TuningResult, ...]


def default_path() -> Path:
    return default_folder() / "tuning.json"


def read_results(path: Path) -> tuple[TuningResult, ...]:
    with naming_failures("read the tuning file", path):
        document = parse_versioned(path.read_bytes(), FORMAT_NAME, FORMAT_VERSION)
        return from_json(_Document, document, "tuning").results


def results_so_far(path: Path) -> dict[tuple[str, str, str], TuningResult]:
    return {result.key: result for result in read_results(path)} if path.exists() else {}


def record(path: Path, result: TuningResult) -> None:
    """Adds or replaces one result, and keeps whatever else the file holds by now."""
    results = results_so_far(path) | {result.key: result}
    document = _Document(FORMAT_NAME, FORMAT_VERSION, tuple(results[key] for key in sorted(results)))
    with naming_failures("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(to_json(document, indent=1) + b"\n")


def winners(path: Path | None, device: DeviceInfo | None) -> dict[str, Config]:
    """The configurations to compile with, from the file at `path` or else from the user's own.

    `device` is None for a profile such as `adreno`, which covers many devices. It takes nothing from the
    user's own file, and a file at `path` must then be for a single device.
    """
    if path is None:
        results = tuple(results_so_far(default_path()).values()) if device else ()
    else:
        results = read_results(path)
    measured = list(dict.fromkeys((result.device, result.driver) for result in results))
    listing = "; ".join(f"{name}, {driver}" for name, driver in measured)
    if device is None and len(measured) > 1:
        raise UsageError(f"{path} is for several devices ({listing}): give one's JSON as the target")
    if device is not None:
        results = tuple(
            result for result in results if (result.device, result.driver) == (device.name, device.driver)
        )
        if path is not None and measured and not results:
            raise UsageError(f"{path} is for {listing}, not for {device.name}, {device.driver}")
    return {result.problem: result.winner for result in results if result.winner}
