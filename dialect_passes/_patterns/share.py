"""Q(x), Q(x)  →  Q(x), and likewise for the storage casts and the cats of codes that follow."""

from functools import reduce

from torch_mlir import ir

from dialect_passes._ir.build import attributes_of, create
from dialect_passes._ir.traversal import producer
from dialect_passes._rewriting.pattern import Pattern, Replacement

Groups = list[list[ir.Operation]]


def _match(op: ir.Operation) -> Groups | None:
    if isinstance(getattr(op.result.type, "element_type", None), ir.FloatType):
        return None  # Equal float cats are what split-quantized-cat makes.
    siblings = (use.owner.operation for use in op.operands[0].uses if use.owner.name == op.name)
    # Only one of a value's users looks at the rest.
    if next(each for each in siblings if each.operands[0] == op.operands[0]) != op:
        return None
    groups: dict[object, list[ir.Operation]] = {}
    for each in dict.fromkeys([op, *siblings]):
        key = (each.block, each.result.type, *each.operands, *attributes_of(each).items())
        groups.setdefault(key, []).append(each)
    return [group for group in groups.values() if len(group) > 1] or None


def _rewrite(_: ir.Operation, groups: Groups) -> Replacement:
    replacement = {}
    for group in groups:
        model = group[-1]
        with _before_all(group), model.location:
            shared = create(model.name, model.result.type, list(model.operands), attributes_of(model))
        replacement.update(dict.fromkeys(group, shared))
    return replacement


def _before_all(group: list[ir.Operation]) -> ir.InsertionPoint:
    """Asking which op is first renumbers the block, so the common case does without."""
    if len(group[0].operands) > 1:
        return ir.InsertionPoint(reduce(lambda a, b: a if a.is_before_in_block(b) else b, group))
    value = group[0].operands[0]
    op = producer(value)
    return ir.InsertionPoint.at_block_begin(value.owner) if op is None else ir.InsertionPoint.after(op)


SHARE_QUANTIZE = Pattern(
    "share-quantize", ("quant.qcast",), _match, _rewrite, "equal quantizes of one value became one"
)
SHARE_CODES = Pattern(
    "share-codes", ("quant.scast", "tensor.concat"), _match, _rewrite, "equal tensors of codes became one"
)
