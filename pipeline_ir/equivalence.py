"""What a value computes, in a form that compares equal however its ops are ordered, shared or named."""

from collections.abc import Hashable, Mapping
from functools import cache

from torch_mlir import ir

from pipeline_ir.build import attributes_of
from pipeline_ir.constants import read_uniform
from pipeline_ir.structured import Structured, is_linalg
from pipeline_ir.traversal import producer, returned_values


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
