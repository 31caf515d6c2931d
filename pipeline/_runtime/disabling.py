"""Turning a device's features off, by name."""

import os
from collections.abc import Iterable
from dataclasses import replace

from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.features import PREREQUISITES, SHADER_FEATURES
from pipeline_errors import UsageError

VARIABLE = "PIPELINE_DISABLE_FEATURES"


def features_named(names: Iterable[str], source: str = "") -> set[str]:
    """Each text is a feature, or several with commas between them. `source` says where a wrong one is."""
    texts = [names] if isinstance(names, str) else map(str, names)
    found = [name for text in texts for name in text.replace(",", " ").split()]
    for name in found:
        if name not in SHADER_FEATURES:
            raise UsageError(
                f"{source}there is no feature named {name!r}. Choose from {', '.join(SHADER_FEATURES)}"
            )
    return set(found)


def unwanted_features(names: Iterable[str] = ()) -> set[str]:
    """Those that the user has named, here or in the environment."""
    return features_named(names) | features_named(os.environ.get(VARIABLE, ""), f"{VARIABLE}: ")


def with_dependents(features: Iterable[str]) -> set[str]:
    lost = set(features)
    for feature, prerequisite in PREREQUISITES.items():
        if prerequisite in lost:
            lost.add(feature)
    return lost


def without_features(device: DeviceInfo, features: Iterable[str]) -> DeviceInfo:
    lost = with_dependents(features).intersection(device.features)
    return replace(
        device,
        features=tuple(name for name in device.features if name not in lost),
        disabled=tuple(sorted(lost.union(device.disabled))),
        matrix_shapes=() if "cooperative_matrix" in lost else device.matrix_shapes,
    )
