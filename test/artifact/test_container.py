"""The artifact's file."""

import io
import json
import mmap
import os
import pickle
import resource
import zipfile

import numpy as np
import pytest

from pipeline._artifact import Artifact
from pipeline.runtime import load
from pipeline_errors import ArtifactError, UsageError
from support.broken import BROKEN_RULES, sound, write_broken
from support.command import command
from support.handmade import BIAS, FIRST_TOTAL, WEIGHTS, accumulator, biased, checked, program


@pytest.fixture
def path(tmp_path):
    program(checked()).save(tmp_path / "model.vkm")
    return tmp_path / "model.vkm"


def rewrite(path, change, compression=zipfile.ZIP_STORED, member="manifest.json"):
    """Edits a member as another tool would, with the checksums right. JSON is edited in place."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if member == "manifest.json":
        document = json.loads(members[member])
        change(document)
        members[member] = json.dumps(document)
    else:
        members[member] = change(members[member])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def setting(address, value):
    def change(document):
        *parents, last = (int(key) if key.isdigit() else key for key in address.split("."))
        for key in parents:
            document = document[key]
        document[last] = value

    return change


@pytest.mark.parametrize("build", [accumulator, sound])
def test_a_saved_artifact_reads_back_and_saves_to_the_same_bytes(tmp_path, build):
    artifact = build()
    artifact.save(tmp_path / "first.vkm")
    again = Artifact.read(tmp_path / "first.vkm")
    assert (again.manifest, again.shaders, again.data) == (artifact.manifest, artifact.shaders, artifact.data)
    again.save(tmp_path / "second.vkm")
    again.save(tmp_path / "first.vkm")
    assert (tmp_path / "first.vkm").read_bytes() == (tmp_path / "second.vkm").read_bytes()


def test_the_file_is_a_plain_zip_that_records_no_time(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert archive.namelist() == [
            "manifest.json",
            "program.bin",
            "kernels/0.spv",
            "buffers/0.bin",
            "buffers/1.bin",
        ]
        assert {info.date_time for info in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        assert archive.read("buffers/0.bin") == BIAS.tobytes()


def test_weights_are_mapped_and_aligned(path):
    artifact = Artifact.read(path)
    assert isinstance(artifact.data[WEIGHTS].obj, mmap.mmap)
    assert all(np.frombuffer(data, np.uint8).ctypes.data % 64 == 0 for data in artifact.data.values())


def test_a_full_disk_leaves_the_old_file(path):
    before, artifact, limits = path.read_bytes(), program(biased()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ArtifactError) as failure:
            artifact.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    failure.match(r"cannot write .*model\.vkm: File too large")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupt_leaves_the_old_file(path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        program(biased()).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_over_a_file_keeps_its_mode(path):
    path.chmod(0o600)
    Artifact.read(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_binary_stream_takes_the_same_bytes_as_a_file(path):
    artifact, stream = Artifact.read(path), io.BytesIO()
    stream.write(b"header")
    artifact.save(stream)
    assert stream.getvalue() == b"header" + path.read_bytes()
    with pytest.raises(UsageError, match="a path or an open binary stream"):
        artifact.save(io.StringIO())
    with pytest.raises(UsageError, match="give its path"):
        Artifact.read(stream)


def test_saving_through_a_link_or_into_a_pipe_keeps_it(path):
    link, pipe = path.with_name("link.vkm"), path.with_name("pipe")
    link.symlink_to(path)
    accumulator().save(link)
    assert link.is_symlink()
    assert Artifact.read(path).manifest == accumulator().manifest
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    accumulator().save(pipe)
    assert pipe.is_fifo()
    assert os.read(reader, 1 << 16) == path.read_bytes()
    os.close(reader)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: (path.unlink(), path.mkdir()), "not a regular file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(pickle.dumps(BIAS)), "another kind of file"),
        (lambda path: np.savez(path.open("wb"), x=BIAS), "another kind of ZIP file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(BIAS.tobytes(), (BIAS + 1).tobytes())),
            "buffers/0.bin does not match its checksum",
        ),
        (lambda path: rewrite(path, lambda document: None, zipfile.ZIP_DEFLATED), "compressed"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(runtime, path, damage, message):
    damage(path)
    with pytest.raises(ArtifactError, match=f"model.vkm: .*{message}"):
        runtime.read(path)


@pytest.mark.parametrize(("address", "value", "message"), BROKEN_RULES)
def test_a_program_that_breaks_a_rule_is_refused(runtime, path, address, value, message):
    write_broken(path, address, value)
    with pytest.raises(ArtifactError, match=message):
        runtime.read(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda words: words[:-8], "cut short"),
        (lambda words: words + bytes(8), "followed by other bytes"),
        (lambda words: words[:8] + b"\2" + words[9:], "not of format version 3"),
        (lambda words: words.replace(b"portable\0", b"portable!"), "text with no end"),
        (lambda words: words.replace(b"portable", b"port\0ble"), "an early one"),
        (lambda words: words.replace(b"portable", b"port\xe4ble"), "not UTF-8"),
        (lambda words: words[:-8] + (2).to_bytes(8, "little"), "buffers/2.bin is missing"),
    ],
)
def test_a_flat_member_that_does_not_parse_is_refused(runtime, path, change, message):
    rewrite(path, change, member="program.bin")
    with pytest.raises(ArtifactError, match=message):
        runtime.read(path)


ENTRY = "reports.entry_points.0"


@pytest.mark.parametrize(
    ("address", "value", "message"),
    [
        ("version", 4, "format version 4, which is newer than this release's 3"),
        ("version", "2", "no format version"),
        ("format", "other", "its format is not pipeline-artifact"),
    ],
)
def test_another_format_is_refused(runtime, path, address, value, message):
    rewrite(path, setting(address, value))
    with pytest.raises(ArtifactError, match=message):
        runtime.read(path)


def test_members_past_the_limits_of_plain_zip_are_found(runtime, path, monkeypatch, driver):
    program(biased()).save(path)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rewrite(path, lambda document: None)
    assert b"PK\6\6" in path.read_bytes()
    assert runtime.load(path)(np.zeros(4, np.int32)).tolist() == BIAS[:4].tolist()


@pytest.mark.parametrize(
    ("address", "value", "message"),
    [
        ("reports", [], "reports do not fit"),
        (f"{ENTRY}.dispatches", [], "reports do not fit"),
        (f"{ENTRY}.dispatches.0", {}, r"dispatches\[0\] lacks name"),
        (f"{ENTRY}.dispatches.0.reads", [0], "a value that does not exist"),
    ],
)
def test_reports_that_break_a_rule_are_refused(path, address, value, message):
    rewrite(path, setting(address, value))
    with pytest.raises(ArtifactError, match=message):
        Artifact.read(path)


@pytest.mark.parametrize("key", ["colour", "name"])
def test_keys_from_a_later_release_are_skipped_and_reports_change_no_run(path, key):
    rewrite(path, setting(f"{ENTRY}.{key}", "red"))
    assert Artifact.read(path).manifest == program(checked()).manifest


def test_attachments_are_saved_and_an_upgrade_keeps_them(tmp_path):
    plain, attachments = program(checked()), {"words.json": b"[]", "empty": b""}
    Artifact(plain.manifest, plain.shaders, plain.data, attachments).save(tmp_path / "model.vkm")
    command("upgrade", tmp_path / "model.vkm", "-o", tmp_path / "new.vkm").succeeded()
    assert Artifact.read(tmp_path / "new.vkm").attachments == attachments
    assert zipfile.ZipFile(tmp_path / "new.vkm").read("attachments/words.json") == b"[]"


def test_an_artifact_outlives_its_file_but_is_not_used_once_that_is_written_over(driver, tmp_path):
    path = tmp_path / "model.vkm"
    accumulator().save(path)
    replaced = Artifact.read(path)
    replaced.save(path)
    overwritten = Artifact.read(path)
    path.write_bytes(b"something else")
    for use in (lambda: load(overwritten), lambda: overwritten.save(tmp_path / "copy.vkm")):
        with pytest.raises(ArtifactError, match="has been written to since it was read"):
            use()
    assert load(replaced)["peek"]().tolist() == FIRST_TOTAL.tolist()
