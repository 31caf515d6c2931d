"""The flags of `pipeline opt` that are not passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class OptFlags:
    """Named as on the command line."""

    target: str | None
    precision: Literal["f32", "f16", "int8"] | None
    explain: bool
    split_input_file: bool
    verify_diagnostics: bool
    allow_unregistered_dialect: bool
    emit_bytecode: bool
    mlir_print_op_generic: bool
    mlir_print_debuginfo: bool
    mlir_print_local_scope: bool
    mlir_print_ir_before: Sequence[str]
    mlir_print_ir_before_all: bool
    mlir_print_ir_after: Sequence[str]
    mlir_print_ir_after_all: bool
    mlir_print_ir_after_change: bool
    mlir_timing: bool
    mlir_elide_elementsattrs_if_larger: int | None
    load_pass_plugin: Sequence[str]
