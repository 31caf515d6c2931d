"""What `run`, `bench` and `inspect` start from: an artifact, and a first call of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import EntryPoint
from pipeline._cli.flags import PrecisionFlag, compiler_options
from pipeline._cli.progress import showing_progress
from pipeline._inputs import bind_arrays, on_seeded_inputs
from pipeline._loading import is_model_file
from pipeline.runtime import Device
from pipeline.runtime._arrays import Array
from pipeline_errors import UsageError


@dataclass(frozen=True)
class Call:
    entry: EntryPoint
    inputs: list[Array]
    outputs: list[Array]


def open_artifact(
    path: Path,
    device: Device | None,
    shape: Sequence[str] | None,
    keep: Sequence[str] | None,
    target: str = "auto",
    precision: PrecisionFlag = "f32",
) -> Artifact:
    """Reads an artifact, or compiles a model: by default for `device`."""
    if not is_model_file(path):
        if shape or keep or target != "auto" or precision != "f32":
            raise UsageError(
                f"--target, --shape, --keep and --precision are for a model, and {path} is not one"
            )
        return Artifact.read(path)
    from pipeline._compilation import Compilation

    with showing_progress() as progress:
        chosen = device.info if device and target == "auto" else target
        return Compilation(path, compiler_options(progress, chosen, shape, keep, precision)).artifact()


def call(model: Any, entries: Sequence[EntryPoint], arrays: dict[str, Array] | None, seed: int) -> Call:
    """Calls the entry point that the arrays fit. Without any, calls the first on made-up inputs."""

    def run(entry: EntryPoint, inputs: list[Array]) -> Call:
        results = model[entry.name](*inputs)
        return Call(entry, inputs, list(results) if isinstance(results, tuple) else [results])

    if arrays is not None:
        return run(*bind_arrays(entries, arrays))
    return on_seeded_inputs(entries[0], seed, lambda inputs: run(entries[0], inputs))
