"""`pipeline opt` follows mlir-opt. The lit tests rely on its checks of diagnostics being able to fail."""

import pytest

from support.cases import CASES
from support.command import command, process

PAD = CASES["pad_zero_point"].path
INVALID = "func.func @f() -> f32 {\n  return // %s\n}\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "in.mlir").write_bytes(text.encode())
        return tmp_path / "in.mlir"

    return write


@pytest.mark.parametrize(
    "flags",
    [
        ["--fold-qdq", "--cse"],
        ["-fold-qdq", "-canonicalize=max-iterations=2 top-down=false"],
        ["--optimize"],
        ["--pass-pipeline=builtin.module(func.func(fold-qdq{requantize=false}, cse), symbol-dce)"],
        ["--pass-pipeline", "fold-qdq,convert-torch-to-linalg"],
    ],
)
def test_passes_may_be_spelled_in_each_of_mlir_opt_s_ways(flags):
    output = command("opt", PAD, *flags).succeeded()
    assert "arith.constant -7 : i8" in output and "quant." not in output


def test_passes_run_in_the_order_given():
    assert "roundeven" in command("opt", PAD, "--lower-quant", "--fold-qdq").succeeded()
    assert "roundeven" not in command("opt", PAD, "--fold-qdq", "--lower-quant").succeeded()


def test_standard_input_is_read_without_importing_torch():
    outcome = process("opt", "--fold-qdq", python=["-X", "importtime"], input="\ufeff" + PAD.read_text())
    assert "tensor.pad" in outcome.succeeded()
    assert not [line for line in outcome.stderr.splitlines() if line.endswith(" torch")]


def test_bytecode_is_written_and_read(tmp_path):
    command("opt", PAD, "--emit-bytecode", "-o", tmp_path / "pad.mlirbc").succeeded()
    assert command("opt", tmp_path / "pad.mlirbc").succeeded() == command("opt", PAD).succeeded()


def test_printing_flags():
    outcome = command("opt", PAD, "--mlir-print-op-generic", "--mlir-print-ir-after-all", "--fold-qdq")
    assert '"tensor.pad"' in outcome.succeeded() and "IR Dump After fold-qdq" in outcome.stderr
    elided = command("opt", CASES["linear_w8"].path, "--mlir-elide-elementsattrs-if-larger", 4)
    assert "__elided__" in elided.succeeded()


def test_a_part_that_fails_is_reported_at_its_line_in_the_file(write):
    path = write(f"func.func private @first()\r\n// -----\r\n{INVALID}// -----\nfunc.func private @last()\n")
    outcome = command("opt", path, "--split-input-file")
    assert outcome.status == 1 and f"{path}:4:3: error:" in outcome.stderr
    assert "@first" in outcome.stdout and "@last" in outcome.stdout


def test_a_failure_leaves_the_old_output(write, tmp_path):
    (output := tmp_path / "out.mlir").write_text("old")
    command("opt", write(INVALID), "-o", output).refused("in.mlir:2:3: error")
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    "comment", ["expected-error {{has 0 operands}}", "expected-error-re {{has {{[0-9]}} operands}}"]
)
def test_an_expected_error_is_a_success(comment, write):
    command("opt", write(INVALID % comment), "--verify-diagnostics").succeeded()


@pytest.mark.parametrize(
    "comment",
    ["expected-error {{something else}}", "expected-error @+1 {{operands}}", "expected-warning {{operands}}"],
)
def test_another_text_line_or_severity_is_a_failure(comment, write):
    command("opt", write(INVALID % comment), "--verify-diagnostics").refused(
        "was not produced", "unexpected error"
    )


def test_unknown_dialects_need_their_flag(write):
    path = write('"mine.op"() : () -> ()')
    command("opt", path).refused("in.mlir:1")
    assert "mine.op" in command("opt", path, "--allow-unregistered-dialect").succeeded()


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--fold-dqd", "--list-passes"),
        ("--fold-qdq=speed=1", "requantize"),
        ("--fold-qdq=requantize=maybe", "true or false"),
        ("--pass-pipeline=builtin.module(cse", "cannot read"),
        ("-o", "needs a value"),
    ],
)
def test_a_wrong_flag_is_named(flag, phrase):
    command("opt", PAD, flag).refused(phrase)


@pytest.mark.parametrize("name", ["canonicalize", "inline", "linalg-fuse-elementwise-ops", "lower-quant-ops"])
def test_upstream_passes_that_spoil_a_pair_get_a_warning(name):
    outcome = command("opt", CASES["fake_quant_is_kept"].path, f"--{name}")
    assert (
        outcome.succeeded() and f"fake_quant_is_kept.mlir:5:8: warning: upstream's {name}" in outcome.stderr
    )


def test_those_that_leave_it_get_none():
    assert not command("opt", CASES["fake_quant_is_kept"].path, "--cse", "--symbol-dce").stderr
