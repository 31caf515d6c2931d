"""A tuning bundle: a file of candidate kernels, to be timed on a device that has only the runtime.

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
# An upper bound on the bytes of a member's ZIP headers, and on those of a case in the index without its
# candidates.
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
    # The file's key for the candidates.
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

    def add_candidate(self, candidate: Candidate) -> _StoredCandidate:
        artifact = candidate.build()
        data = tuple(self.add(artifact.data.get(n, b"")) for n in range(len(artifact.manifest.buffers)))
        return _StoredCandidate(
            candidate.config, artifact.manifest, tuple(map(self.add, artifact.shaders)), data
        )

    def size(self) -> int:
        return sum(len(blob) + _OVERHEAD for blob in self.values())


def write_bundle(cases: Sequence[Case], path: Path, progress: Callable[[int, int], None]) -> int:
    """Returns how many candidates fit in `MAX_BYTES`. Each case adds one in turn, in order."""
    blobs = _Blobs()
    arrays = [(tuple(map(blobs.add, case.inputs)), tuple(map(blobs.add, case.expected))) for case in cases]
    kept: list[list[_StoredCandidate]] = [[] for _ in cases]
    turns = sorted(
        (rank, number) for number, case in enumerate(cases) for rank in range(len(case.candidates))
    )
    index_size = sum(
        _OVERHEAD + len(to_json([case.name, names])) for case, names in zip(cases, arrays, strict=True)
    )
    for done, (rank, number) in enumerate(turns):
        progress(done, len(turns))
        more = _Blobs(blobs)
        try:
            candidate = more.add_candidate(cases[number].candidates[rank])
        except CompileError:
            if rank == 0:
                raise
            continue
        index_size += len(to_json(candidate)) + 1
        if index_size + more.size() >= MAX_BYTES:
            break
        blobs = more
        kept[number].append(candidate)
    stored = tuple(
        _StoredCase(case.name, tuple(candidates), inputs, case.tolerance, case.weight, expected)
        for case, candidates, (inputs, expected) in zip(cases, kept, arrays, strict=True)
        if candidates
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
    candidates = tuple(
        Candidate(stored.config, partial(_read_program, archive, stored)) for stored in case.variants
    )
    inputs, expected = (tuple(_expand(archive, n) for n in names) for names in (case.inputs, case.expected))
    entries = [candidate.build().manifest.entry_points for candidate in candidates]
    if not entries or not all(
        len(entry_points) == 1
        and _fits(inputs, entry_points[0].inputs)
        and (not expected or _fits(expected, entry_points[0].outputs))
        for entry_points in entries
    ):
        raise ArtifactError(f"the programs of {case.name!r} do not fit its arrays")
    return Case(case.name, candidates, inputs, case.tolerance, case.weight, expected)


def _fits(patterns: Sequence[bytes], tensors: Sequence[TensorInfo]) -> bool:
    pairs = zip(patterns, tensors, strict=False)
    return len(patterns) == len(tensors) and all(len(p) % ITEM_SIZES[t.dtype] == 0 for p, t in pairs)


def _read_program(archive: Archive, candidate: _StoredCandidate) -> Artifact:
    """Some stored bundles list no barriers, so they are placed again."""
    shaders, data = (
        [_expand(archive, name) for name in names] for names in (candidate.shaders, candidate.data)
    )
    return Artifact(with_barriers(candidate.program), shaders, dict(enumerate(data)))


def _expand(archive: Archive, name: str) -> bytes:
    decompressor = zlib.decompressobj()
    try:
        contents = decompressor.decompress(archive.read(_BLOB.format(name)), MAX_BUFFER_BYTES)
    except zlib.error as error:
        raise ArtifactError(f"it is corrupted: {error}") from None
    if not decompressor.eof:
        raise ArtifactError("it is corrupted: a buffer is cut short, or past the limit")
    return contents
