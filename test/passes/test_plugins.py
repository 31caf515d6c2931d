"""Passes by name: ours, a file's and an installed package's. And modules of other bindings."""

import pytest
from torch_mlir import ir

import dialect_passes as passes
import pipeline
from support.cases import CASES
from support.command import command
from support.tools import ROOT, require_module

PLUGIN, SOURCE = (ROOT / "examples/plugin" / f"fast_max.{suffix}" for suffix in ("py", "mlir"))
PAD = CASES["pad_zero_point"]
RENAME = """\
from dataclasses import dataclass
from torch_mlir import ir
from dialect_passes import FoldQdq, Pass

@dataclass(frozen=True)
class Rename(Pass):
    "Name the first function."
    name = "rename"
    stem: str = "f"
    serial_number: int = 0

    def run(self, module):
        name = ir.StringAttr.get(f"{self.stem}{self.serial_number + 1}")
        module.regions[0].blocks[0].operations[0].attributes["sym_name"] = name
        return []
"""


@pytest.fixture
def plugin(tmp_path):
    def write(text, name="plugin.py"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_compile_runs_a_plugin_s_pass_once_it_is_enabled():
    flags = ["compile", SOURCE, "--load-pass-plugin", PLUGIN, "--emit", "optimized"]
    assert "maxnumf" in command(*flags, "--enable", "fast-max").succeeded()
    unused = command(*flags)
    assert "maxnumf" not in unused.succeeded() and "--enable fast-max" in unused.stderr


def test_a_match_that_returns_false_does_not_fire(plugin):
    path = plugin(PLUGIN.read_text().replace('Declined("an operand may be NaN")', "False"))
    assert command("opt", SOURCE, "--load-pass-plugin", path, "--fast-max").succeeded().count("maxnumf") == 1


def test_a_class_takes_options_and_is_listed(plugin):
    flag = f"--load-pass-plugin={plugin(chr(0xFEFF) + RENAME.replace(chr(10), chr(13) + chr(10)))}"
    assert "@g42(" in command("opt", SOURCE, "--rename=stem=g serial-number=41", flag).succeeded()
    assert "Name the first function." in command("opt", flag, "--list-passes").succeeded()
    command("opt", SOURCE, flag, "--rename=serial-number=x").refused("a whole number")


def test_an_installed_pass_needs_only_its_name(plugin, tmp_path, monkeypatch):
    plugin(RENAME, "renaming.py")
    (tmp_path / "renaming-1.dist-info").mkdir()
    plugin("Name: renaming\nVersion: 1\n", "renaming-1.dist-info/METADATA")
    entries = "[pipeline.passes]\nrename = renaming:Rename\nbroken = renaming:Missing\n"
    plugin(entries, "renaming-1.dist-info/entry_points.txt")
    monkeypatch.syspath_prepend(tmp_path)
    assert "@f1(" in command("opt", SOURCE, "--rename", "--cse").succeeded()
    assert "@f1(" in command("compile", SOURCE, "--enable", "rename", "--emit", "linalg").succeeded()
    assert "@g1(" in str(pipeline.lower(SOURCE, "optimized", passes=["rename{stem=g}"]))
    command("opt", SOURCE, "--broken").refused("cannot load the pass broken from renaming:Missing")


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('("arith.maximumf",)', '("arith.maximum",)', "root 'arith.maximum', which is no known op"),
        ('("arith.maximumf",)', '"maximumf"', "root 'maximumf', which is no known op"),
        ('"fast-max"', '"fold-qdq"', "already a pass named 'fold-qdq'"),
        ("FAST_MAX = ", "", "defines no pass"),
        ("import ir", "import ri", "plugin.py:3: cannot load the plugin: ImportError"),
        ("def match", "def", "SyntaxError"),
        ("operands).result]", "operands).result] * 2", "a value for each result of arith.maximumf"),
    ],
)
def test_a_faulty_plugin_is_named(old, new, phrase, plugin):
    path = plugin(PLUGIN.read_text().replace(old, new))
    command("opt", SOURCE, "--load-pass-plugin", path, "--fast-max").refused(phrase)
    command("compile", SOURCE, "--load-pass-plugin", path, "--enable", "fast-max", "--emit=linalg").refused(
        phrase
    )


def test_passes_may_be_given_by_name():
    named = pipeline.lower(PAD.path, "optimized", passes=["sink-dequantize", "fold-qdq{requantize=false}"])
    assert "quant." not in str(named)
    with pytest.raises(pipeline.UsageError, match=r"no pass named 'fold-dqd'.*fold-qdq"):
        pipeline.lower(PAD.path, "optimized", passes=["fold-dqd"])
    module = ir.Module.parse(PAD.path.read_text(), ir.Context())
    assert passes.optimize(module, ["fold-qdq"]).after.quantizes == 0


@pytest.fixture
def iree():
    require_module("iree")
    from iree.compiler import ir as theirs

    return lambda text: theirs.Module.parse(text, theirs.Context())


def test_a_module_of_other_bindings_compiles(iree, driver):
    module = iree(PAD.path.read_text())
    with pipeline.load(pipeline.compile(module, target=driver.target)) as model:
        PAD.check(model(*PAD.arrays("inputs")))
    PAD.check(pipeline.load(module, "reference")(*PAD.arrays("inputs")))


def test_what_cannot_cross_from_other_bindings_says_how_to(iree):
    for run in (passes.optimize, passes.FoldQdq().run, passes.lower_quant):
        with pytest.raises(pipeline.UsageError, match=r"other bindings.*Module\.parse"):
            run(iree(PAD.path.read_text()))
    with pytest.raises(pipeline.ModelError, match=r"(?s)util.*upstream's dialects"):
        pipeline.compile(iree("util.func @f() { util.return }"))


def test_the_guide_shows_the_files_that_are_tested():
    guide = (ROOT / "docs/extending.md").read_text()
    assert SOURCE.read_text() in guide and PLUGIN.read_text().partition("\n\n")[2] in guide
