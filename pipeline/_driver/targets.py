"""From the target that a user names to the options of the code generator."""

import dataclasses
import json
import os
import re
from pathlib import Path

import pipeline_kernels
from pipeline._artifact.records import from_json
from pipeline._driver.options import Options, Target
from pipeline._runtime.disabling import unwanted_features
from pipeline._runtime.rules import with_rules
from pipeline._runtime.tuning_file import Config, winners
from pipeline.runtime import DeviceInfo, devices
from pipeline_errors import ArtifactError, UsageError

# Any other text is a path.
_NAME = re.compile(r"[^\W\d]\w*(,[\w-]*)*")


def kernel_options(
    options: Options, recorded: pipeline_kernels.Target | None = None
) -> pipeline_kernels.KernelOptions:
    """`recorded` is the target that the back end has already begun to compile the module for."""
    named = _profile_or_device(
        options.device if options.target == "auto" and options.device else options.target
    )
    target = pipeline_kernels.resolve_target(named if isinstance(named, str) else dataclasses.asdict(named))
    target = target.without(unwanted := frozenset(unwanted_features()))
    if recorded and recorded != target:
        if options.target != "auto":
            other = "another device's limits" if recorded.name == target.name else f"the target {target.name}"
            raise UsageError(
                f"this IR is already compiled in part for {recorded.name}, and cannot go on with {other}. "
                "Leave the target out, or start from `--emit linalg` or earlier"
            )
        if needed := sorted(recorded.features & unwanted):
            raise UsageError(
                f"this IR is already compiled in part with {needed[0]}, which is turned off. "
                "Start from `--emit linalg` or earlier"
            )
        named, target = recorded.name, recorded
    return pipeline_kernels.KernelOptions(
        target,
        precision=options.precision or "f32",
        tuning=_tuned_configurations(options, named),
        disabled=options.disabled,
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
        return with_rules(target)
    if not isinstance(target, str | os.PathLike):
        raise UsageError(f"a target is a name, a path or a DeviceInfo, not a {type(target).__name__}")
    if isinstance(target, str) and _NAME.fullmatch(target):
        return target
    return with_rules(_read_device(Path(target)))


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
