"""A bundle: small programs with their inputs, which travel to a device that has only the runtime.

It is a ZIP file like an artifact's. `bundle.json` lists the cases, and names each shader, buffer and array by
its hash. Those are compressed, and stored once however many programs use them.
"""

import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.archive import Archive, write_archive
from pipeline._artifact.atomic import replacing
from pipeline._artifact.container import MAX_MANIFEST_BYTES
from pipeline._artifact.dtypes import ITEM_SIZES
from pipeline._artifact.files import naming_failures
from pipeline._artifact.manifest import Manifest, Tensor
from pipeline._artifact.records import from_json, parse_versioned, to_json
from pipeline._artifact.validation import MAX_BUFFER_BYTES
from pipeline._tuning.results import Config
from pipeline.runtime._arrays import Array, view_as
from pipeline_errors import ArtifactError

FORMAT_NAME = "pipeline-bundle"
FORMAT_VERSION = 1

_INDEX = "bundle.json"
_BLOB = "blobs/{}.zlib"


@dataclass(frozen=True)
class Variant:
    """One way to compute a case. `data` has a blob for each buffer."""

    config: Config
    program: Manifest
    shaders: tuple[str, ...]
    data: tuple[str, ...]


@dataclass(frozen=True)
class Case:
    """Variants that must agree on the same inputs. The first is the default."""

    name: str
    variants: tuple[Variant, ...]
    inputs: tuple[str, ...]
    # The relative L2 error allowed in a float result. An integer may be one apart unless this is 0.
    tolerance: float
    # How often the model runs it.
    uses: int = 1
    # Where there is no independent answer, the default's counts.
    expected: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Document:
    format: str
    version: int
    cases: tuple[Case, ...]


class Bundle:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._blobs: dict[str, bytes | memoryview] = {}

    @property
    def size(self) -> int:
        """The bytes of the blobs, which is nearly all of the file."""
        return sum(map(len, self._blobs.values()))

    def add_variant(self, config: Config, artifact: Artifact) -> Variant:
        buffers = range(len(artifact.manifest.buffers))
        data = tuple(self._add(artifact.data.get(index, b"")) for index in buffers)
        return Variant(config, artifact.manifest, tuple(map(self._add, artifact.shaders)), data)

    def add_arrays(self, arrays: Sequence[Array]) -> tuple[str, ...]:
        return tuple(self._add(array.tobytes()) for array in arrays)

    def artifact(self, variant: Variant) -> Artifact:
        shaders = [self._expand(name) for name in variant.shaders]
        return Artifact(variant.program, shaders, dict(enumerate(map(self._expand, variant.data))))

    def inputs(self, case: Case) -> list[Array]:
        return self._arrays(case.inputs, self.artifact(case.variants[0]).manifest.entry_points[0].inputs)

    def expected(self, case: Case) -> list[Array]:
        return self._arrays(case.expected, self.artifact(case.variants[0]).manifest.entry_points[0].outputs)

    def save(self, path: Path) -> None:
        index = to_json(_Document(FORMAT_NAME, FORMAT_VERSION, tuple(self.cases)))
        blobs = {_BLOB.format(name): blob for name, blob in self._blobs.items()}
        with naming_failures("write", path), replacing(path) as file:
            write_archive(file, {_INDEX: index, **blobs})

    @staticmethod
    def is_at(path: Path) -> bool:
        with naming_failures("read", path):
            return _INDEX in Archive(path)

    @staticmethod
    def read(path: Path) -> "Bundle":
        with naming_failures("read the bundle", path):
            archive, bundle = Archive(path), Bundle()
            if _INDEX not in archive:
                raise ArtifactError(
                    "it is another kind of file: `pipeline compile --tuning-bundle` writes one"
                )
            text = bytes(archive.read(_INDEX, MAX_MANIFEST_BYTES))
            document = from_json(_Document, parse_versioned(text, FORMAT_NAME, FORMAT_VERSION), "bundle")
            for case in document.cases:
                if not case.variants:
                    raise ArtifactError(f"the case {case.name!r} has no program")
                names = [name for variant in case.variants for name in variant.shaders + variant.data]
                for name in dict.fromkeys([*names, *case.inputs, *case.expected]):
                    bundle._blobs[name] = archive.read(_BLOB.format(name))
                bundle.cases.append(case)
            return bundle

    def _add(self, contents: bytes | memoryview) -> str:
        name = hashlib.sha256(contents).hexdigest()[:32]
        if name not in self._blobs:
            self._blobs[name] = zlib.compress(contents)
        return name

    def _expand(self, name: str) -> bytes:
        decompressor = zlib.decompressobj()
        try:
            contents = decompressor.decompress(self._blobs[name], MAX_BUFFER_BYTES)
        except zlib.error as error:
            raise ArtifactError(f"the bundle is corrupted: {error}") from None
        if not decompressor.eof:
            raise ArtifactError("the bundle is corrupted: a buffer is cut short, or past the limit")
        return contents

    def _arrays(self, names: Sequence[str], tensors: Sequence[Tensor]) -> list[Array]:
        blobs = [np.frombuffer(self._expand(name), np.uint8) for name in names]
        if [len(blob) for blob in blobs] != [math.prod(t.shape) * ITEM_SIZES[t.dtype] for t in tensors]:
            raise ArtifactError("the bundle is corrupted: a case's arrays do not fit its program")
        return [view_as(blob, t.shape, t.dtype) for blob, t in zip(blobs, tensors, strict=True)]
