"""Calling the lowerings: at once where all sizes are known, and otherwise once they are formulas."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.opaque_ops import keep_or_refuse
from pipeline._frontends.mlir.stablehlo import (
    elementwise,
    moves,
    numerics,
    ordering,
    products,
    reductions,
    tosa,
)
from pipeline._frontends.mlir.stablehlo.node import (
    Lowering,
    Node,
    enum,
    is_complex,
    is_hlo,
    name_of,
    title_of,
)
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.complex_numbers import Complex, Value, parts_of
from pipeline._tensor_ops.conditions import agree, require_zero
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build, tensors
from pipeline_ir.constants import read_constant
from pipeline_ir.control import CONTROL_OPS, graph_ops
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before, rename
from pipeline_ir.opaque import element_types, record_elements
from pipeline_ir.traversal import nested_ops, producer
from pipeline_ir.values import is_tensor


def _shape_assertion(node: Node) -> list[Value]:
    """JAX checks each symbolic size. Two that must be equal become one."""
    sizes = [x.known.item() if x.known is not None else "?" for x in node.tensors(1)]
    message = re.sub(r"\{(\d+)\}", lambda match: str(sizes[int(match[1])]), node.get("error_message", ""))
    message = message.partition(" Please see ")[0]
    if (holds := node[0].known) is None:
        require(node[0], message)
        return []
    if holds.item() == 0:
        raise CompileError(message)
    comparison = producer(node.op.operands[0])
    if comparison and holds.dtype == object and enum(comparison, "comparison_direction") == "EQ":
        sides = Node(comparison, list(map(node.read, comparison.operands)), node.read)
        agree(*sides.sizes(0), *sides.sizes(1))
    else:
        require_zero(1 - holds.item(), message)
    return []


LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {
        **{
            name: lowering
            for kind in (elementwise, moves, numerics, ordering, products, reductions, tosa)
            for name, lowering in kind.LOWERINGS.items()
        },
        "@shape_assertion": _shape_assertion,
    }
)


def has_lowering(op: ir.Operation) -> bool:
    return is_hlo(op) and name_of(op) in LOWERINGS


def lower(op: ir.Operation, read: Callable[[ir.Value], Value]) -> list[Value]:
    """Builds its results at the insertion point."""
    # Constants overflow as they would at run time, without a warning.
    with np.errstate(all="ignore"):
        found = LOWERINGS[name_of(op)](Node(op, list(map(read, op.operands)), read))
    parts = iter(parts_of(found if isinstance(found, Sequence) else [found]))
    return [Complex(next(parts), next(parts)) if is_complex(x) else next(parts) for x in element_types(op)[1]]


def lower_waiting(op: ir.Operation, rebuilt: Callable[[ir.Value], Any]) -> list[Value]:
    """For an op that was deferred. The values around it have lost their signs."""
    pairs = (zip(inner.operands, element_types(inner)[0], strict=True) for inner in nested_ops(op))
    elements = dict(chain(*pairs))

    def read(value: ir.Value) -> Value:
        x: Value = rebuilt(value)
        return x.viewed(dtype_of(elements[value])) if isinstance(x, Tensor) and value in elements else x

    return lower(op, read)


def lower_in_place(function: ir.Operation, picks: Callable[[ir.Operation], bool]) -> None:
    """The old ops stay until the end, so a constant enters the IR only if something reads it."""
    values: dict[ir.Value, Value] = {}
    lowered = []
    for op in graph_ops(function):
        if not picks(op):
            _hand_over(op, values)
            continue
        try:
            with before(op):
                results = lower(op, lambda value: values.get(value) or _foreign(value))
        except (CompileError, ModelError) as error:
            _refuse(op, error, values)
        else:
            values.update(zip(op.results, results, strict=True))
            lowered.append(op)
    for op in reversed(lowered):
        op.erase()


def _refuse(op: ir.Operation, error: Exception, values: dict[ir.Value, Value]) -> None:
    """What reads the complex result of a refused op is refused with it, and says nothing new."""
    sources = (producer(x, pending.REFUSED) for x in op.operands if _holds_complex(x))
    reason = next(
        (source.attributes["reason"].value for source in sources if source), f"{title_of(op)}: {error}"
    )
    if any(map(_holds_complex, op.operands)):
        _hand_over(pending.refuse(op, reason), values)
    else:
        _hand_over(op, values)
        keep_or_refuse(op, reason, is_known=True)


def _holds_complex(value: ir.Value) -> bool:
    return is_tensor(value) and is_complex(value.type.element_type)


def _foreign(value: ir.Value) -> Tensor:
    """An argument, or the result of an op of another dialect."""
    if not is_tensor(value) or _holds_complex(value):
        raise CompileError(
            pending.COMPLEX_PORT if is_tensor(value) else f"the type {value.type} is not supported"
        )
    dtype = dtype_of(value.type.element_type)
    if (array := read_constant(value)) is not None:
        return constant(array.view(dtype))
    is_index = isinstance(value.type.element_type, ir.IndexType)
    return Tensor(value if is_index else _as_type(value, build.tensor_type(value.type.shape, dtype)), dtype)


def _hand_over(op: ir.Operation, values: dict[ir.Value, Value]) -> None:
    """Makes an op that stays read the new values."""
    for user in [op] if op.name in CONTROL_OPS else nested_ops(op):
        for position, old in enumerate(user.operands):
            if (new := values.get(old)) is None:
                continue
            with before(op):
                if isinstance(new, Tensor):
                    user.operands[position] = _as_type(new.value, old.type)
                elif op.name == pending.REFUSED:
                    user.operands[position] = new.real.value
                else:
                    reason = {"reason": ir.StringAttr.get(pending.COMPLEX_PORT)}
                    user.operands[position] = build.create(
                        pending.REFUSED, old.type, [new.real.value], reason
                    )


def _as_type(value: ir.Value, type_: ir.Type) -> ir.Value:
    """With or without a sign, which `drop_signs` takes away again."""
    value = tensors.cast(value, type_.shape)
    return (
        value if value.type == type_ else build.create("builtin.unrealized_conversion_cast", type_, [value])
    )


def defer(op: ir.Operation) -> None:
    """Hides it from upstream's passes, with the signs that its types are about to lose."""
    for inner in nested_ops(op):
        if not pending.is_deferred(inner):
            record_elements(inner, *element_types(inner))
            rename(inner, f"{pending.DEFERRED}.{inner.name}")
