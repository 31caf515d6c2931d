"""What a value computes, in a form that compares equal however its ops are ordered, shared or named."""

from collections import deque
from collections.abc import Hashable, Mapping
from functools import cache

from torch_mlir import ir

from pipeline_ir.build import attributes_of
from pipeline_ir.constants import read_uniform
from pipeline_ir.structured import Structured, is_linalg
from pipeline_ir.traversal import defined_values, nested_ops, producer, returned_values


def formula_of(value: ir.Value, leaves: Mapping[ir.Value, Hashable]) -> Hashable:
    """A tree of ops, down to the `leaves`. Our own attributes do not count. It recurses, so keep it small."""

    @cache
    def formula(value: ir.Value) -> Hashable:
        if value in leaves:
            return leaves[value]
        if (op := producer(value)) is None:
            owner, position = value.owner.owner.operation, value.arg_number
            is_element = owner.name == "linalg.generic"
            return _depth(owner), position, formula(owner.operands[position]) if is_element else ()
        if (number := read_uniform(_filler(op) or value)) is not None:
            return value.type, number.tobytes()
        upstream = tuple(pair for pair in attributes_of(op).items() if not pair[0].startswith("pipeline."))
        # A generic reads its operands through its body, so one that only gives a shape does not count.
        operands = [] if op.name == "linalg.generic" else list(op.operands)
        yielded = returned_values(op) if len(op.regions) else []
        return op.name, value.result_number, value.type, upstream, *map(formula, operands + yielded)

    return formula(value)


def _filler(op: ir.Operation) -> ir.Value | None:
    """What a `linalg.fill` fills with, also once it has been generalized."""
    if is_linalg(op) and not (fill := Structured(op)).body_ops and fill.input_of(fill.yielded) == 0:
        return op.operands[0]
    return None


def _depth(op: ir.Operation) -> int:
    return 0 if op.name == "func.func" else 1 + _depth(op.parent)


def are_same(first: ir.Value, second: ir.Value) -> bool:
    """Whether the same ops compute both from the same values, so that CSE would make them one."""
    # Breadth first, since two layers that are alike soon differ in their weights.
    pending, paired = deque([(first, second)]), set[tuple[ir.Value, ir.Value]]()
    matches = []
    while pending:
        x, y = pending.popleft()
        if x == y or (x, y) in paired:
            continue
        own, other = producer(x), producer(y)
        if (
            own is None
            or other is None
            or x.result_number != y.result_number
            or _heading(own) != _heading(other)
        ):
            return False
        ops = nested_ops(own), nested_ops(other)
        if len(ops[0]) != len(ops[1]):
            return False
        for left, right in zip(*ops, strict=True):
            paired.update(zip(defined_values(left), defined_values(right), strict=False))
            pending += (
                pair for pair in zip(left.operands, right.operands, strict=False) if pair not in paired
            )
            matches.append((left, right))
    return all(_heading(left) == _heading(right) for left, right in matches)


def _heading(op: ir.Operation) -> object:
    return op.name, len(op.operands), [value.type for value in defined_values(op)], attributes_of(op)
