"""What `pipeline opt` does: parse, run passes, print, and report diagnostics as mlir-opt does."""

import codecs
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline._tools.opt.diagnostics import Diagnostic, check_expectations, collecting
from pipeline._tools.opt.flags import OptFlags
from pipeline._tools.opt.instruments import Instruments
from pipeline._tools.opt.schedule import Schedule
from pipeline_errors import ModelError, PipelineError, UsageError
from pipeline_ir.context import create_context, importing
from pipeline_ir.strings import check_strings
from pipeline_ir.verifier import verify_attributes

_BYTECODE_MAGIC = b"ML\xefR"
_MARKER = re.compile(rb"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)

Report = Callable[[object], None]


@dataclass(frozen=True)
class OptResult:
    output: bytes
    succeeded: bool


def transform(source: bytes, name: str, passes: Sequence[str], flags: OptFlags, report: Report) -> OptResult:
    """`passes` are elements of a textual pipeline. `report` takes what belongs on standard error."""
    outputs, succeeded, instruments = [], True, Instruments(flags, report)
    with importing(create_context()) as context:
        context.allow_unregistered_dialects = flags.allow_unregistered_dialect
        schedule = Schedule(passes, flags, report)
        for part in _parts(source.removeprefix(codecs.BOM_UTF8), flags.split_input_file):
            with collecting(context) as diagnostics:
                outputs.append(_transform_part(part, schedule, flags, instruments, diagnostics))
            if flags.verify_diagnostics:
                diagnostics = check_expectations(part.decode(errors="replace"), diagnostics)
            for diagnostic in diagnostics:
                report(diagnostic.in_file(name))
            succeeded &= not any(diagnostic.severity == "error" for diagnostic in diagnostics)
    instruments.report_times()
    return OptResult(b"// -----\n".join(outputs), succeeded)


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
    part: bytes, schedule: Schedule, flags: OptFlags, instruments: Instruments, diagnostics: list[Diagnostic]
) -> bytes:
    try:
        with instruments.timing("Parser"):
            module = _parse(part)
        for scheduled in schedule.passes_for(module):
            with instruments.around_pass(scheduled.name, module):
                found = scheduled.run(module)
            for diagnostic in found:
                if flags.explain if diagnostic.severity == "remark" else diagnostic not in diagnostics:
                    diagnostics.append(diagnostic)
    except ir.MLIRError as error:
        found = [diagnostic for info in error.error_diagnostics for diagnostic in Diagnostic.of(info)]
        diagnostics += found or [Diagnostic("-", "error", error.message)]
        return b""
    except UsageError:
        raise
    except PipelineError as error:
        diagnostics += Diagnostic.of_error(error)
        return b""
    with instruments.timing("Output"):
        if not flags.emit_bytecode:
            return instruments.text(module).encode() + b"\n"
        module.operation.write_bytecode(stream := io.BytesIO())
        return stream.getvalue()


def _parse(part: bytes) -> ir.Module:
    try:
        module = ir.Module.parse(part)
    except (UnicodeDecodeError, RuntimeError):
        # The bindings could not decode the parser's complaint.
        raise ModelError("-: neither MLIR text nor MLIR bytecode, or a name in it is not UTF-8") from None
    check_strings(module, "-")
    verify_attributes(module)
    return module
