"""What people expect of any command."""

import itertools
import os
import pty
import subprocess
import sys
from importlib.metadata import version

import pytest

from pipeline._driver.phases import PHASES
from support.command import command, process, without_progress
from support.programs import DEMO, identity, saved

COMMANDS = [
    "compile",
    "run",
    "verify",
    "inspect",
    "bench",
    "tune",
    "opt",
    "devices",
    "upgrade",
    "export-runtime",
]


def imported_packages(*arguments):
    log = process(*arguments, python=["-X", "importtime"])
    log.succeeded()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.stderr.splitlines()}


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    with subprocess.Popen(
        [sys.executable, "-m", "pipeline", *arguments], stdout=theirs, stderr=theirs, env=environment
    ):
        os.close(theirs)
        chunks = []
        # Reading fails once the other end has closed.
        with pytest.raises(OSError):
            while True:
                chunks.append(os.read(ours, 4096))
    os.close(ours)
    return b"".join(chunks).decode()


def test_version():
    assert command("--version").succeeded() == f"pipeline {version('quant-pipeline')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name):
    assert name in command("--help").succeeded()
    assert f"  pipeline {name}" in command(name, "--help").succeeded()


def test_help_names_every_phase():
    text = command("compile", "--help").succeeded()
    assert all(phase.name in text for phase in PHASES)


def test_help_imports_nothing_slow():
    packages = imported_packages("--help")
    assert "typer" in packages
    assert not packages & {"numpy", "torch_mlir", "vulkan", "torch", "rich"}


def test_mlir_input_imports_no_framework(driver):
    packages = imported_packages("run", DEMO)
    assert "torch_mlir" in packages
    assert not packages & {"torch", "onnx"}


@pytest.mark.parametrize(
    ("words", "offered"),
    [("pipeline ve", "verify"), ("pipeline compile m.mlir --emit form-att", "form-attention")],
)
def test_shell_completion(words, offered):
    request = {
        "_PIPELINE_COMPLETE": "complete_bash",
        "COMP_WORDS": words,
        "COMP_CWORD": str(words.count(" ")),
    }
    assert process(environment=request).succeeded().split() == [offered]


def test_off_a_terminal_the_output_is_plain_and_quiet(driver):
    outcome = process("compile", DEMO)
    assert outcome.succeeded().startswith("Wrote demo.vkm") and outcome.stdout.count("\n") == 1
    assert outcome.stderr == ""
    assert "\x1b" not in process("compile", "missing.mlir").stderr


def test_a_terminal_gets_progress_and_colour():
    text = on_terminal("compile", "missing.mlir", "--emit", "imported")
    assert "Importing" in text
    assert "\x1b[31m" in text and "missing.mlir: no such file" in text


def test_only_long_work_off_a_terminal_reports_in_lines(progress_clock):
    assert command("compile", DEMO, "--target", "portable").stderr == ""
    progress_clock.monotonic = itertools.count(step=60).__next__
    lines = command("compile", DEMO, "--target", "portable").stderr.splitlines()
    assert lines[0].startswith("Importing (")
    assert any(line.startswith("Generating kernels: ") for line in lines)


def test_a_name_cannot_drive_the_terminal():
    program = identity("tensor<1xf32>").replace("> {\n", '> {pipeline.name = "\\1B[2J[red]"}) {\n')
    text = command("run", saved(program.replace("-> ", "-> (")), "--device", "reference").succeeded()
    assert "\\x1b[2J[red]: float32[1]" in text


def test_a_closed_pipe_is_no_traceback():
    ours, theirs = os.pipe()
    os.close(ours)
    arguments = [sys.executable, "-m", "pipeline", "compile", DEMO, "--emit", "imported"]
    result = subprocess.run(arguments, stdout=theirs, stderr=subprocess.PIPE)
    os.close(theirs)
    assert without_progress(result.stderr.decode()) == ""


def test_closed_input_reads_as_empty():
    assert process("opt", preexec_fn=lambda: os.close(0)).succeeded().split() == ["module", "{", "}"]
