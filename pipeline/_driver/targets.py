"""From the target that a user names to the options of the code generator."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from pipeline._driver.options import AnyTarget, Options
from pipeline._driver.target_files import checked_device, read_target_file
from pipeline._runtime.disabling import unwanted_features
from pipeline._runtime.rules import with_rules
from pipeline._runtime.tuning_file import Config, winners
from pipeline.runtime import DeviceInfo, devices
from pipeline_errors import UsageError
from pipeline_kernels import KernelOptions, Target, resolve_target

# Any other text is a path.
_NAME = re.compile(r"[^\W\d]\w*(,[\w-]*)*")


def kernel_options(options: Options, recorded: Target | None = None) -> KernelOptions:
    """`recorded` is the target that the back end has already begun to compile the module for."""
    named = _described(options.device if options.target == "auto" and options.device else options.target)
    target = _resolved(named).without(unwanted := frozenset(unwanted_features()))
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
    return KernelOptions(
        target,
        precision=options.precision or "f32",
        tuning=_tuned_configurations(options, named),
        disabled=options.disabled,
        kernels=options.kernels,
    )


def make_target(base: AnyTarget = "portable", /, **fields: Any) -> Target:
    """A target of your own: any that `compile` takes, with some of the fields of `Target` changed."""
    return _resolved(_described(base)).changed(fields)


def _tuned_configurations(options: Options, target: str | DeviceInfo | Target) -> dict[str, Config]:
    if not options.tuning:
        return {}
    path = None if options.tuning is True else Path(options.tuning)
    return winners(path, target if isinstance(target, DeviceInfo) else None)


def _described(target: AnyTarget) -> str | DeviceInfo | Target:
    """As a name, a device, or a target that is given in full."""
    if target == "auto":
        return next(iter(devices()), "portable")
    if isinstance(target, Target) or (isinstance(target, str) and _NAME.fullmatch(target)):
        return target
    if not isinstance(target, str | os.PathLike | DeviceInfo):
        raise UsageError(
            f"a target is a name, a path, a DeviceInfo or a Target, not a {type(target).__name__}"
        )
    given = checked_device(target) if isinstance(target, DeviceInfo) else read_target_file(Path(target))
    return with_rules(given) if isinstance(given, DeviceInfo) else given


def _resolved(target: str | DeviceInfo | Target) -> Target:
    if isinstance(target, Target):
        return target
    return resolve_target(target if isinstance(target, str) else dataclasses.asdict(target))
