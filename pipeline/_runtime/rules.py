"""What some drivers report that is not so. The C runtime's table is generated from this one."""

from dataclasses import dataclass, replace

from pipeline._runtime.device_info import AMD, APPLE, INTEL, NVIDIA, DeviceInfo
from pipeline._runtime.disabling import without_features


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    reason: str

    # The devices that it is for. A condition that is left out holds for all.
    vendor: int
    driver_prefix: str = ""
    subgroup_size: int = 0
    min_subgroup_size: int = 0
    subgroups_per_core: int = 0
    lacks_mixed_dot: bool = False

    # A feature that gives wrong results. The compiler does without it, and loading refuses it.
    disables: str = ""
    # A feature that is only slow. The compiler does without it, but an artifact may need it.
    avoids: str = ""
    # Subgroups always have their usual size.
    fixes_subgroup: bool = False

    def is_for(self, device: DeviceInfo) -> bool:
        return (
            self.vendor == device.vendor_id
            and device.driver.startswith(self.driver_prefix)
            and self.subgroup_size in (0, device.subgroup_size)
            and self.min_subgroup_size in (0, device.min_subgroup_size)
            and self.subgroups_per_core in (0, device.subgroups_per_core)
            and not (self.lacks_mixed_dot and device.has_mixed_dot)
            and (self.disables or self.avoids) in ("", *device.features)
        )

    def apply(self, device: DeviceInfo) -> DeviceInfo:
        return replace(
            without_features(device, [self.disables] if self.disables else []),
            avoided=(*device.avoided, self.avoids) if self.avoids else device.avoided,
            min_subgroup_size=device.subgroup_size if self.fixes_subgroup else device.min_subgroup_size,
            rules=(*device.rules, self.name),
        )


RULES = (
    Rule(
        name="amd-matrices",
        reason="AMD's own drivers advertise cooperative matrices on chips before RDNA3, which have none",
        vendor=AMD,
        driver_prefix="AMD ",
        # RDNA3 is the first to multiply signed by unsigned bytes in hardware.
        lacks_mixed_dot=True,
        disables="cooperative_matrix",
    ),
    Rule(
        name="intel-matrices",
        reason="Before Xe2, Intel's cooperative matrices are slower than plain arithmetic",
        vendor=INTEL,
        # Xe2 starts at 16.
        min_subgroup_size=8,
        avoids="cooperative_matrix",
    ),
    Rule(
        name="turing-attention",
        reason="Attention on cooperative matrices is known to be miscompiled on NVIDIA's Turing",
        vendor=NVIDIA,
        # Later chips have 48 or 64.
        subgroups_per_core=32,
        disables="matrix_attention",
    ),
    Rule(
        name="apple-subgroups",
        reason="MoltenVK guesses that subgroups may be 4 wide, but Apple's own GPUs always run 32",
        vendor=APPLE,
        subgroup_size=32,
        min_subgroup_size=4,
        fixes_subgroup=True,
    ),
)


def with_rules(device: DeviceInfo) -> DeviceInfo:
    """Applies each rule once. A saved record lacks those that are newer than it."""
    for rule in RULES:
        if rule.name not in device.rules and rule.is_for(device):
            device = rule.apply(device)
    return device


def reasons(device: DeviceInfo) -> dict[str, str]:
    """By the name of each rule that was applied."""
    return {rule.name: rule.reason for rule in RULES if rule.name in device.rules}
