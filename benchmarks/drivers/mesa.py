"""Unpacks Debian sid's Mesa under `.tools`, with a Python to run our runtime on it. Nothing is installed.

PanVK is built only for Arm, so its system runs under qemu.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.drivers.chips import ANV, HONEYKRISP, Chip

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".tools/drivers"

_PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim", "python3", "python3-numpy", "python3-cffi-backend")
_LIBRARIES = {"amd64": "usr/lib/x86_64-linux-gnu", "arm64": "usr/lib/aarch64-linux-gnu"}
_LOADERS = {"amd64": "ld-linux-x86-64.so.2", "arm64": "ld-linux-aarch64.so.1"}
_QEMU = "usr/bin/qemu-aarch64"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_C_FLAGS = ("-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror", "-O2", "-shared", "-fPIC")


class SetupError(Exception):
    pass


def is_installed(architecture: str) -> bool:
    return (HOME / architecture).is_dir()


def install(architecture: str) -> None:
    """The system appears whole or not at all."""
    if is_installed(architecture):
        return
    print(f"Unpacking Mesa for {architecture} in {HOME}", file=sys.stderr)
    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=HOME) as scratch:
        system = Path(scratch, "system")
        for package in _download(Path(scratch), architecture, "install", *_PACKAGES):
            _run("dpkg", "--extract", package, system)
        if architecture == ANV.architecture:
            source, shim = Path(__file__).with_name("i915_shim.c"), system / _LIBRARIES["amd64"] / ANV.shim
            _run("cc", *_C_FLAGS, "-isystem", "/usr/include/libdrm", source, "-o", shim)
        else:
            (package,) = _download(Path(scratch), "amd64", "download", "qemu-user")
            _run("dpkg", "--extract", package, emulators := Path(scratch, "emulators"))
            shutil.move(emulators / _QEMU, system / _QEMU)
        system.rename(HOME / architecture)


def python(chip: Chip, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a Python in which this chip is the only Vulkan device."""
    driver = chip.driver
    system = HOME / driver.architecture
    libraries = system / _LIBRARIES[driver.architecture]
    # The system's own numpy and cffi come before ours. The Vulkan binding is pure Python.
    modules = (ROOT, system / "usr/lib/python3/dist-packages", sysconfig.get_path("purelib"))
    environment = {
        "PYTHONHOME": str(system / "usr"),
        "PYTHONPATH": os.pathsep.join(map(str, modules)),
        "PYTHONPYCACHEPREFIX": str(HOME / "bytecode"),
        "VK_DRIVER_FILES": str(system / f"usr/share/vulkan/icd.d/{driver.name}_icd.json"),
        "VK_LOADER_LAYERS_DISABLE": "~all~",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "MESA_VK_IGNORE_CONFORMANCE_WARNING": "1",
        "AMDGPU_ASIC_ID_TABLE_PATHS": str(system / "usr/share/libdrm"),
        **({"AGX_MESA_DEBUG": "shaders"} if driver == HONEYKRISP else {driver.variable: chip.identifier}),
    }
    search = os.pathsep.join(str(libraries / folder) for folder in ("", "blas", "lapack"))
    command = [
        *([] if driver.architecture == "amd64" else [system / _QEMU]),
        *(libraries / _LOADERS[driver.architecture], "--library-path", search),
        *("--preload", libraries / driver.shim, system / "usr/bin/python3"),
        *arguments,
    ]
    return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)


def _download(scratch: Path, architecture: str, verb: str, *packages: str) -> list[Path]:
    """With an apt state of its own. To `install` also fetches what the packages depend on."""
    state = scratch / f"apt-{architecture}"
    for folder in ("lists/partial", "archives/partial", "none"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} sid main\n")
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "none",
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "APT::Get::Download-Only": "true",
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
    _run(*apt, "update", "--error-on=any")
    _run(*apt, verb, *packages, folder=state / "archives")
    return sorted(state.glob("archives/*.deb"))


def _mirror() -> str:
    mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    if not mirrors:
        raise SetupError("apt knows no Debian mirror. On Debian, run `apt-get update` first")
    return mirrors.split()[0]


def _run(*command: str | Path, folder: Path | None = None) -> str:
    if not shutil.which(command[0]):
        raise SetupError(f"the drivers need Debian on x86-64, with {command[0]}")
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout
