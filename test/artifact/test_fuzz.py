"""A seeded fuzzer of the reader. For the long run: PYTHONPATH=test python test/artifact/test_fuzz.py 20000"""

import json
import random
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._artifact.archive import write_archive
from pipeline._artifact.container import MANIFEST
from pipeline_errors import ArtifactError
from support.broken import damage

ORIGINAL = Path(__file__).with_name("version_1.vkm")
ODD_VALUES = (None, True, -1, 0, 3, 1 << 31, 1 << 70, 0.5, float("nan"), "", "int8", [], [[]], [0] * 40, {})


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
