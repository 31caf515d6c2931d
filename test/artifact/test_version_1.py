"""Every release must open and run this artifact of the first format."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline._cli.upgrade import upgrade
from support.command import command

VERSION_1 = Path(__file__).with_name("version_1.vkm")
WEIGHTS = (np.array([[-128, 2, 3], [4, 127, 6], [7, 8, -9], [10, -11, 12]]) - 1) * 0.5


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_artifact_of_format_version_1_runs(each_driver, tmp_path, upgraded):
    path = shutil.copy(VERSION_1, tmp_path)
    if upgraded:
        command("upgrade", path).succeeded()
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    with pipeline.load(path) as model:
        assert_array_equal(model["add"](x), x @ WEIGHTS)
        assert_array_equal(model["read"](rows=[1, 0, 1]), (10 + x @ WEIGHTS)[[1, 0, 1]])
        with pytest.raises(pipeline.InputError, match="out of range"):
            model["read"]([0, 2, 0])
        model.reset()
        assert_array_equal(model.state()["total"], np.full((2, 3), 10))


def test_an_upgrade_keeps_the_program_and_is_needed_once(tmp_path):
    new = tmp_path / "new.vkm"
    command("upgrade", VERSION_1, "-o", new).succeeded()
    before, after = pipeline.Artifact.read(VERSION_1), pipeline.Artifact.read(new)
    assert (after.manifest, after.shaders, after.data) == (before.manifest, before.shaders, before.data)
    assert not after.manifest.entry_points[0].dispatches[0].barrier
    assert "already has format version 3" in command("upgrade", new).succeeded()


def test_an_upgrade_unmaps_the_file_before_it_replaces_it_as_windows_demands(tmp_path, monkeypatch):
    path, was_mapped, replace = shutil.copy(VERSION_1, tmp_path), [], Path.replace

    def watched(self, target):
        was_mapped.append(str(target) in Path("/proc/self/maps").read_text())
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", watched)
    command("upgrade", path).succeeded()
    assert was_mapped == [False]


def test_an_upgrade_in_place_loses_no_member_that_the_user_added(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("LICENSE", "mine")
    before = path.read_bytes()
    command("upgrade", path).refused("LICENSE")
    command("upgrade", path, "-o", path).refused("LICENSE")
    command("upgrade", path, "-o", tmp_path / "new.vkm").succeeded()
    assert path.read_bytes() == before


def test_an_upgrade_may_go_to_standard_output(tmp_path, capfdbinary):
    upgrade(VERSION_1, Path("-"))
    (tmp_path / "new.vkm").write_bytes(capfdbinary.readouterr().out)
    assert "already has format version 3" in command("upgrade", tmp_path / "new.vkm").succeeded()
