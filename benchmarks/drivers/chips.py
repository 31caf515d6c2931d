"""The GPUs that Mesa's drivers can compile for without the hardware."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Driver:
    # As in the name of its Vulkan manifest.
    name: str
    # The library that pretends to be its kernel driver, and the variable that tells it which chip.
    shim: str
    variable: str
    # Debian's name for the architecture that it is built for.
    architecture: str = "amd64"


RADV = Driver("radeon", "libamdgpu_noop_drm_shim.so", "AMDGPU_GPU_ID")
NVK = Driver("nouveau", "libnouveau_noop_drm_shim.so", "NOUVEAU_CHIPSET")
ANV = Driver("intel", "libi915_shim.so", "I915_SHIM_PCI_ID")
TURNIP = Driver("freedreno", "libfreedreno_noop_drm_shim.so", "FD_GPU_ID")
PANVK = Driver("panfrost", "libpanfrost_noop_drm_shim.so", "PAN_GPU_ID", "arm64")
# Its shim knows one chip.
HONEYKRISP = Driver("asahi", "libasahi_noop_drm_shim.so", "")


@dataclass(frozen=True)
class Chip:
    """Its name is also that of a target."""

    name: str
    driver: Driver
    identifier: str
    profile: str


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("navi21", RADV, "navi21", "amd"),
        Chip("navi31", RADV, "navi31", "amd"),
        Chip("gfx1201", RADV, "gfx1201", "amd"),
        Chip("ad102", NVK, "192", "nvidia"),
        Chip("tgl", ANV, "9a49", "intel"),
        Chip("dg2", ANV, "56a0", "intel"),
        Chip("lnl", ANV, "64a0", "intel"),
        Chip("a750", TURNIP, "750", "adreno"),
        Chip("a830", TURNIP, "830", "adreno"),
        Chip("g610", PANVK, "a867", "mali"),
        Chip("m1", HONEYKRISP, "", "apple"),
    )
}
