"""The MLIR context that models are read into, and its diagnostics as our errors."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from torch_mlir import ir
from torch_mlir._mlir_libs import _mlir, _stablehlo
from torch_mlir._mlir_libs._torchMlir import register_dialect
from torch_mlir.passmanager import PassManager

from pipeline_errors import CompileError
from pipeline_ir.locations import describe_location

_LONGEST_MESSAGE = 300
_NOT_LEGALIZED = re.compile(r"failed to legalize operation '(?:torch\.)?([\w.]+)'.*")


# These have no Python classes, and the bindings would search for them again at each op.
for _dialect in ("pending", "torch_c", "tm_tensor", "stablehlo", "chlo"):
    sys.modules.setdefault(f"torch_mlir.dialects.{_dialect}", ModuleType(_dialect))


@contextmanager
def without_op_classes() -> Iterator[None]:
    """Keeps the bindings from importing a dialect's classes at its first op. It holds for the process.

    Those of linalg and torch take longer to import than a small model to compile, and we use none of them.
    """
    settings = _mlir.globals
    searched, settings.dialect_search_modules = settings.dialect_search_modules, []
    try:
        yield
    finally:
        settings.dialect_search_modules = searched


def create_context() -> ir.Context:
    context = ir.Context()
    context.enable_multithreading(False)
    return context


@contextmanager
def importing(context: ir.Context) -> Iterator[ir.Context]:
    """Enters the context, with torch-mlir's dialects loaded and unregistered ops allowed."""
    allowed = context.allow_unregistered_dialects
    with context, ir.Location.unknown():
        if not all(map(context.is_registered_operation, ("torch_c.to_builtin_tensor", "stablehlo.add"))):
            register_dialect(context)
            _stablehlo.register_dialect(context)
            context.load_all_available_dialects()
            # torch_c, tm_tensor and chlo can be loaded only as the dependencies of a pass.
            loading = "func.func(convert-torch-to-tmtensor,convert-torch-to-stablehlo)"
            run_passes(ir.Module.create(), f"{loading},torch-func-backend-type-conversion")
        context.allow_unregistered_dialects = True
        try:
            yield context
        finally:
            context.allow_unregistered_dialects = allowed


def run_passes(module: ir.Module, pipeline: str) -> None:
    try:
        PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)
    except ir.MLIRError as error:
        raise CompileError(describe_error(error)) from None


def describe_error(error: ir.MLIRError) -> str:
    """MLIR's diagnostics, without the notes that print whole ops and their weights."""
    lines = []
    for diagnostic in error.error_diagnostics:
        message = diagnostic.message.partition("\n")[0][:_LONGEST_MESSAGE]
        message = _NOT_LEGALIZED.sub(r"\1 is not supported in this form", message)
        lines.append(f"{describe_location(diagnostic.location)}: {message}")
    return "\n".join(lines) or error.message
