"""Finds strings that are not UTF-8. MLIR allows them, and its bindings abort on reading one."""

import re

from torch_mlir import ir

from pipeline_errors import ModelError

_LITERAL = re.compile(r'"(?:[^"\\]|\\.)*"')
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


def check_strings(module: ir.Module, name: str) -> None:
    assembly = module.operation.get_asm(
        large_elements_limit=0, large_resource_limit=0, enable_debug_info=True, print_generic_op_form=True
    )
    if literal := first_not_utf8(assembly):
        raise ModelError(f"{name}: the name {literal[:200]} is not UTF-8")
