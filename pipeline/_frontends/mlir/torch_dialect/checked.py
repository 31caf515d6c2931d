"""The ops and types of the torch dialect that have been shown to give PyTorch's results. Others are refused.

`make test-torch-ops ARGS=--mlir` fails unless `checked.txt` lists just the pairs that it sees come out right.
A row is one of these:

- `sum`: every op that shares that lowering of ours;
- `aten.pad:reflect`: an op that torch-mlir lowers, with the mode that it is given as a string. Operands
  that are `empty`, a first one that is a `scalar`, a pad that is `cropping` and a convolution that is
  `irregular`, or `transposed` on dynamic sizes with weights that may not be finite, count as modes too;
- `aten.silu..`: the same along a range of sizes, and `aten.silu?` in a module that keeps its `?`.
  There, `values` is the mode of an op of which only the first result is used.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
from torch_mlir import ir

from pipeline._frontends.aten import UNGATED
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.opaque_calls import leave_opaque
from pipeline._frontends.mlir.torch_dialect.ops import (
    family_of,
    is_static,
    operands_of,
    own_lowering,
    results_of,
)
from pipeline._frontends.mlir.torch_dialect.shifts import PADS
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    constant_value,
    element_name,
    has_known_type,
    shape_and_dtype,
    torch_name,
    without_overload,
)
from pipeline._tensor_ops.kept import is_for_plugin
from pipeline._tensor_ops.opaque import is_claimed
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir.attributes import EFFECTS
from pipeline_ir.editing import before
from pipeline_ir.traversal import is_used, producer

TABLE = Path(__file__).with_suffix(".txt")

UNGATED_ROWS = UNGATED | {"scaled_dot_product_attention"}

Pair = tuple[str, str]

# These compute no elements.
_PLUMBING = (
    *("torch.vtensor.literal", "torch.tensor_static_info_cast", "torch.derefine", "torch.prim.List"),
    *("torch.aten.size", "torch.aten.dim", "torch.aten.numel", "torch.aten._assert_tensor_metadata"),
)
_UNKNOWN = "is not supported"
_IN_PLACE = re.compile(r"\w+\.\w*[^_]_(\.\w+)?")


@cache
def checked_pairs() -> frozenset[Pair]:
    rows = (line.split() for line in TABLE.read_text().splitlines())
    return frozenset((row, element) for row, *elements in rows for element in elements)


def refuse_changes_in_place(module: ir.Module) -> None:
    """An op such as `aten.add_` changes its operand. It is refused even where its own result is unused.

    Nor may a custom op be dropped for that: it is then there for its effects.
    """
    for op in module_ops(module):
        name = torch_name(op)
        if op.name == "torch.operator" and _IN_PLACE.fullmatch(name) and name not in OPERAND_NAMES:
            reason = f"{name} changes a tensor in place. Call run_decompositions() before the import"
            with before(op):
                ir.Operation.create(pending.REFUSED, attributes={"reason": ir.StringAttr.get(reason)})
        elif op.name == "torch.operator" and _is_custom(name) and not any(map(is_used, op.results)):
            EFFECTS.set(op, True)


def _is_custom(name: str) -> bool:
    return name not in OPERAND_NAMES and not name.startswith(("aten.", "prims."))


def refuse_unchecked_ops(module: ir.Module, *, stays_dynamic: bool) -> None:
    problems = [(op, _problem(op, stays_dynamic)) for op in module_ops(module)]
    for op, problem in problems:
        if not (_is_left_to_plugins(op, problem) and leave_opaque(op)) and problem:
            has_effects, refusal = EFFECTS.is_on(op), pending.refuse(op, f"{torch_name(op)} {problem}")
            if has_effects:
                EFFECTS.set(refusal, True)


def _is_left_to_plugins(op: ir.Operation, problem: str | None) -> bool:
    """An op that is unknown, and one that a plugin knows if it is kept or is refused in this form."""
    name, overload = without_overload(torch_name(op))
    if problem:
        return problem == _UNKNOWN or is_claimed(name)
    return bool(name) and is_for_plugin(name, overload)


def pairs_of(op: ir.Operation, *, stays_dynamic: bool) -> list[Pair]:
    """A lowering of ours counts by the type of its first tensor, and torch-mlir's by that of each."""
    if not op.name.startswith("torch.") or op.name.startswith(_PLUMBING):
        return []
    given, made = ([*filter(None, map(element_name, values))] for values in (operands_of(op), results_of(op)))
    if own_lowering(op, stays_dynamic=stays_dynamic):
        row = family_of(torch_name(op))
        converts = not given or row in ("_to_copy", "full", "where")
        return [(row, element) for element in (*given[:1], *made[:converts]) if row not in UNGATED_ROWS]
    modes = [] if op.name == "torch.aten.einsum" else map(_mode, op.operands)
    row = ":".join(filter(None, [torch_name(op), *modes, _degeneracy(op)]))
    if not is_static(op):
        is_partial = len(op.results) > 1 and not any(map(is_used, list(op.results)[1:]))
        row += ":values" * is_partial + ("?" if stays_dynamic else "..")
    converts = not given or (torch_name(op) in OPERAND_NAMES and family_of(torch_name(op)) == "_to_copy")
    return [(row, element) for element in dict.fromkeys([*given, *(made if converts else ())])]


def _mode(operand: ir.Value) -> str | None:
    mode = constant_value(operand) if str(operand.type) == "!torch.str" else None
    return mode if isinstance(mode, str) and mode.isidentifier() else None


def _degeneracy(op: ir.Operation) -> str | None:
    """The special case that an op is in, if any. torch-mlir often gets just these wrong."""
    amounts = map(constant_value, operands_of(op)[1:-1]) if torch_name(op) in PADS else []
    if any(isinstance(amount, int) and amount < 0 for amount in amounts):
        return "cropping"
    tensors = filter(has_known_type, operands_of(op) + results_of(op))
    shapes = [shape_and_dtype(tensor)[0] for tensor in tensors]
    if torch_name(op).startswith("aten.conv") and _is_irregular(op, shapes):
        return "irregular"
    if _is_transposed(op) and not is_static(op) and not _is_finite(op.operands[1]):
        return "transposed"
    return "empty" if any(0 in shape for shape in shapes) else "scalar" if shapes[:1] == [()] else None


def _is_irregular(convolution: ir.Operation, shapes: list[Shape]) -> bool:
    """Without a batch, or with one stride or padding for all axes."""
    options = map(constant_value, list(convolution.operands)[3:])
    lengths = [len(option) for option in options if isinstance(option, list)]
    return len(shapes) < 2 or any(length != len(shapes[0]) - 2 for length in lengths)


def _is_transposed(op: ir.Operation) -> bool:
    name = torch_name(op)
    return "conv_transpose" in name or (name == "aten.convolution" and bool(constant_value(op.operands[6])))


def _is_finite(weights: ir.Value) -> bool:
    """Whether they come from finite constants. torch-mlir multiplies them by the zeros between the pixels."""
    if isinstance(array := constant_value(weights), np.ndarray):
        return bool(np.isfinite(array).all())
    return (op := producer(weights)) is not None and all(map(_is_finite, op.operands))


def _problem(op: ir.Operation, stays_dynamic: bool) -> str | None:
    checked = checked_pairs()
    unchecked = [pair for pair in pairs_of(op, stays_dynamic=stays_dynamic) if pair not in checked]
    if not unchecked:
        return None
    row, element = unchecked[0]
    name, _, mode = row.rstrip("?.").partition(":")
    in_mode = f" ({mode.replace(':', ', ')})" if mode else ""
    if row.endswith(("?", "..")) and ((row.rstrip("?."), element) in checked or _is_ours(name, element)):
        return f"is not supported for {element}{in_mode} on dynamic dimensions: give fixed sizes with --shape"
    if any(other == row for other, _ in checked):
        return f"is not supported for {element}{in_mode}"
    return f"{_UNKNOWN}{in_mode}"


def _is_ours(name: str, element: str) -> bool:
    row = family_of(name) if name in OPERAND_NAMES else ""
    return row in UNGATED_ROWS or (row, element) in checked_pairs()
