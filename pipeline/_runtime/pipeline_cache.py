"""The driver's compiled kernels, kept on disk for a quick second start."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pipeline._artifact.atomic import replacing
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.vulkan import Handle, HandleScope, call, vk
from pipeline_errors import UsageError

MAX_FOLDER_BYTES = 512 << 20

_SUFFIX = ".vkcache"
_DIGEST_BYTES = 32
# A driver that caches nothing returns just Vulkan's header.
HEADER_BYTES = 32


def cache_folder(cache: bool | str | os.PathLike[str]) -> Path | None:
    """What the `cache` argument of a public function stands for."""
    if cache and not isinstance(cache, bool | str | os.PathLike):
        raise UsageError(f"cache is true, false or a folder, not {cache!r}")
    return default_folder() if cache is True else Path(cache) if cache else None


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quant-pipeline"


@contextmanager
def pipeline_cache(gpu: Gpu, shaders: Sequence[bytes], folder: Path | None) -> Iterator[Handle]:
    """A cache for these shaders, saved when the block ends. A folder that cannot be used only costs time."""
    if folder is None:
        yield vk.ffi.NULL
        return
    path = folder / (_key(gpu, shaders) + _SUFFIX)
    known = _read(path)
    contents = vk.ffi.from_buffer(known)
    with closing(HandleScope(gpu)) as scope:
        info = vk.VkPipelineCacheCreateInfo(initialDataSize=len(known), pInitialData=contents)
        cache = scope.create(gpu.handle, "PipelineCache", info)
        yield cache
        data = _contents(gpu, cache)
    if len(data) > max(len(known), HEADER_BYTES):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(hashlib.sha256(data).digest() + data)
            _drop_oldest(folder)


def _key(gpu: Gpu, shaders: Sequence[bytes]) -> str:
    digest = hashlib.sha256(bytes(gpu.adapter.properties.pipelineCacheUUID))
    digest.update(f"{gpu.adapter.info.name} {gpu.adapter.info.driver}".encode())
    for code in shaders:
        digest.update(code)
    return digest.hexdigest()[:32]


def _read(path: Path) -> bytes:
    """Drivers trust what they are given, so a file that fails its checksum counts as absent."""
    try:
        contents = path.read_bytes()
    except OSError:
        return b""
    digest, data = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else b""


def _contents(gpu: Gpu, cache: Handle) -> bytes:
    size = vk.ffi.new("size_t*")
    call("vkGetPipelineCacheData", gpu.handle, cache, size, vk.ffi.NULL)
    data = vk.ffi.new("char[]", size[0])
    call("vkGetPipelineCacheData", gpu.handle, cache, size, data)
    return bytes(vk.ffi.buffer(data, size[0]))


def _drop_oldest(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MAX_FOLDER_BYTES:
            path.unlink()
