"""MLIR text, bytecode and modules."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from torch_mlir import ir

from pipeline._frontends.dialects.stablehlo import (
    call_decompositions,
    is_portable_artifact,
    read_portable_artifact,
)
from pipeline._frontends.dynamic import pad_to_ranges
from pipeline._frontends.functions import functions, inline_calls, remove_unused_ops
from pipeline._frontends.legality import check_legal, check_structure
from pipeline._frontends.lowering import lower_module
from pipeline._frontends.ml_program import legalize_globals
from pipeline._frontends.shapes import Shapes
from pipeline._frontends.static_shapes import dynamic_entry_points, specialize_entry_points
from pipeline_errors import ModelError, UsageError
from pipeline_ir import signature
from pipeline_ir.context import describe_error
from pipeline_ir.editing import clone_module
from pipeline_ir.foreign import read_foreign
from pipeline_ir.locations import file_name
from pipeline_ir.strings import check_strings
from pipeline_ir.traversal import body_of, functions_by_name, nested_ops

_NAME_OF_TEXT_IN_MEMORY = "-"


def parse_file(path: Path) -> ir.Module:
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
        for each, argument in zip(attributes, body_of(function).arguments, strict=True):
            if name := _name_at(argument.location, path):
                each.setdefault(signature.NAME, ir.StringAttr.get(name))
        if any(attributes):
            signature.set_argument_attributes(function, attributes)


def _name_at(place: ir.Location, path: Path) -> str | None:
    if not isinstance(place, ir.FileLineColLoc) or place.filename != file_name(path) or not place.start_line:
        return None
    with path.open("rb") as file:
        line = next(islice(file, place.start_line - 1, None), b"").removeprefix(codecs.BOM_UTF8)
    match = re.match(rb"%(?!arg\d+\b)([A-Za-z_][\w.]*)", line[place.start_col - 1 :])
    return match[1].decode() if match else None


def checked_copy(source: Any) -> ir.Module:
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


def import_mlir(
    module: ir.Module, shapes: Sequence[Shapes], keep: Sequence[str], *, may_stay_dynamic: bool = False
) -> ir.Module:
    check_structure(module)
    call_decompositions(module)
    inline_calls(module)
    legalize_globals(module)
    dynamic = may_stay_dynamic and not shapes and bool(dynamic_entry_points(module))
    ranged = {} if dynamic else specialize_entry_points(module, shapes)
    if ranged and keep:
        raise UsageError("--keep does not go with a range of sizes for MLIR")
    lower_module(module, keep=keep, dynamic=dynamic or bool(ranged))
    if ranged:
        for name, inputs in ranged.items():
            pad_to_ranges(module, functions_by_name(module)[name], inputs)
        remove_unused_ops(module)
        check_legal(module)
    return module
