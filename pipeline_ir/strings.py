"""Finds strings that are not UTF-8. MLIR allows them, and its bindings abort on reading one."""

import re

from torch_mlir import ir

from pipeline_errors import ModelError

_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"')
# A literal, a bracket, a comma, or the name of an attribute that has a dialect's prefix.
_TOKEN = re.compile(rf"{_LITERAL.pattern}|[][{{}}(),]|(?<=[{{ ])\w+\.[\w.]+ =")
# The code of a `gpu.binary`, which is read as bytes.
_OBJECT = re.compile(rf'#gpu\.object<[^"]*{_LITERAL.pattern}')
# How MLIR prints the bytes of a character outside ASCII, or else a backslash.
_ESCAPES = re.compile(r"((?:\\[89A-F][0-9A-F])+)|\\\\")


def first_not_utf8(assembly: str) -> str | None:
    for literal in _LITERAL.findall(assembly) if "\\" in assembly else ():
        for escaped in _ESCAPES.findall(literal):
            try:
                bytes.fromhex(escaped.replace("\\", "")).decode()
            except UnicodeDecodeError:
                return str(literal)
    return None


def _without_metadata(assembly: str) -> str:
    """Its literals, less those in other tools' attributes, such as `tfl.metadata`, which nothing reads."""
    literals, depth = [], 0
    # The depth of the brackets around the attribute that is being skipped.
    skipped_at = None
    for token in _TOKEN.findall(_OBJECT.sub("", assembly)):
        depth += (token in ("{", "[", "(")) - (token in ("}", "]", ")"))
        if skipped_at is not None:
            skipped_at = None if depth < skipped_at or (depth, token) == (skipped_at, ",") else skipped_at
        elif token.startswith('"'):
            literals.append(token)
        elif token.endswith(" =") and not token.startswith("pipeline."):
            skipped_at = depth
    return " ".join(literals)


def check_strings(module: ir.Module, name: str) -> None:
    assembly = module.operation.get_asm(
        large_elements_limit=0, large_resource_limit=0, enable_debug_info=True, print_generic_op_form=True
    )
    if first_not_utf8(assembly) and (literal := first_not_utf8(_without_metadata(assembly))):
        raise ModelError(f"{name}: the name {literal[:200]} is not UTF-8")
