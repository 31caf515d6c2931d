"""MLIR text, bytecode and modules."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from torch_mlir import ir

from pipeline._frontends.common.functions import functions, module_ops, remove_unused_ops
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.changed_inputs import legalize_mutable_inputs
from pipeline._frontends.mlir.dialects.attributes import settle_attributes
from pipeline._frontends.mlir.dialects.stablehlo import (
    call_decompositions,
    is_portable_artifact,
    read_portable_artifact,
)
from pipeline._frontends.mlir.dynamic import pad_to_ranges
from pipeline._frontends.mlir.inlining import inline_calls
from pipeline._frontends.mlir.legality import (
    check_legal,
    check_structure,
    refuse_unknown_elements,
    with_refusals,
)
from pipeline._frontends.mlir.lowering import lower_to_linalg
from pipeline._frontends.mlir.ml_program import legalize_globals
from pipeline._frontends.mlir.scatter_loops import raise_scatter_loops
from pipeline._frontends.mlir.static_shapes import dynamic_entry_points, fixed_shapes, specialize_entry_points
from pipeline._frontends.mlir.torch_values import torch_name
from pipeline_errors import ModelError, UsageError
from pipeline_ir import signature
from pipeline_ir.attributes import NAME
from pipeline_ir.context import describe_error
from pipeline_ir.editing import clone_module
from pipeline_ir.foreign import is_mlir, read_foreign
from pipeline_ir.locations import file_name
from pipeline_ir.strings import check_strings
from pipeline_ir.traversal import body_of, functions_by_name, nested_ops, symbol_name, top_level_ops

_NAME_OF_TEXT_IN_MEMORY = "-"


def _parse_file(path: Path) -> ir.Module:
    with path.open("rb") as file:
        # The parser's own reader takes neither a byte order mark nor a file name that is not UTF-8.
        in_memory = (start := file.read(32)).startswith(codecs.BOM_UTF8) or file_name(path) != str(path)
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8) if in_memory else None
    try:
        with _only_known_dialects():
            if is_portable_artifact(start):
                module = read_portable_artifact(path.read_bytes(), str(path))
            else:
                module = ir.Module.parseFile(str(path)) if text is None else ir.Module.parse(text)
    except ir.MLIRError as error:
        message = describe_error(error).removeprefix(_NAME_OF_TEXT_IN_MEMORY).removeprefix("unknown location")
        raise ModelError(f"{path}{message}" if message.startswith(":") else message) from None
    except (UnicodeDecodeError, RuntimeError):
        # The bindings could not decode the parser's complaint.
        raise ModelError(
            f"{path} is neither MLIR text nor MLIR bytecode, or a name in it is not UTF-8"
        ) from None
    check_strings(module, str(path))
    if in_memory:
        _set_file_name(module, path)
    if not signature.entry_points(module):
        raise ModelError(f"{path} holds no public function")
    _name_inputs(module, path)
    return module


@contextmanager
def _only_known_dialects() -> Iterator[None]:
    context = ir.Context.current
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, False
    try:
        yield
    finally:
        context.allow_unregistered_dialects = allowed


def _set_file_name(module: ir.Module, path: Path) -> None:
    def moved(place: ir.Location) -> ir.Location:
        if isinstance(place, ir.FileLineColLoc) and place.filename == _NAME_OF_TEXT_IN_MEMORY:
            return ir.Location.file(file_name(path), place.start_line, place.start_col)
        return place

    for op in nested_ops(module.operation):
        op.location = moved(op.location)
    for function in functions(module):
        for argument in body_of(function).arguments:
            argument.set_location(moved(argument.location))


def _name_inputs(module: ir.Module, path: Path) -> None:
    """The parser forgets that an argument was written `%image`, but remembers where."""
    for function in functions(module):
        attributes = signature.argument_attributes(function)
        for port, argument in zip(attributes, body_of(function).arguments, strict=True):
            if name := _name_at(argument.location, path):
                port.update(NAME.entry(name) | port)
        if any(attributes):
            signature.set_argument_attributes(function, attributes)


def _name_at(place: ir.Location, path: Path) -> str | None:
    if not isinstance(place, ir.FileLineColLoc) or place.filename != file_name(path) or not place.start_line:
        return None
    with path.open("rb") as file:
        line = next(islice(file, place.start_line - 1, None), b"").removeprefix(codecs.BOM_UTF8)
    match = re.match(rb"%(?!arg\d+\b)([A-Za-z_][\w.]*)", line[place.start_col - 1 :])
    return match[1].decode() if match else None


def _checked_copy(source: Any) -> ir.Module:
    """A module of any bindings and any context, in the current one."""
    if isinstance(source, ir.Module) and source.context is ir.Context.current:
        module = source
    else:
        with _only_known_dialects():
            module = read_foreign(source)
    check_strings(module, "the module")
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise ModelError(describe_error(error)) from None
    if not signature.entry_points(module):
        raise ModelError("the module holds no public function")
    return clone_module(module)


def read_mlir(source: Any) -> ir.Module:
    """A file, or a module of any bindings, as a new module in the current context."""
    return _checked_copy(source) if is_mlir(source) else _parse_file(Path(source))


def inline_functions(module: ir.Module) -> None:
    check_structure(module)
    call_decompositions(module)
    inline_calls(module)


def has_onnx_operators(module: ir.Module) -> bool:
    """Whether it is torch-mlir's spelling of an ONNX model, in `torch.operator "onnx.Conv"` and its like."""
    return any(torch_name(op).startswith("onnx.") for op in module_ops(module))


def lower_mlir(
    module: ir.Module, shapes: Sequence[Shapes], keep: Sequence[str], *, may_stay_dynamic: bool = False
) -> None:
    """After `inline_functions`."""
    raise_scatter_loops(module)
    legalize_mutable_inputs(module)
    legalize_globals(module)
    dynamic = may_stay_dynamic and not shapes and bool(dynamic_entry_points(module))
    ranged = {} if dynamic else specialize_entry_points(module, shapes)
    if ranged and keep:
        raise UsageError("--keep does not go with a range of sizes for MLIR")
    refuse_unknown_elements(module)
    settle_attributes(module)
    with with_refusals(module):
        lower_to_linalg(module, keep=keep, stays_dynamic=dynamic)
    unsized = {name: fixed_shapes(function) for name, function in _with_deferred_ops(module).items()} | ranged
    check_legal(module, dynamic=dynamic or bool(unsized))
    if unsized:
        for name, inputs in unsized.items():
            pad_to_ranges(module, functions_by_name(module)[name], inputs)
        remove_unused_ops(module)
        check_legal(module)


def _with_deferred_ops(module: ir.Module) -> dict[str, ir.Operation]:
    """Even one of fixed sizes may have some, as upstream infers no shape for a `torch.operator`."""
    return {
        symbol_name(function): function
        for function in signature.entry_points(module)
        if any(op.name == pending.DEFERRED for op in top_level_ops(function))
    }
