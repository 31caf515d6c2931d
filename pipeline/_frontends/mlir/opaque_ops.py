"""The ops of an MLIR file that stay opaque."""

import re

from torch_mlir import ir

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.static_shapes import static_source
from pipeline._frontends.mlir.torch_values import is_dynamic
from pipeline._tensor_ops.opaque import admits, current_claims
from pipeline_errors import CompileError
from pipeline_ir.attributes import EFFECTS, KEPT
from pipeline_ir.editing import rename
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import (
    element_types,
    is_opaque,
    is_unregistered,
    opaque_name,
    opaque_ops,
    record_elements,
)
from pipeline_ir.traversal import is_used

# Ops whose results do not follow from their operands alone.
_IMPURE = ("stablehlo.rng", "stablehlo.infeed", "stablehlo.recv", "tosa.variable_read")
_COMPLEX_ELEMENTS = re.compile(r"\bdense<[^>]*> : \w+<[\dx]*complex<")


def adopt_opaque_ops(module: ir.Module) -> None:
    """Before anything is dropped or retyped. An op with no used result is there for its effects."""
    for op in opaque_ops(module.operation):
        if is_unregistered(op) or _custom_name(op):
            _check_attributes(op)
        if is_unregistered(op):
            op = _with_properties_as_attributes(op)
            record_elements(op, *element_types(op))
            if not any(map(is_used, op.results)):
                EFFECTS.set(op, True)
        elif KEPT.is_on(op):
            record_elements(op, *element_types(op))
            hiding.hide_whole(op)


def _text_of(op: ir.Operation) -> str:
    copy = op.clone(ip=False).operation
    text: str = copy.get_asm(use_local_scope=True, skip_regions=True)
    copy.erase()
    return text


def _check_attributes(op: ir.Operation) -> None:
    if _COMPLEX_ELEMENTS.search(_text_of(op)):
        raise CompileError(
            f"{describe_location(op.location)}: {op.name} has a dense attribute of complex numbers, which "
            "MLIR's Python bindings cannot read. Give the real and the imaginary parts as floats"
        )


def _with_properties_as_attributes(op: ir.Operation) -> ir.Operation:
    """The bindings show an unregistered op's `<{groups = 4}>` only in its text."""
    text, plain = _text_of(op), _text_of(op := rename(op, op.name))
    if text != plain:
        start = text.index(") <") + 1
        properties = ir.Attribute.parse(text[start : start + len(text) - len(plain)].strip()[1:-1])
        for entry in (
            properties if isinstance(properties, ir.DictAttr) else ir.DictAttr.get({"properties": properties})
        ):
            op.attributes[entry.name] = entry.attr
    return op


def unsized_ops(module: ir.Module) -> list[ir.Operation]:
    """The opaque ops that have a `?`."""
    return [
        op for op in module_ops(module) if is_opaque(op) and any(map(is_dynamic, [*op.operands, *op.results]))
    ]


def lower_unsized_ops(module: ir.Module) -> bool:
    """Has the plugins lower some, and says whether they did. Only its lowering shows an op's sizes.

    Those with fixed operands go first, since their results may then fix the operands of others.
    """
    for op in unsized_ops(module):
        for position, operand in enumerate(op.operands):
            op.operands[position] = static_source(operand)
    unsized = unsized_ops(module)
    ready = [op for op in unsized if not any(map(is_dynamic, op.operands))]
    return any(current_claims().lower(module, ops.__contains__) for ops in (ready, unsized) if ops)


def keep_or_refuse(op: ir.Operation, reason: str, *, is_known: bool) -> None:
    """For an op of StableHLO or TOSA that cannot be lowered. A known one stays only if a plugin names it."""
    name = _custom_name(op) or op.name
    has_effects = op.name in _IMPURE or not len(op.results) or _is_set(op, "has_side_effect")
    if (is_known and name not in current_claims().names) or not admits(name):
        op = pending.refuse(op, reason)
    else:
        record_elements(op, *element_types(op))
    if has_effects:
        EFFECTS.set(op, True)
    if op.name == name:
        hiding.hide_whole(op)
    elif op.name != pending.REFUSED:
        rename(op, name)


def _is_set(op: ir.Operation, flag: str) -> bool:
    return flag in op.attributes and op.attributes[flag].value


def _custom_name(op: ir.Operation) -> str | None:
    if op.name == "stablehlo.custom_call":
        return f"custom_call.{op.attributes['call_target_name'].value}"
    if op.name == "tosa.custom":
        return opaque_name(".".join(op.attributes[key].value for key in ("domain_name", "operator_name")))
    return None
