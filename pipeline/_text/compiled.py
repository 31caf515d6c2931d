"""Compiles a language model for a device once, and keeps the artifact for later starts."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._driver.options import Options
from pipeline._extras import require_extra
from pipeline._frontends.llm.downloads import locate
from pipeline._frontends.llm.sources import is_checkpoint, model_files, short_name
from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.tuning_file import winners
from pipeline._units import format_bytes
from pipeline_errors import ArtifactError, DeviceError, ModelError

_MOST_KEPT_BYTES = 32 << 30
_LONGEST_NAME = 60
_COMPILER = ("pipeline", "pipeline_kernels", "dialect_passes", "pipeline_ir")


def compiled(
    source: str | os.PathLike[str], device: DeviceInfo, options: Options, folder: Path | None
) -> Artifact:
    """From the cache in `folder`, or else compiled now. A folder that cannot be used is ignored."""
    require_extra("llm", "Language models")
    path = locate(source)
    if not is_checkpoint(path):
        reason = "has no config.json" if path.is_dir() else "is not a GGUF file or an artifact"
        raise ModelError(
            f"{path} {reason}. A language model is a GGUF file, or a Hugging Face folder or name"
        )
    if folder is None:
        return _compile(path, device, options)
    # `purpose` is the model and its options. A new `version` of it replaces the older ones.
    purpose = _digest(
        path.resolve(), device.name, device.disabled, options.context, options.quantize, options.precision
    )
    sources = (Path(place) for name in _COMPILER for place in _folders_of(name))
    files = [
        *model_files(path),
        *sorted(file for source_folder in sources for file in source_folder.rglob("*.py")),
    ]
    version = _digest(device, winners(None, device), *map(_stamp, files))
    kept = folder / f"{short_name(source)[:_LONGEST_NAME]}-{purpose}-{version}.vkm"
    with suppress(ArtifactError):
        artifact = Artifact.read(kept)
        with suppress(OSError):
            # Only its time of access may change: a new mtime tells readers that it was overwritten.
            os.utime(kept, ns=(time.time_ns(), kept.stat().st_mtime_ns))
        return artifact
    artifact = _compile(path, device, options)
    with suppress(OSError, ArtifactError):
        folder.mkdir(parents=True, exist_ok=True)
        _evict(folder, purpose)
        options.progress("Saving", 0, 0)
        artifact.save(kept)
    return artifact


def _compile(path: Path, device: DeviceInfo, options: Options) -> Artifact:
    from pipeline._driver.compilation import Compilation

    # GGUF's weights stay the size that they are, so a model that cannot fit need not be compiled first.
    size = 0 if path.is_dir() or options.quantize else sum(file.stat().st_size for file in model_files(path))
    if size > device.memory:
        raise DeviceError(
            f"{path.name} takes {format_bytes(size)}, but {device.name} has {format_bytes(device.memory)} "
            "of memory. Choose a smaller model, or a file with fewer bits for each weight"
        )
    return Compilation(path, replace(options, target=device)).artifact()


def _evict(folder: Path, purpose: str) -> None:
    """Removes the artifacts that a new one outdates, and the least recently used past the limit."""
    for outdated in folder.glob(f"*-{purpose}-*.vkm"):
        outdated.unlink()
    total = 0
    for path in sorted(folder.glob("*.vkm"), key=lambda kept: -kept.stat().st_atime):
        total += path.stat().st_size
        if total > _MOST_KEPT_BYTES:
            path.unlink()


def _folders_of(package: str) -> Iterable[str]:
    spec = find_spec(package)
    return (spec and spec.submodule_search_locations) or ()


def _stamp(path: Path) -> tuple[str, int, int, int]:
    """The ctime shows a file that was replaced by a copy with the same mtime."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
