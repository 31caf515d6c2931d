"""The ARTIFACT|MODEL argument of a command, as an artifact."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline._artifact import Artifact
from pipeline._cli.flags import PrecisionFlag, compiler_options
from pipeline._driver.loading import is_model_file
from pipeline._driver.progress import showing_progress
from pipeline.runtime import Device
from pipeline_errors import UsageError


def open_artifact(
    path: Path,
    device: Device | None,
    shapes: Sequence[Mapping[Any, Any]],
    bound: Sequence[str] | None,
    keep: Sequence[str] | None,
    target: str = "auto",
    precision: PrecisionFlag = None,
    plugins: Sequence[Path] | None = None,
    enable: Sequence[str] | None = None,
    quantize: str | None = None,
    calibration: Path | None = None,
) -> Artifact:
    """Reads an artifact, or compiles a model: by default for `device`."""
    if not is_model_file(path):
        if shapes or bound or keep or target != "auto":
            raise UsageError(
                f"--target, --shape, --dim, --bound and --keep are for a model, and {path} is not one"
            )
        if plugins or enable:
            raise UsageError(f"--load-pass-plugin and --enable are for a model, and {path} is not one")
        if quantize or calibration:
            raise UsageError(f"--quantize and --calibration are for a model, and {path} is not one")
        artifact = Artifact.read(path)
        if precision not in (None, compiled := artifact.manifest.precision):
            raise UsageError(
                f"--precision is for a model, and {path} was compiled with --precision {compiled}"
            )
        return artifact
    from pipeline._driver.compilation import Compilation

    with showing_progress() as progress:
        options = compiler_options(progress, target, shapes, bound, keep, precision, enable, plugins=plugins)
        info = device.info if device else None
        options = replace(options, device=info, quantize=quantize, calibration=calibration)
        return Compilation(path, options).artifact()
