"""Under ASan and UBSan, no damaged file and no failure crashes the library or leaks.

For the long run: make test-c-runtime
"""

import random
import struct
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from pipeline._artifact import Artifact
from pipeline._c_runtime import SOURCES
from pipeline_errors import ArtifactError
from support.drivers import SWIFTSHADER
from support.fuzzing import STORED, archived, damage, damage_words, members_of, originals, rich, saved
from support.marks import repeats
from support.tools import require_program, run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stress(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stress")
    files = [source for source in sorted(SOURCES.glob("src/*.c")) if not source.name.startswith("system")]
    (folder / "all.c").write_text("".join(f'#include "{source}"\n' for source in files))
    flags = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    units = [folder / "all.c", SOURCES / "src/system_posix.c", HERE / "idle_driver.c", HERE / "stress.c"]
    linking = ["-Wl,--wrap=calloc,--wrap=realloc", "-o", folder / "stress"]
    run(require_program("gcc"), *flags, "-I", SOURCES / "include", *units, *linking)
    return folder / "stress"


@pytest.fixture
def path(tmp_path):
    rich().save(tmp_path / "model.vkm")
    return tmp_path / "model.vkm"


def damaged(members, draw, is_repaired):
    """Damage to a member, whose checksum is then repaired, or else to the file."""
    name = draw.choice(["program.bin", draw.choice(list(members))])
    if is_repaired and draw.random() < 0.75:
        members = members | {"program.bin": damage_words(members["program.bin"], draw)}
    elif is_repaired:
        members = members | {name: bytes(damage(members[name], draw))}
    return archived(members) if is_repaired else bytes(damage(archived(members), draw))


def python_opens(path):
    """None if it objects only to the reports, which C does not parse."""
    try:
        return bool(Artifact.read(path))
    except ArtifactError as error:
        return None if any(word in str(error) for word in ("JSON", "reports")) else False


@pytest.mark.parametrize("count", repeats([600, 125_000], quick=[600]))
def test_damaged_artifacts_do_no_harm_and_both_runtimes_refuse_the_same(stress, count, tmp_path):
    # C reads a file of format 1 only once it is upgraded.
    files = originals() | {"format 1": saved(Artifact.read(STORED / "version_1.vkm"))}
    archives = list(map(members_of, files.values()))
    path, outcomes = tmp_path / "damaged.vkm", Counter()
    with subprocess.Popen([stress, "damaged"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for seed in range(count):
            members, is_repaired = archives[seed // 2 % len(archives)], seed % 7 > 0
            contents = damaged(members, random.Random(seed), is_repaired)
            child.stdin.write(struct.pack("<Q", len(contents)) + contents)
            child.stdin.flush()
            outcome = child.stdout.readline().decode().strip()
            assert outcome, f"seed {seed} crashed"
            outcomes[outcome] += 1
            # Python's zipfile overlooks some damage to the directory.
            if members["manifest.json"] in contents and (is_repaired or outcome != "refused"):
                path.write_bytes(contents)
                assert python_opens(path) in (None, outcome != "refused"), f"seed {seed}: {outcome}"
    print(outcomes)
    assert child.returncode == 0
    assert min(outcomes[kind] for kind in ("refused", "opened", "ran")) > count / 50


def test_any_allocation_or_call_of_the_driver_may_fail(stress, path):
    assert int(run(stress, "failing", path)) > 400


@pytest.mark.parametrize("count", repeats([20, 1000], quick=[20]))
def test_loading_and_freeing_leaks_nothing(stress, path, count, use_driver):
    """On SwiftShader, since lavapipe has leaks of its own."""
    use_driver(SWIFTSHADER, validate=False)
    run(stress, "cycles", path, count)


def test_threads_share_a_device_and_an_artifact(stress, path, driver, monkeypatch):
    """The validation layer reports a queue that two threads use at once. It has leaks of its own."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    run(stress, "threads", path)
