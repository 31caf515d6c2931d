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
from pipeline_errors import ArtifactError, UsageError
from support.handmade import BIAS, WEIGHTS, accumulator, biased, checked, program


@pytest.fixture
def path(tmp_path):
    program(checked()).save(tmp_path / "model.vkm")
    return tmp_path / "model.vkm"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Edits the manifest as another tool would, with the checksums right."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["manifest.json"])
    change(document)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in (members | {"manifest.json": json.dumps(document)}).items():
            archive.writestr(name, contents)


def setting(address, value):
    def change(document):
        *parents, last = (int(key) if key.isdigit() else key for key in address.split("."))
        for key in parents:
            document = document[key]
        document[last] = value

    return change


def test_a_saved_artifact_reads_back_and_saves_to_the_same_bytes(tmp_path):
    artifact = accumulator()
    artifact.save(tmp_path / "first.vkm")
    again = Artifact.read(tmp_path / "first.vkm")
    assert (again.manifest, again.shaders, again.data) == (artifact.manifest, artifact.shaders, artifact.data)
    again.save(tmp_path / "second.vkm")
    again.save(tmp_path / "first.vkm")
    assert (tmp_path / "first.vkm").read_bytes() == (tmp_path / "second.vkm").read_bytes()


def test_the_file_is_a_plain_zip_that_records_no_time(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert archive.namelist() == ["manifest.json", "kernels/0.spv", "buffers/0.bin", "buffers/1.bin"]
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
def test_a_bad_file_is_named_with_its_fault(path, damage, message):
    damage(path)
    with pytest.raises(ArtifactError, match=f"model.vkm: .*{message}"):
        Artifact.read(path)


ENTRY = "program.entry_points.0"


@pytest.mark.parametrize(
    ("address", "value", "message"),
    [
        ("version", 2, "format version 2, which is newer than this release's 1"),
        ("version", "1", "no format version"),
        ("format", "other", "its format is not pipeline-artifact"),
        ("data", [0, 2], "buffers/2.bin is missing"),
        ("program", [], "manifest.program is not an object"),
        ("program.buffers.0", {"kind": "weights"}, r"buffers\[0\] lacks size"),
        ("program.buffers.0.kind", "code", "is not one of weights, state, arena"),
        ("program.buffers.0.size", 8, "larger than the buffer"),
        ("program.buffers.2.size", -4, "is not a whole number"),
        ("program.buffers.2.size", 1 << 50, "past the limit of 4 GiB"),
        ("program.buffers", [{"kind": "arena", "size": 1 << 32}] * 65, "past the limit of 256 GiB"),
        ("program.kernels.0.subgroup", 12, "not a power of two"),
        ("program.entry_points", [], "no entry point"),
        (f"{ENTRY}.inputs.0.dtype", "object", "unknown type 'object'"),
        (f"{ENTRY}.inputs.0.shape", [2], "larger than its span"),
        (f"{ENTRY}.inputs.0.shape", [1] * 33, "limit of 32 dimensions"),
        (f"{ENTRY}.inputs.0.shape", [0, 1 << 62], "dimensions past the limit"),
        (f"{ENTRY}.inputs.0.span.buffer", 0, "outside the arena"),
        (f"{ENTRY}.outputs.0.span.buffer", 3, "a buffer that does not exist"),
        (f"{ENTRY}.outputs.0.span.offset", 2, "not aligned"),
        (f"{ENTRY}.checks.0.span.size", 0, "smaller than a word"),
        (f"{ENTRY}.dispatches.0.kernel", 1, "a kernel that does not exist"),
        (f"{ENTRY}.dispatches.0.grid", [1, 1], "not a list of 3"),
        (f"{ENTRY}.dispatches.0.reads", [0], "a value that does not exist"),
        (f"{ENTRY}.dispatches.0.bindings.0.span.offset", 4096, "ends past its buffer"),
        (f"{ENTRY}.dispatches.0.bindings.2.span.buffer", 0, "writes to weights"),
    ],
)
def test_a_manifest_that_breaks_a_rule_is_refused(path, address, value, message):
    rewrite(path, setting(address, value))
    with pytest.raises(ArtifactError, match=message):
        Artifact.read(path)


def test_keys_from_a_later_release_are_skipped(path):
    rewrite(path, setting(f"{ENTRY}.colour", "red"))
    assert Artifact.read(path).manifest == program(checked()).manifest
