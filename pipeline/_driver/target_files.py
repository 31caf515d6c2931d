"""Targets that come from outside: a device's record or a user's own description, in Python or in JSON."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from pipeline._artifact.records import from_json, parse_json
from pipeline._runtime.features import SHADER_FEATURES
from pipeline.runtime import DeviceInfo
from pipeline_errors import ArtifactError, UsageError
from pipeline_ir.spelling import no_such
from pipeline_kernels import Target, resolve_target

_DEVICE_FIELDS = [field.name for field in dataclasses.fields(DeviceInfo)]
_DEVICE_FEATURES = (*SHADER_FEATURES, "int8_dot_accelerated")
# A file with any of these is a device's.
_IDENTITY = {"index", "kind", "vendor_id", "driver", "api_version"}
_NO_TARGET = "is not what `pipeline devices --json` or `pipeline targets NAME` writes"
_SIZES = "subgroup_size", "min_subgroup_size"
_LIMITS = "max_workgroup_size", "max_shared_memory", "max_bindings", "max_binding_range", "max_allocation"


def read_target_file(path: Path) -> DeviceInfo | Target:
    """Of a list, as `pipeline devices --json` writes one, the first device."""
    try:
        document = parse_json(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the target {path}: {error.strerror}") from None
    except ArtifactError as error:
        raise UsageError(f"{path} {_NO_TARGET}: {error}") from None
    fields = document[0] if isinstance(document, list) and document else document
    if not isinstance(fields, dict) or not fields:
        raise UsageError(f"{path} {_NO_TARGET}")
    try:
        return _device(fields) if _IDENTITY & fields.keys() else _described(fields)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def target_fields(target: Target) -> dict[str, Any]:
    """All that a file says of it."""
    return dataclasses.asdict(target) | {"features": sorted(target.features)}


def checked_device(device: DeviceInfo) -> DeviceInfo:
    text = json.dumps(dataclasses.asdict(device), default=lambda x: [*x] if isinstance(x, Set) else repr(x))
    return _device(json.loads(text))


def _described(fields: dict[str, Any]) -> Target:
    if not isinstance(base := fields.pop("base", None), str | None):
        raise UsageError(f"base must be the name of a profile or a chip, not {base!r}")
    return (Target("custom") if base is None else resolve_target(base)).changed(fields)


def _device(fields: Mapping[str, Any]) -> DeviceInfo:
    for name in (name for name in fields if name not in _DEVICE_FIELDS):
        if name in vars(Target("custom")):
            raise UsageError(
                f"a device has no {name}. Set it in the file that `pipeline targets FILE` prints"
            )
        raise UsageError(f"in the device, {no_such('field', name, _DEVICE_FIELDS)}")
    try:
        device = from_json(DeviceInfo, fields, "the device")
    except ArtifactError as error:
        raise UsageError(str(error)) from None
    if problem := next(_device_problems(device), None):
        raise UsageError(f"in the device, {problem}")
    return device


def _device_problems(device: DeviceInfo) -> Iterator[str]:
    """The rest shows in its `Target`."""
    names, fields = (*device.features, *device.disabled, *device.avoided), vars(device)
    yield from (no_such("feature", name, _DEVICE_FEATURES) for name in names if name not in _DEVICE_FEATURES)
    yield from (f"{name} must not be 0" for name in _LIMITS if not fields[name])
    for name in (name for name in _SIZES if fields[name].bit_count() != 1):
        yield f"{name} must be a power of two, not {fields[name]}"
    if device.min_subgroup_size > device.subgroup_size:
        yield f"min_subgroup_size is {device.min_subgroup_size}, which is more than subgroup_size"
