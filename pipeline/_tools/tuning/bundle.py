"""A bundle: cases in a file, which travels to a device that has only the runtime.

It is a ZIP file like an artifact's. `bundle.json` lists the cases, and names each shader, buffer and input by
its hash. Those are compressed, and stored once however many programs use them.
"""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._artifact.archive import Archive, write_archive
from pipeline._artifact.atomic import replacing
from pipeline._artifact.container import MAX_MANIFEST_BYTES
from pipeline._artifact.dtypes import ITEM_SIZES
from pipeline._artifact.files import naming_failures
from pipeline._artifact.hazards import with_barriers
from pipeline._artifact.manifest import Manifest, TensorInfo
from pipeline._artifact.records import from_json, parse_versioned, to_json
from pipeline._artifact.validation import MAX_BUFFER_BYTES
from pipeline._runtime.tuning_file import Config
from pipeline._tools.tuning.case import Candidate, Case
from pipeline_errors import ArtifactError, CompileError

FORMAT_NAME = "pipeline-bundle"
FORMAT_VERSION = 1
MAX_BYTES = 40_000_000

_INDEX = "bundle.json"
_BLOB = "blobs/{}.zlib"
# More than the ZIP's two headers for a member, or than the index needs besides its variants, for a case.
_OVERHEAD = 1000


@dataclass(frozen=True)
class _StoredCandidate:
    config: Config
    program: Manifest
    shaders: tuple[str, ...]
    # A blob for each buffer.
    data: tuple[str, ...]


@dataclass(frozen=True)
class _StoredCase:
    name: str
    variants: tuple[_StoredCandidate, ...]
    inputs: tuple[str, ...]
    tolerance: float
    weight: int
    expected: tuple[str, ...]


@dataclass(frozen=True)
class _BundleIndex:
    format: str
    version: int
    cases: tuple[_StoredCase, ...]


class _Blobs(dict[str, bytes]):
    def add(self, contents: bytes | memoryview) -> str:
        name = hashlib.sha256(contents).hexdigest()[:32]
        if _BLOB.format(name) not in self:
            self[_BLOB.format(name)] = zlib.compress(contents)
        return name

    def add_variant(self, variant: Candidate) -> _StoredCandidate:
        artifact = variant.build()
        data = tuple(self.add(artifact.data.get(n, b"")) for n in range(len(artifact.manifest.buffers)))
        return _StoredCandidate(
            variant.config, artifact.manifest, tuple(map(self.add, artifact.shaders)), data
        )

    def size(self) -> int:
        return sum(len(blob) + _OVERHEAD for blob in self.values())


def write_bundle(cases: Sequence[Case], path: Path, progress: Callable[[int, int], None]) -> int:
    """Returns how many variants fit in `MAX_BYTES`. The cases take turns, so each keeps its first ones."""
    blobs = _Blobs()
    arrays = [(tuple(map(blobs.add, case.inputs)), tuple(map(blobs.add, case.expected))) for case in cases]
    kept: list[list[_StoredCandidate]] = [[] for _ in cases]
    turns = sorted((rank, number) for number, case in enumerate(cases) for rank in range(len(case.variants)))
    index_size = sum(
        _OVERHEAD + len(to_json([case.name, names])) for case, names in zip(cases, arrays, strict=True)
    )
    for done, (rank, number) in enumerate(turns):
        progress(done, len(turns))
        more = _Blobs(blobs)
        try:
            variant = more.add_variant(cases[number].variants[rank])
        except CompileError:
            if rank == 0:
                raise
            continue
        index_size += len(to_json(variant)) + 1
        if index_size + more.size() >= MAX_BYTES:
            break
        blobs = more
        kept[number].append(variant)
    stored = tuple(
        _StoredCase(case.name, tuple(variants), inputs, case.tolerance, case.weight, expected)
        for case, variants, (inputs, expected) in zip(cases, kept, arrays, strict=True)
        if variants
    )
    with naming_failures("write", path), replacing(path) as file:
        write_archive(file, {_INDEX: to_json(_BundleIndex(FORMAT_NAME, FORMAT_VERSION, stored)), **blobs})
    return sum(map(len, kept))


def is_bundle(path: Path) -> bool:
    with naming_failures("read", path):
        return _INDEX in Archive(path)


def read_bundle(path: Path) -> list[Case]:
    """All of it is checked now, so that a long search does not meet a fault at its end."""
    with naming_failures("read the bundle", path):
        archive = Archive(path)
        if _INDEX not in archive:
            raise ArtifactError("it is another kind of file: `pipeline compile --tuning-bundle` writes one")
        text = bytes(archive.read(_INDEX, MAX_MANIFEST_BYTES))
        document = from_json(_BundleIndex, parse_versioned(text, FORMAT_NAME, FORMAT_VERSION), "bundle")
        return [_read_case(archive, case) for case in document.cases]


def _read_case(archive: Archive, case: _StoredCase) -> Case:
    variants = tuple(Candidate(each.config, partial(_read_program, archive, each)) for each in case.variants)
    inputs, expected = (tuple(_expand(archive, n) for n in names) for names in (case.inputs, case.expected))
    entries = [variant.build().manifest.entry_points for variant in variants]
    if not entries or not all(
        len(each) == 1
        and _fits(inputs, each[0].inputs)
        and (not expected or _fits(expected, each[0].outputs))
        for each in entries
    ):
        raise ArtifactError(f"the programs of {case.name!r} do not fit its arrays")
    return Case(case.name, variants, inputs, case.tolerance, case.weight, expected)


def _fits(patterns: Sequence[bytes], tensors: Sequence[TensorInfo]) -> bool:
    pairs = zip(patterns, tensors, strict=False)
    return len(patterns) == len(tensors) and all(len(p) % ITEM_SIZES[t.dtype] == 0 for p, t in pairs)


def _read_program(archive: Archive, variant: _StoredCandidate) -> Artifact:
    """The first bundles did not list their barriers."""
    shaders, data = ([_expand(archive, name) for name in names] for names in (variant.shaders, variant.data))
    return Artifact(with_barriers(variant.program), shaders, dict(enumerate(data)))


def _expand(archive: Archive, name: str) -> bytes:
    decompressor = zlib.decompressobj()
    try:
        contents = decompressor.decompress(archive.read(_BLOB.format(name)), MAX_BUFFER_BYTES)
    except zlib.error as error:
        raise ArtifactError(f"it is corrupted: {error}") from None
    if not decompressor.eof:
        raise ArtifactError("it is corrupted: a buffer is cut short, or past the limit")
    return contents
