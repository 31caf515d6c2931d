"""The Vulkan drivers that run without a GPU."""

from dataclasses import dataclass, field
from pathlib import Path

from support.tools import ROOT, missing

_SYSTEM = Path("/usr/share/vulkan/icd.d")


@dataclass(frozen=True)
class Driver:
    name: str
    folder: Path
    pattern: str
    # The target to compile for.
    target: str
    extra: dict = field(default_factory=dict)

    def manifest(self):
        return next(iter(sorted(self.folder.glob(self.pattern))), None)

    def environment(self):
        """The variables that make this the only driver of the next Vulkan instance."""
        manifest = self.manifest() or missing(f"the {self.name} driver")
        return {"VK_ICD_FILENAMES": str(manifest), "VK_DRIVER_FILES": str(manifest), **self.extra}


LAVAPIPE_22 = Driver("lavapipe22", _SYSTEM, "lvp_icd*.json", "software")
LAVAPIPE_26 = Driver("lavapipe26", ROOT / ".tools/lavapipe26/share/vulkan/icd.d", "lvp_icd*.json", "software")
SWIFTSHADER = Driver("swiftshader", Path("/usr/lib/chromium"), "vk_swiftshader_icd.json", "portable")
# Compiles for a real GPU, but runs nothing.
RADV = Driver("radv", _SYSTEM, "radeon_icd*.json", "amd", {"RADV_FORCE_FAMILY": "navi21"})

SOFTWARE_DRIVERS = (LAVAPIPE_22, LAVAPIPE_26, SWIFTSHADER)
