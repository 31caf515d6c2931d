"""Artifacts of every format and with every kind of record, and seeded ways to damage them."""

import io
import json
import re
import struct
import zipfile
from dataclasses import replace

from pipeline._artifact import Artifact
from pipeline._artifact.archive import write_archive
from pipeline._artifact.container import FORMAT_VERSION
from support.broken import edited, sound
from support.handmade import accumulator, changing, checked, language_model, program
from support.handmade_controls import branching, counting_down, prefix, repeating, triangle
from support.tools import ROOT

STORED = ROOT / "test/artifact"
ODD_WORDS = (
    -1, 0, 1, 2, 3, 4, 7, 33, 256, 4096, 2**31, 2**32, 2**32 + 4, 2**62, 2**63 - 4, 2**63 - 1, -(2**63),
)  # fmt: skip
ODD_VALUES = (None, True, -1, 0, 3, 1 << 31, 1 << 70, 0.5, float("nan"), "", "int8", [], [[]], [0] * 40, {})


def rich():
    """Has every kind of record."""
    artifact = sound()
    entries = (
        *artifact.manifest.entry_points,
        replace(checked(), name="café"),
        replace(changing(), name="changing"),
        replace(branching(), name="branching"),
        edited(replace(repeating(), name="repeating"), "inputs.1.shape", (66,)),
        *accumulator().manifest.entry_points,
    )
    return Artifact(replace(artifact.manifest, entry_points=entries), artifact.shaders, artifact.data)


def looping():
    """Is mostly controls. One loop reads its word from an input, so it goes on even where no kernel runs."""
    endless = counting_down(most=3)
    endless = edited(endless, "controls.0.span", endless.inputs[1].span)
    entries = (triangle(), prefix(), repeating(outer=2), endless)
    return program(*(replace(entry, name=str(number)) for number, entry in enumerate(entries)))


def originals():
    """The bytes of each file, by a name."""
    versions = range(1, FORMAT_VERSION + 1)
    stored = {f"format {version}": (STORED / f"version_{version}.vkm").read_bytes() for version in versions}
    made = {"every record": rich(), "controls": looping(), "language model": language_model()}
    return stored | {name: saved(artifact) for name, artifact in made.items()}


def saved(artifact):
    artifact.save(stream := io.BytesIO())
    return stream.getvalue()


def members_of(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archived(members):
    """With the right checksums."""
    write_archive(stream := io.BytesIO(), members)
    return stream.getvalue()


def damage(data, draw):
    """Half of the damage goes to the ZIP's headers, which are a small part of the file."""
    data = bytearray(data)
    headers = [found.start() for found in re.finditer(b"PK", bytes(data))] or [0]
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


def damage_words(program, draw):
    words = list(struct.unpack(f"<{len(program) // 8}q", program))
    for _ in range(draw.choice((1, 1, 1, 2, 4))):
        at = draw.randrange(len(words))
        near = words[at] ^ 1 << draw.randrange(draw.choice((4, 12, 63)))
        words[at] = draw.choice((near, near, draw.choice(ODD_WORDS), draw.choice(words)))
    return struct.pack(f"<{len(words)}q", *words)


def damage_json(text, draw):
    """Deletes one value, or replaces it. It descends level by level, so long lists hide no key."""
    node = document = json.loads(text)
    while True:
        key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and draw.random() < 0.85):
            break
        node = node[key]
    if draw.random() < 0.2:
        del node[key]
    else:
        node[key] = draw.choice(ODD_VALUES)
    return json.dumps(document).encode()
