"""MLIR text, bytecode and modules."""

from collections.abc import Sequence
from pathlib import Path

from torch_mlir import ir

from dialect_passes._ir import signature
from pipeline._frontends.context import describe_error
from pipeline._frontends.lowering import lower_module
from pipeline._frontends.shapes import Shapes
from pipeline_errors import ModelError


def parse_file(path: Path) -> ir.Module:
    context = ir.Context.current
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, False
    try:
        return ir.Module.parseFile(str(path))
    except ir.MLIRError as error:
        raise ModelError(describe_error(error)) from None
    finally:
        context.allow_unregistered_dialects = allowed


def copy_module(module: ir.Module) -> ir.Module:
    copy = ir.Module.create(module.operation.location)
    for op in module.body.operations:
        op.operation.clone(ip=ir.InsertionPoint(copy.body))
    return copy


def import_mlir(module: ir.Module, shapes: Sequence[Shapes], keep: Sequence[str]) -> ir.Module:
    if not signature.entry_points(module):
        raise ModelError("the module has no public function")
    lower_module(module, keep=keep)
    return module
