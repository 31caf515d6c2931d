"""Installs as users make them, each in a new environment outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pipeline
from support.cases import CASES
from support.marks import repeats
from support.tools import ROOT, missing, run

PACKAGES = ["dialect_passes", "pipeline", "pipeline_errors", "pipeline_ir", "pipeline_kernels"]
CASE = CASES["linear_w4"]
INPUTS = CASE.path.with_suffix(".inputs.npz")


def find_python(version):
    for candidate in (ROOT / f".tools/python{version}/bin/python{version}", shutil.which(f"python{version}")):
        exists = candidate and Path(candidate).exists()
        if exists and subprocess.run([candidate, "--version"], capture_output=True).returncode == 0:
            return candidate
    return missing(f"Python {version}")


def install(*requirements):
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile", *requirements)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files of the working tree, committed to a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pipeline", "pipeline_errors", "pipeline_ir", "dialect_passes", "kernels"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_typed_packages_and_nothing_else(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert sorted({name.split("/")[0] for name in names if ".dist-info" not in name}) == PACKAGES
    assert {f"{package}/py.typed" for package in PACKAGES} <= set(names)


@pytest.mark.parametrize("version", repeats(["3.11", "3.12"], quick=["3.12"]))
def test_a_wheel_and_a_git_url_compile_and_run(version, wheel, repository, driver):
    run(find_python(version), "-m", "venv", "--without-pip", "env")
    for requirement in ([wheel], ["--force-reinstall", "--no-deps", f"git+{repository.as_uri()}"]):
        install(*requirement)
        run("env/bin/pipeline", "compile", CASE.path, "-o", "model.vkm")
        run("env/bin/pipeline", "run", "model.vkm", "--inputs", INPUTS, "--outputs", "out.npz")
        run("env/bin/pipeline", "inspect", "model.vkm", "--html", "--no-times")
        with np.load("out.npz") as results:
            CASE.check(list(results.values()))
        Path("out.npz").unlink()
        run("env/bin/pipeline", "export-runtime", "vkm")
        run("diff", "--recursive", "vkm", ROOT / "pipeline/_c_runtime")
        shutil.rmtree("vkm")
    shutil.rmtree("env")


def test_the_runtime_needs_only_numpy_and_vulkan(wheel, driver):
    pipeline.compile(CASE.path).save("model.vkm")
    np.save("x.npy", CASE.arrays("inputs")[0])
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    install("numpy", "vulkan")
    install("--no-deps", wheel)
    script = "import numpy, pipeline; numpy.save('y', pipeline.load('model.vkm')(numpy.load('x.npy')))"
    run("env/bin/python", "-c", script)
    CASE.check(np.load("y.npy"))
