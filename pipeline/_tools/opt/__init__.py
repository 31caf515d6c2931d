"""What `pipeline opt` does: parse, run passes, print, and report diagnostics as mlir-opt does."""

import codecs
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes import Registry
from pipeline._tools.opt.diagnostics import Diagnostic, check_expectations, collecting
from pipeline._tools.opt.steps import Step, parse_steps
from pipeline_errors import ModelError, PipelineError, UsageError
from pipeline_ir.context import create_context, importing
from pipeline_ir.strings import check_strings

_BYTECODE_MAGIC = b"ML\xefR"
_MARKER = re.compile(rb"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)

Report = Callable[[object], None]


@dataclass(frozen=True)
class Settings:
    """Named as the flags are."""

    explain: bool
    split_input_file: bool
    verify_diagnostics: bool
    allow_unregistered_dialect: bool
    emit_bytecode: bool
    mlir_print_op_generic: bool
    mlir_print_debuginfo: bool
    mlir_print_local_scope: bool
    mlir_print_ir_before_all: bool
    mlir_print_ir_after_all: bool
    mlir_elide_elementsattrs_if_larger: int | None
    load_pass_plugin: Sequence[str]


@dataclass(frozen=True)
class Result:
    output: bytes
    succeeded: bool


def transform(source: bytes, name: str, passes: Sequence[str], settings: Settings, report: Report) -> Result:
    """`passes` are elements of a textual pipeline. `report` takes what belongs on standard error."""
    outputs, succeeded = [], True
    with importing(create_context()) as context:
        context.allow_unregistered_dialects = settings.allow_unregistered_dialect
        steps = parse_steps(passes, Registry(settings.load_pass_plugin))
        for part in _parts(source.removeprefix(codecs.BOM_UTF8), settings.split_input_file):
            with collecting(context) as diagnostics:
                outputs.append(_transform_part(part, steps, settings, diagnostics, report))
            if settings.verify_diagnostics:
                diagnostics = check_expectations(part.decode(errors="replace"), diagnostics)
            for diagnostic in diagnostics:
                report(diagnostic.in_file(name))
            succeeded &= not any(each.severity == "error" for each in diagnostics)
    return Result(b"// -----\n".join(outputs), succeeded)


def _parts(source: bytes, split: bool) -> list[bytes]:
    """Each starts with blank lines that keep its line numbers."""
    if not split or source.startswith(_BYTECODE_MAGIC):
        return [source]
    parts, lines = [], 0
    for part in _MARKER.split(source):
        parts.append(b"\n" * lines + part)
        lines += part.count(b"\n")
    return parts


def _transform_part(
    part: bytes, steps: list[Step], settings: Settings, diagnostics: list[Diagnostic], report: Report
) -> bytes:
    try:
        module = _parse(part)
        for step in steps:
            if settings.mlir_print_ir_before_all:
                report(f"// -----// IR Dump Before {step.name} //----- //\n{_text(module, settings)}")
            for each in step.run(module):
                if settings.explain if each.severity == "remark" else each not in diagnostics:
                    diagnostics.append(each)
            if settings.mlir_print_ir_after_all:
                report(f"// -----// IR Dump After {step.name} //----- //\n{_text(module, settings)}")
    except ir.MLIRError as error:
        found = [each for info in error.error_diagnostics for each in Diagnostic.of(info)]
        diagnostics += found or [Diagnostic("-", "error", error.message)]
        return b""
    except UsageError:
        raise
    except PipelineError as error:
        diagnostics.append(Diagnostic.of_error(error))
        return b""
    if not settings.emit_bytecode:
        return _text(module, settings).encode() + b"\n"
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _parse(part: bytes) -> ir.Module:
    try:
        module = ir.Module.parse(part)
    except (UnicodeDecodeError, RuntimeError):
        # The bindings could not decode the parser's complaint.
        raise ModelError("-: neither MLIR text nor MLIR bytecode, or a name in it is not UTF-8") from None
    check_strings(module, "-")
    return module


def _text(module: ir.Module, settings: Settings) -> str:
    return module.operation.get_asm(
        large_elements_limit=settings.mlir_elide_elementsattrs_if_larger,
        enable_debug_info=settings.mlir_print_debuginfo,
        print_generic_op_form=settings.mlir_print_op_generic,
        use_local_scope=settings.mlir_print_local_scope,
    )
