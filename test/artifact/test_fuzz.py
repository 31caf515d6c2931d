"""A seeded fuzzer of the reader. For the long run: python test/artifact/test_fuzz.py 20000"""

import json
import random
import re
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._artifact.archive import write_archive
from pipeline._artifact.container import MANIFEST
from pipeline_errors import ArtifactError

ORIGINAL = Path(__file__).with_name("version_1.vkm")
ODD_VALUES = (None, True, -1, 0, 3, 1 << 31, 1 << 70, 0.5, float("nan"), "", "int8", [], [[]], [0] * 40, {})


def damage(data, draw):
    """Half of the damage goes to the ZIP's headers, which are a small part of the file."""
    data = bytearray(data)
    headers = [found.start() for found in re.finditer(b"PK", bytes(data))]
    for _ in range(draw.choice((1, 1, 1, 2, 8))):
        at = draw.choice(headers) + draw.randrange(60) if draw.random() < 0.5 else draw.randrange(len(data))
        at, size = min(at, len(data) - 1), draw.choice((1, 2, 4, 8, 100))
        match draw.randrange(7):
            case 0 | 1:
                data[at] ^= 1 << draw.randrange(8)
            case 2:
                data[at : at + size] = draw.choice((draw.randbytes(size), bytes(size), b"\xff" * size))
            case 3:
                del data[at + 1 :]
            case 4:
                del data[at + 1 : at + 1 + size]
            case 5:
                data[at:at] = draw.randbytes(size)
            case 6:
                source = draw.randrange(len(data))
                data[at : at + size] = data[source : source + size]
    return data


def contents(artifact):
    return artifact.manifest, artifact.shaders, {index: bytes(data) for index, data in artifact.data.items()}


def fuzz_bytes(count, folder):
    """A damaged file is refused, or else the damage missed everything that is read."""
    original, expected, outcomes = ORIGINAL.read_bytes(), contents(Artifact.read(ORIGINAL)), Counter()
    for seed in range(count):
        (folder / "damaged.vkm").write_bytes(damage(original, random.Random(seed)))
        try:
            found = contents(Artifact.read(folder / "damaged.vkm"))
        except ArtifactError:
            outcomes["refused"] += 1
        else:
            assert found == expected, f"seed {seed}"
            outcomes["unharmed"] += 1
    return outcomes


def slots(document):
    pending = [document]
    while pending:
        node = pending.pop()
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                pending.append(node[key])


def fuzz_manifest(count, folder):
    """Here the checksums are right. A manifest that passes keeps every span inside its buffer."""
    outcomes = Counter()
    with zipfile.ZipFile(ORIGINAL) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for seed in range(count):
        draw, document = random.Random(seed), json.loads(members[MANIFEST])
        node, key = draw.choice(list(slots(document)))
        if draw.random() < 0.2:
            del node[key]
        else:
            node[key] = draw.choice(ODD_VALUES)
        with (folder / "edited.vkm").open("wb") as file:
            write_archive(file, members | {MANIFEST: json.dumps(document).encode()})
        try:
            manifest = Artifact.read(folder / "edited.vkm").manifest
        except ArtifactError:
            outcomes["refused"] += 1
            continue
        outcomes["valid"] += 1
        for entry in manifest.entry_points:
            bindings = [binding for dispatch in entry.dispatches for binding in dispatch.bindings]
            for span in (item.span for item in (*bindings, *entry.inputs, *entry.outputs, *entry.checks)):
                assert 0 <= span.offset <= span.offset + span.size <= manifest.buffers[span.buffer].size
    return outcomes


def test_damaged_files_never_crash_or_read_as_something_else(tmp_path):
    assert fuzz_bytes(1000, tmp_path)["refused"] > 700


def test_damaged_manifests_never_crash_or_reach_outside_a_buffer(tmp_path):
    assert fuzz_manifest(500, tmp_path)["refused"] > 300


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(fuzz_bytes(int(sys.argv[1]), Path(scratch)), fuzz_manifest(int(sys.argv[1]), Path(scratch)))
