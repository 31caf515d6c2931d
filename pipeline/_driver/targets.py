"""From the target that a user names to the options of the code generator."""

import dataclasses
import json
import os
from functools import partial
from pathlib import Path

import pipeline_kernels
from pipeline._artifact.records import from_json
from pipeline._driver.options import Options, Target
from pipeline._runtime.tuning_file import Config, winners
from pipeline.runtime import DeviceInfo, devices
from pipeline_errors import ArtifactError, UsageError


def kernel_options(options: Options) -> pipeline_kernels.Options:
    target = _profile_or_device(options.target)
    return pipeline_kernels.Options(
        pipeline_kernels.resolve_target(target if isinstance(target, str) else dataclasses.asdict(target)),
        precision=options.precision or "f32",
        tuning=_tuned_configurations(options, target),
        without=options.without,
        progress=partial(options.progress, "Generating kernels"),
    )


def _tuned_configurations(options: Options, target: str | DeviceInfo) -> dict[str, Config]:
    if not options.tuning:
        return {}
    path = None if options.tuning is True else Path(options.tuning)
    return winners(path, None if isinstance(target, str) else target)


def _profile_or_device(target: Target) -> str | DeviceInfo:
    if target == "auto":
        return next(iter(devices()), "portable")
    if isinstance(target, DeviceInfo):
        return target
    if not isinstance(target, str | os.PathLike):
        raise UsageError(f"a target is a name, a path or a DeviceInfo, not a {type(target).__name__}")
    if isinstance(target, str) and target.isidentifier():
        return target
    return _read_device(Path(target))


def _read_device(path: Path) -> DeviceInfo:
    """The first device of a list from `pipeline devices --json`, or one entry of such a list."""
    try:
        document = json.loads(path.read_bytes())
        first = document[0] if isinstance(document, list) and document else document
        return from_json(DeviceInfo, first, "the device")
    except OSError as error:
        raise UsageError(f"cannot read the target {path}: {error.strerror}") from None
    except (ValueError, ArtifactError) as error:
        raise UsageError(f"{path} is not what `pipeline devices --json` writes: {error}") from None
