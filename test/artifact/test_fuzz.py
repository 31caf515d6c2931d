"""Seeded fuzzers of the Python reader, over every format. `make test-models` runs them for longer."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import pipeline
from pipeline._artifact import FORMAT_VERSION, Artifact
from pipeline._artifact.container import MANIFEST, PROGRAM
from pipeline._artifact.formulas import at_sizes, shapes_toward
from pipeline._artifact.language import LANGUAGE_FILE, PIECES_FILE, TOKENIZER_FILE
from pipeline.runtime import Device
from pipeline_errors import ArtifactError, InputError, PipelineError
from support.fuzzing import archived, damage, damage_json, damage_words, members_of, originals
from support.handmade import language_model
from support.marks import repeats

NAMES = [*(f"format {version}" for version in range(1, FORMAT_VERSION + 1)), "every record", "language model"]
COUNTS = repeats([150, 5000], quick=[150])


@pytest.fixture
def read(tmp_path):
    """The artifact that a file holds, or None if the file is refused."""

    def read_file(contents):
        (path := tmp_path / "model.vkm").unlink(missing_ok=True)
        path.write_bytes(contents)
        with suppress(ArtifactError):
            return Artifact.read(path)

    return read_file


def contents_of(artifact):
    return artifact.manifest, artifact.shaders, dict(artifact.data), artifact.attachments


def check_spans(manifest):
    """At both ends of its ranges, a call stays inside the buffers and the largest grids, or is refused."""
    for entry in manifest.entry_points:
        bindings = [binding for dispatch in entry.dispatches for binding in dispatch.bindings]
        records = (*bindings, *entry.inputs, *entry.produced, *entry.checks, *entry.sizes, *manifest.state)
        for span in (record.span for record in records):
            assert 0 <= span.offset <= span.offset + span.size <= manifest.buffers[span.buffer].size
        for fraction in (0, 1):
            with suppress(ArtifactError, InputError):
                sized = at_sizes(entry, shapes_toward(entry, fraction))
                largest = [tensor.shape for tensor in entry.produced]
                largest += [entry.dispatches[position].grid for position in sized.positions]
                found = [tensor.shape for tensor in sized.entry.produced]
                found += [dispatch.grid for dispatch in sized.entry.dispatches]
                for sizes, limits in zip(found, largest, strict=True):
                    assert all(0 <= size <= limit for size, limit in zip(sizes, limits, strict=True))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_file_is_refused_or_reads_as_it_did(read, name, count):
    original = originals()[name]
    expected, refused = contents_of(read(original)), 0
    for seed in range(count):
        if artifact := read(damage(original, random.Random(seed))):
            assert contents_of(artifact) == expected, f"seed {seed}"
        else:
            refused += 1
    assert refused > count / 2


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_program_with_the_right_checksums_reaches_outside_no_buffer(read, name, count):
    members, outcomes = members_of(originals()[name]), Counter()
    for seed in range(count):
        member, change = (
            (PROGRAM, damage_words) if PROGRAM in members and seed % 3 else (MANIFEST, damage_json)
        )
        if artifact := read(archived(members | {member: change(members[member], random.Random(seed))})):
            check_spans(artifact.manifest)
        outcomes[bool(artifact)] += 1
    assert min(outcomes[True], outcomes[False]) > count / 50


def packaged_tokenizer():
    tokenizer = Tokenizer(models.BPE({"a": 0, "!": 1, "a!": 2, "\u0120": 3}, [("a", "!")]))
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<unk>"])
    return tokenizer.to_str().encode()


@pytest.mark.parametrize("count", repeats([60, 2000], quick=[60]))
@pytest.mark.parametrize("member", [LANGUAGE_FILE, PIECES_FILE, TOKENIZER_FILE])
def test_damaged_language_metadata_gives_a_reply_or_an_error_of_ours(driver, member, count):
    artifact, device, outcomes = language_model(), Device(), Counter()
    if member == TOKENIZER_FILE:
        del artifact.attachments[PIECES_FILE]
    original = artifact.attachments.get(member) or packaged_tokenizer()
    for seed in range(count):
        artifact.attachments[member] = bytes(
            (damage_json if seed % 4 else damage)(original, random.Random(seed))
        )
        try:
            with pipeline.LanguageModel(artifact, device, cache=False) as model:
                model.decode(range(8))
                "".join(model.chat("!", max_tokens=2, seed=0))
                "".join(model.generate("!", max_tokens=2, temperature=0))
            outcomes["replied"] += 1
        except PipelineError:
            outcomes["refused"] += 1
    assert min(outcomes["replied"], outcomes["refused"]) > count / 50
