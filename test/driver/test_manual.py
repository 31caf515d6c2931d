"""The manual's examples run, and its tables are those of the code."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from pipeline._cli import app
from pipeline._driver.phases import PHASES
from support.command import command
from support.marks import repeats
from support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_line(line):
    if line.startswith("pipeline ") and ">" not in line:
        return command(*shlex.split(line)[1:]).succeeded()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(line, shell=True, text=True, env=os.environ | {"PATH": path})


@pytest.fixture(autouse=True)
def beside_the_examples(in_empty_folder):
    Path("examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("python", "extending", "ranges", "streams", "quantizing")),
    ],
)
def test_python_examples(page, driver):
    examples, names = blocks(page, "python"), {"__name__": "__main__"}
    assert examples
    for example in examples:
        exec(example, names)


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md", "docs/back-end.md", "docs/extending.md"])
def test_console_examples(page, driver):
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert steps
    for line, _, shown in (step.partition("\n") for step in steps):
        output = run_line(line)
        assert doctest.OutputChecker().check_output(shown.rstrip() + "...", output, doctest.ELLIPSIS), output


def flags_in(text):
    return set(re.findall(r"`(--?[a-z][\w-]*)", text))


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_spelling_of_each_flag_is_documented_for_its_command(name):
    """In the command's own section, or in a row of the shared flags that names the command."""
    opening, *sections = (ROOT / "docs/cli.md").read_text().split("\n## ")
    assert f"[`{name}" in opening
    rows = [line.split("|") for line in opening.splitlines() if line.startswith("| `-")]
    shared = flags_in("".join(row[1] for row in rows if f"`{name}`" in row[2]))
    own = "".join(section for section in sections if section.startswith(f"{name}\n"))
    if name in ("generate", "chat"):
        own = (ROOT / "docs/language-models.md").read_text()
    parameters = get_command(app).commands[name].params
    flags = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("-")}
    assert shared <= flags <= shared | flags_in(own)


def test_the_command_line_page_lists_the_phases():
    text = (ROOT / "docs/cli.md").read_text()
    assert all(f"| `{phase.name}` | {phase.result} |" in text for phase in PHASES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("hidden", repeats([False, True], quick=[True]))
def test_the_demo(hidden, driver, request):
    if hidden:
        request.getfixturevalue("no_driver")
    make = [
        "make",
        "-f",
        ROOT / "Makefile",
        "demo",
        "--assume-old=.venv/.installed",
        f"BIN={Path(sys.executable).parent}",
    ]
    result = subprocess.run(make, capture_output=True, text=True, check=True)
    assert "Ran main on " in result.stdout and "y: float32[2x4]" in result.stdout
    assert ("Ran main on reference" in result.stdout) == hidden
    assert ("mesa-vulkan-drivers" in result.stderr) == hidden
