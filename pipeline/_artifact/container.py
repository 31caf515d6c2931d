"""Where each part of a program lies in an archive. docs/artifact-format.md describes it for other readers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pipeline._artifact.archive import Archive
from pipeline._artifact.flat import flatten, joined, reports, unflatten
from pipeline._artifact.hazards import with_barriers
from pipeline._artifact.manifest import Manifest
from pipeline._artifact.records import from_json, parse_versioned, to_json
from pipeline_errors import ArtifactError

FORMAT_NAME = "pipeline-artifact"
FORMAT_VERSION = 3
MAX_MANIFEST_BYTES = 256 << 20
MANIFEST = "manifest.json"
PROGRAM = "program.bin"

SHADER = "kernels/{}.spv"
DATA = "buffers/{}.bin"
ATTACHMENT = "attachments/{}"

_Data = TypeVar("_Data")


@dataclass(frozen=True)
class _Whole:
    """All of a program as JSON, which is how version 1 held it."""

    # The buffers that have data. Listing them tells a lost member from a buffer of zeros.
    data: tuple[int, ...]
    program: Manifest
    attachments: tuple[str, ...] = ()


def to_members(
    manifest: Manifest,
    shaders: Sequence[bytes],
    data: Mapping[int, _Data],
    attachments: Mapping[str, bytes] | None = None,
) -> dict[str, bytes | _Data]:
    listed = {"attachments": list(attachments)} if attachments else {}
    return {
        MANIFEST: _document(reports=reports(manifest), **listed),
        PROGRAM: flatten(FORMAT_VERSION, manifest, sorted(data)),
        **{SHADER.format(index): code for index, code in enumerate(shaders)},
        **{DATA.format(index): data[index] for index in sorted(data)},
        **{ATTACHMENT.format(name): contents for name, contents in (attachments or {}).items()},
    }


def to_loose_files(
    manifest: Manifest, shaders: Sequence[bytes], data: Mapping[int, memoryview]
) -> dict[str, bytes | memoryview]:
    """The members, with a manifest that spells out the program too, for an engine that reads JSON."""
    whole = _document(data=sorted(data), program=manifest, reports=reports(manifest))
    return to_members(manifest, shaders, data) | {MANIFEST: whole}


def from_members(archive: Archive) -> tuple[Manifest, list[bytes], dict[int, memoryview], dict[str, bytes]]:
    document = _read_document(archive)
    if document["version"] > 1:
        program, indices = unflatten(archive.read(PROGRAM, MAX_MANIFEST_BYTES), document["version"])
        document |= {"data": indices, "program": joined(program, document.get("reports"))}
    whole = from_json(_Whole, document, "manifest")
    manifest = whole.program if document["version"] > 1 else with_barriers(whole.program)
    shaders = [bytes(archive.read(SHADER.format(index))) for index in range(len(manifest.kernels))]
    data = {index: archive.read(DATA.format(index)) for index in dict.fromkeys(whole.data)}
    attachments = {name: bytes(archive.read(ATTACHMENT.format(name))) for name in whole.attachments}
    return manifest, shaders, data, attachments


def format_version(archive: Archive) -> int:
    return int(_read_document(archive)["version"])


def _document(**contents: object) -> bytes:
    return to_json({"format": FORMAT_NAME, "version": FORMAT_VERSION, **contents})


def _read_document(archive: Archive) -> dict[str, Any]:
    if MANIFEST not in archive:
        raise ArtifactError(f"it is corrupted, or another kind of ZIP file: there is no {MANIFEST}")
    return parse_versioned(bytes(archive.read(MANIFEST, MAX_MANIFEST_BYTES)), FORMAT_NAME, FORMAT_VERSION)
