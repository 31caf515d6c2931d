"""c = cat(DQ(a), b); Q(c), other(c)  →  Q(cat(DQ(a), b)), other(c), so that Q can move above its own cat."""

from torch_mlir import ir

from dialect_passes._ir.build import attributes_of, create
from dialect_passes._ir.tensors import concat
from dialect_passes._ir.traversal import users
from dialect_passes._moves.cat import Cat
from dialect_passes._moves.origins import has_dequantized_origin
from dialect_passes._quant.casts import Quantize
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement

Groups = list[list[Quantize]]


def _match(op: ir.Operation) -> Groups | Declined | None:
    cat, readers = Cat.of(op), users(op.result)
    groups: dict[tuple[ir.Type, bool], list[Quantize]] = {}
    for quantize in filter(None, map(Quantize.of, readers)):
        groups.setdefault((quantize.op.result.type, quantize.reciprocal), []).append(quantize)
    if cat is None or all(len(group) == len(readers) for group in groups.values()):
        return None
    if not has_dequantized_origin(op.result):
        return Declined("no input of the cat is dequantized")
    splits = [cat.split(group[0].parameters) for group in groups.values()]
    movable = [group for group, split in zip(groups.values(), splits, strict=True) if isinstance(split, list)]
    if not movable:
        return next(split for split in splits if isinstance(split, Declined))
    # With no other user, one group can keep the original.
    return movable[1:] if sum(map(len, movable)) == len(readers) else movable


def _rewrite(op: ir.Operation, groups: Groups) -> Replacement:
    replacement = {}
    for group in groups:
        copy = concat(list(op.operands), op.attributes["dim"].value)
        for old in (quantize.op for quantize in group):
            with old.location:
                replacement[old] = create(old.name, old.result.type, [copy], attributes_of(old))
    return replacement


SPLIT_CAT = Pattern(
    "split-cat",
    ("tensor.concat",),
    _match,
    _rewrite,
    "each group of equal quantizes got its own copy of the cat",
)
