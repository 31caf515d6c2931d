"""The Vulkan drivers that run without a GPU, and the device that PIPELINE_TEST_DEVICE names."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from pipeline.runtime import devices
from support.disguise import Disguise
from support.tools import ROOT, missing

_SYSTEM = Path("/usr/share/vulkan/icd.d")
_FOLDERS = (Path("/etc/vulkan/icd.d"), Path("/usr/local/share/vulkan/icd.d"), _SYSTEM)
_PRINT_BEST = "from pipeline.runtime import devices; [print(x.name, x.driver) for x in devices()[:1]]"
_VARIABLES = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")


@dataclass(frozen=True)
class Driver:
    name: str
    folder: Path
    pattern: str
    # The target to compile for.
    target: str
    extra: dict = field(default_factory=dict)
    disguise: Disguise | None = None

    def manifest(self):
        return next(iter(sorted(self.folder.glob(self.pattern))), None)

    def environment(self):
        """The variables that make this the only driver of the next Vulkan instance."""
        manifest = self.manifest() or missing(f"the {self.name} driver")
        return dict.fromkeys(_VARIABLES, str(manifest)) | self.extra

    def select(self, monkeypatch):
        for name, value in self.environment().items():
            monkeypatch.setenv(name, value)
        if self.disguise:
            self.disguise.wear(monkeypatch)

    def describe(self):
        """Its best device, if it has one, for use outside a test."""
        with pytest.MonkeyPatch.context() as patch:
            self.select(patch)
            return next(iter(devices()), None)


LAVAPIPE_22 = Driver("lavapipe22", _SYSTEM, "lvp_icd*.json", "software")
LAVAPIPE_26 = Driver("lavapipe26", ROOT / ".tools/lavapipe26/share/vulkan/icd.d", "lvp_icd*.json", "software")
SWIFTSHADER = Driver("swiftshader", Path("/usr/lib/chromium"), "vk_swiftshader_icd.json", "portable")
# Compiles for a real GPU, but runs nothing.
RADV = Driver("radv", _SYSTEM, "radeon_icd*.json", "amd", {"RADV_FORCE_FAMILY": "navi21"})

SOFTWARE_DRIVERS = (LAVAPIPE_22, LAVAPIPE_26, SWIFTSHADER)
LAVAPIPE = LAVAPIPE_26 if LAVAPIPE_26.manifest() else LAVAPIPE_22
DISGUISED = replace(LAVAPIPE, name="disguised", target="auto", disguise=Disguise())


def driver_of(wanted):
    """The driver whose best device has this in its name, so that every process takes that one by default."""
    if wanted == DISGUISED.name:
        return DISGUISED
    listed = [Path(x) for name in _VARIABLES for x in os.environ.get(name, "").split(os.pathsep) if x]
    installed = [path for folder in _FOLDERS for path in sorted(folder.glob("*.json"))]
    seen = []
    for path in filter(
        Path.is_file, [*listed, *installed, *filter(None, map(Driver.manifest, SOFTWARE_DRIVERS))]
    ):
        driver = Driver("chosen", path.resolve().parent, path.resolve().name, "auto")
        # In a process of its own, since some drivers leave libraries loaded that others cannot work with.
        best = subprocess.run(
            [sys.executable, "-c", _PRINT_BEST],
            env=os.environ | driver.environment(),
            capture_output=True,
            text=True,
        ).stdout.strip()
        if wanted.casefold() in best.casefold():
            return driver
        seen.append(best)
    found = "; ".join(filter(None, dict.fromkeys(seen))) or "none"
    raise pytest.UsageError(f"PIPELINE_TEST_DEVICE={wanted} is no driver's best device. Those are: {found}")


CHOSEN = driver_of(name) if (name := os.environ.get("PIPELINE_TEST_DEVICE")) else None
