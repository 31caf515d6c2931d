"""Reading MLIR text, bytecode and modules."""

import codecs
import re
from itertools import islice
from pathlib import Path
from typing import Any

from torch_mlir import ir

from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir.stablehlo import exports
from pipeline_errors import ModelError
from pipeline_ir import signature
from pipeline_ir.attributes import NAME
from pipeline_ir.context import describe_error
from pipeline_ir.editing import clone_module
from pipeline_ir.foreign import is_mlir, read_foreign
from pipeline_ir.locations import describe_location, file_name
from pipeline_ir.opaque import opaque_ops
from pipeline_ir.strings import check_strings
from pipeline_ir.traversal import body_of, nested_ops

_NAME_OF_TEXT_IN_MEMORY = "-"
# Shardy's mesh comes first in a module, after the locations of the arguments.
_START = 1 << 22


def _parse_file(path: Path) -> ir.Module:
    with path.open("rb") as file:
        start = file.read(_START)
    # The parser's own reader takes neither a byte order mark nor a file name that is not UTF-8.
    in_memory = start.startswith(codecs.BOM_UTF8) or file_name(path) != str(path) or exports.has_shardy(start)
    text = exports.without_shardy(path.read_bytes().removeprefix(codecs.BOM_UTF8)) if in_memory else None
    try:
        if exports.is_portable_artifact(start):
            module = exports.read_portable_artifact(path.read_bytes(), str(path))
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
    _check_has_entry_point(module, str(path))
    _name_inputs(module, path)
    return module


def _check_has_entry_point(module: ir.Module, name: str) -> None:
    if not signature.entry_points(module):
        others = [op.name for op in opaque_ops(module.operation)]
        advice = f". It has a {others[0]}: lower that to upstream's dialects first" if others else ""
        raise ModelError(f"{name} holds no public function{advice}")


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
    is_ours = isinstance(source, ir.Module) and source.context is ir.Context.current
    module = source if is_ours else read_foreign(source)
    check_strings(module, "the module")
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise ModelError(describe_error(error)) from None
    _check_has_entry_point(module, "the module")
    return clone_module(module)


def read_mlir(source: Any) -> ir.Module:
    """A file, a module of any bindings or an export of JAX's, as a new module in the current context."""
    if hasattr(source, "mlir_module_serialized"):
        return exports.read_exported(source)
    module = _checked_copy(source) if is_mlir(source) else _parse_file(Path(source))
    if reserved := next((op for op in module_ops(module) if op.name.startswith("pending.")), None):
        raise ModelError(
            f"{describe_location(reserved.location)}: the dialect `pending` is the importer's own"
        )
    return module
