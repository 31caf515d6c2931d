"""The target of a device, as `pipeline devices --json` describes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pipeline_ir.layout import power_of_two
from pipeline_kernels._targets.chips import CHIPS, is_for_servers
from pipeline_kernels._targets.names import NAMED, name_without, named_target
from pipeline_kernels._targets.profiles import PROFILES, VENDORS
from pipeline_kernels._targets.target import ANY_LOOPS, SHORT_LOOPS, MatrixProduct, Target
from pipeline_kernels._targets.validation import FEATURES

_MATRIX_TYPES = {("int8", "int32"): "i8", ("float16", "float32"): "f16"}
# Their drivers say truly whether a dot product is accelerated, which it is not on their older cards. Turnip
# denies it where it is.
_REPORT_FAST_DOT = ("nvidia", "amd", "intel")
_LIMITS = "subgroup", "max_workgroup_size", "max_shared_memory", "max_bindings", "max_buffer_bytes"


def resolve_target(description: str | Mapping[str, Any]) -> Target:
    """The target of a name or of a device."""
    return named_target(description) if isinstance(description, str) else _for_device(description)


def nearest_target(device: Mapping[str, Any]) -> str:
    """The name of the ablest target whose artifacts a device can run."""
    own = resolve_target(device)

    def merit(target: Target) -> tuple[int, ...]:
        """Some chips are alike, and Mesa puts the chip's name in the device's."""
        shared, lacking = target.features & own.features, target.features - own.features
        return len(target.matrices), len(shared), -len(lacking), target.name in str(device["name"]).lower()

    names = [*(name for name, chip in CHIPS.items() if chip.profile == own.name), own.name]
    best = max((NAMED[x] for x in names if _fits(NAMED[x], own)), key=merit, default=PROFILES["portable"])
    return name_without(best.name, best.features - own.features)


def _fits(target: Target, device: Target) -> bool:
    """Whether the device has the target's matrices, and reaches its limits."""
    return (
        all(getattr(target, limit) <= getattr(device, limit) for limit in _LIMITS)
        and target.max_workgroup_count[0] <= device.max_workgroup_count[0]
        and set(target.matrices) <= set(device.matrices)
        and (not target.matrices or target.subgroup == device.subgroup)
    )


def _for_device(device: Mapping[str, Any]) -> Target:
    features, is_software = frozenset(device["features"]), device["kind"] == "software"
    features -= set(device.get("avoided", ()))
    # No driver reports this one. It comes with matrices, unless it is turned off.
    features |= {"matrix_attention"} - set(device.get("disabled", ()))
    if is_software:
        profile = replace(PROFILES["software"], simd_lanes=int(device["subgroup_size"]))
    else:
        profile = PROFILES[VENDORS.get(device["vendor_id"], "portable")]
    if profile.name in _REPORT_FAST_DOT:
        profile = replace(profile, emulates_dot="int8_dot_accelerated" not in features)
    # Matrices need a newer SPIR-V than Vulkan 1.1 reads.
    has_matrices = not str(device["api_version"]).startswith("1.1.") and device["min_subgroup_size"] > 1
    shapes = device.get("matrix_shapes", ()) if has_matrices else ()
    typed = ((x, _MATRIX_TYPES.get((x["operand"], x["accumulator"]))) for x in shapes)
    target = replace(
        profile,
        features=FEATURES,
        scales_matrices=profile.scales_matrices and not is_for_servers(str(device.get("name", ""))),
        subgroup=int(device["min_subgroup_size"]),
        matrices=tuple(
            MatrixProduct(int(x["m"]), int(x["n"]), int(x["k"]), operand) for x, operand in typed if operand
        ),
        max_workgroup_size=int(device["max_workgroup_size"]),
        max_subgroups=int(device.get("max_workgroup_subgroups") or profile.max_subgroups),
        max_workgroup_count=device["max_workgroup_count"],
        max_shared_memory=int(device["max_shared_memory"]),
        max_bindings=int(device["max_bindings"]),
        max_buffer_bytes=min(int(device["max_binding_range"]), int(device["max_allocation"]), 1 << 30),
        workgroup=min(profile.workgroup, power_of_two(device["max_workgroup_size"])),
    )
    return replace(
        target.without(FEATURES - features), max_loop_steps=SHORT_LOOPS if is_software else ANY_LOOPS
    )
