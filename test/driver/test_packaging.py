"""Installs as users make them, each in a new environment outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement

import pipeline
from language import conversion, tiny
from litert_import import graphs as litert
from onnx_import.graphs import Graph, codes, floats, run_onnx_runtime, scales
from pipeline._c_runtime import source_files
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


def install(*requirements, environment=Path("env")):
    python = environment / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirements)


def pipeline_command(*arguments, **options):
    return run("env/bin/python", "-m", "pipeline", *arguments, **options)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """By Python version, an environment with the wheel and no extra, at the versions that pip picks."""
    folder = tmp_path_factory.mktemp("environments")

    def environment(version):
        if not (folder / version).exists():
            run(find_python(version), "-m", "venv", "--without-pip", folder / version)
            install(wheel, environment=folder / version)
        return folder / version

    yield environment
    shutil.rmtree(folder)


@pytest.fixture
def copy_environment(installed):
    """As `env`. Its files are hard links, which pip replaces and never writes to."""
    yield lambda version="3.12": run("cp", "--archive", "--link", installed(version), "env")
    shutil.rmtree("env", ignore_errors=True)


@pytest.fixture
def install_extra(wheel, copy_environment):
    def install_with(extra):
        copy_environment()
        install(f"{wheel}[{extra}]")

    return install_with


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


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
def test_a_wheel_and_a_git_url_compile_and_run(version, installed, copy_environment, repository, driver):
    copy_environment(version)
    install("--force-reinstall", "--no-deps", f"git+{repository.as_uri()}")
    for environment in (installed(version), Path("env")):
        script = environment / "bin/pipeline"
        run(script, "compile", CASE.path, "-o", "model.vkm")
        run(script, "run", "model.vkm", "--inputs", INPUTS, "--outputs", "out.npz")
        run(script, "inspect", "model.vkm", "--html", "--no-times")
        with np.load("out.npz") as results:
            CASE.check(list(results.values()))
        Path("out.npz").unlink()
        run(script, "export-runtime", "vkm")
        assert {name: Path("vkm", name).read_bytes() for name in source_files()} == source_files()
        shutil.rmtree("vkm")


@pytest.mark.models
def test_the_runtime_needs_only_numpy_and_vulkan(wheel, driver):
    pipeline.compile(CASE.path).save("model.vkm")
    np.save("x.npy", CASE.arrays("inputs")[0])
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    install("numpy", "vulkan")
    install("--no-deps", wheel)
    script = "import numpy, pipeline; numpy.save('y', pipeline.load('model.vkm')(numpy.load('x.npy')))"
    run("env/bin/python", "-c", script)
    CASE.check(np.load("y.npy"))


def test_every_dependency_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][extra] for extra in ("litert", "llm", "onnx", "torch"))
    for requirement in map(Requirement, sum(extras, project["dependencies"])):
        assert {"<", "=="} & {specifier.operator for specifier in requirement.specifier}, requirement


def test_the_llm_extra_alone_generates_and_chats(install_extra, driver):
    network, tokenizer = tiny.network(num_hidden_layers=1), tiny.byte_pairs()
    folder = tiny.save_folder(network, Path("tiny"))
    gguf_file = conversion.save_gguf(network, Path("tiny.gguf"))

    def continuation(prompt):
        return tokenizer.decode(tiny.greedy(network, tokenizer.encode(prompt).ids, 4)).strip()

    install_extra("llm")
    flags = ("--max-tokens", 4, "--temperature", 0, "--precision", "f32")
    assert pipeline_command("generate", gguf_file, "the cat", *flags).strip() == continuation("the cat")
    # The second chat finds the model in the cache.
    replies = {pipeline_command("chat", folder, *flags, input="Hello\n").strip() for _ in range(2)}
    assert replies == {continuation("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n")}


@pytest.mark.models
def test_the_onnx_extra_alone_compiles_runs_and_verifies(install_extra, driver):
    graph = Graph()
    weights = graph.DequantizeLinear(codes(np.int8, 16, 8), scales(8), axis=1)
    onnx.save(graph.model(graph.Softmax(graph.MatMul(graph.input(floats(3, 16)), weights))), "model.onnx")
    np.savez("in.npz", **graph.feeds)
    (expected,) = run_onnx_runtime(onnx.load("model.onnx"), graph.feeds)

    install_extra("onnx")
    pipeline_command("compile", "model.onnx")
    pipeline_command("run", "model.vkm", "--inputs", "in.npz", "--outputs", "out.npz")
    with np.load("out.npz") as results:
        np.testing.assert_allclose(*results.values(), expected, rtol=1e-4, atol=1e-7)
    pipeline_command("verify", "model.onnx")


@pytest.mark.models
def test_the_litert_extra_alone_compiles_and_verifies(install_extra, driver):
    graph = litert.Graph()
    product = graph.FULLY_CONNECTED(graph.input(floats(3, 16)), floats(8, 16), None)
    Path("model.tflite").write_bytes(graph.model(product))

    install_extra("litert")
    pipeline_command("compile", "model.tflite")
    assert "LiteRT" in pipeline_command("verify", "model.tflite")


@pytest.mark.models
def test_the_transformers_extra_alone_compiles_by_name(install_extra, driver):
    install_extra("transformers")
    assert "pixel_values" in pipeline_command("compile", "microsoft/resnet-18", "--quantize", "int8")


@pytest.mark.models
def test_the_torch_extra_alone_runs_the_readme(install_extra, driver):
    """PyTorch's usual build takes gigabytes, which is why this is not among the quick tests."""
    install_extra("torch")
    example = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    run("env/bin/python", "-c", example)
