"""Where each part of a program lies in an archive. docs/artifact-format.md describes it for other readers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline._artifact.archive import Archive
from pipeline._artifact.manifest import Manifest
from pipeline._artifact.records import from_json, parse_versioned, to_json
from pipeline_errors import ArtifactError

FORMAT_NAME = "pipeline-artifact"
FORMAT_VERSION = 1
MAX_MANIFEST_BYTES = 256 << 20
MANIFEST = "manifest.json"

_SHADER = "kernels/{}.spv"
_DATA = "buffers/{}.bin"


@dataclass(frozen=True)
class _Document:
    format: str
    version: int
    # The buffers that have data. Listing them tells a lost member from a buffer of zeros.
    data: tuple[int, ...]
    program: Manifest


def to_members(
    manifest: Manifest, shaders: Sequence[bytes], data: Mapping[int, memoryview]
) -> dict[str, bytes | memoryview]:
    document = _Document(FORMAT_NAME, FORMAT_VERSION, tuple(sorted(data)), manifest)
    return {
        MANIFEST: to_json(document),
        **{_SHADER.format(index): code for index, code in enumerate(shaders)},
        **{_DATA.format(index): data[index] for index in document.data},
    }


def from_members(archive: Archive) -> tuple[Manifest, list[bytes], dict[int, memoryview]]:
    if MANIFEST not in archive:
        raise ArtifactError(f"it is corrupted, or another kind of ZIP file: there is no {MANIFEST}")
    text = bytes(archive.read(MANIFEST, MAX_MANIFEST_BYTES))
    document = from_json(_Document, parse_versioned(text, FORMAT_NAME, FORMAT_VERSION), "manifest")
    kernels = range(len(document.program.kernels))
    shaders = [bytes(archive.read(_SHADER.format(index))) for index in kernels]
    data = {index: archive.read(_DATA.format(index)) for index in dict.fromkeys(document.data)}
    return document.program, shaders, data
