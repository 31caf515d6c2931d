"""c = cat(DQ(a), b); Q(c), other(c)  →  Q(cat(DQ(a), b)), other(c), so that Q can move above its own cat.

The cats nested in c are copied with it, and their quantizes with the same parameters come along.
"""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.cat import Cat
from dialect_passes._moves.origins import has_dequantized_origin
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.build import attributes_of, create
from pipeline_ir.casts import Quantize, Rounding
from pipeline_ir.traversal import producer, users

# Where each level of a nest has parameters of its own, the copies grow with the square of its depth.
_MOST_FOREIGN_CATS = 128


@dataclass(frozen=True)
class _Group:
    """The cats of a nest, each after its inputs, with their quantizes that have one set of parameters."""

    quantizes: dict[ir.Operation, list[ir.Operation]]

    @property
    def has_its_own_cats(self) -> bool:
        return all(
            user in self.quantizes or user in quantizes
            for cat, quantizes in self.quantizes.items()
            for user in users(cat.result)
        )


def _match(op: ir.Operation) -> _Group | Declined | None:
    cat, readers = Cat.of(op), users(op.result)
    if cat is None:
        return None
    outer = [reader for reader in readers if reader.name == op.name]
    declined = None
    for leader in {_key(quantize): quantize for quantize in _quantizes(op)}.values():
        if any(_quantizes(outer_cat, leader) for outer_cat in outer):
            continue  # Splitting the outer cat copies this one too.
        group = _gather(op, leader)
        if isinstance(group, _Group) and group.has_its_own_cats:
            continue
        if not has_dequantized_origin(op.result):
            return Declined("no input of the cat is dequantized")
        if isinstance(parts := cat.split(leader.parameters), Declined):
            group = parts
        if isinstance(group, _Group):
            return group
        declined = group
    return declined


def _key(quantize: Quantize) -> tuple[ir.Type, Rounding]:
    return quantize.op.result.type.element_type, quantize.rounding


def _quantizes(cat: ir.Operation, like: Quantize | None = None) -> list[Quantize]:
    found = filter(None, map(Quantize.of, users(cat.result)))
    return [quantize for quantize in found if like is None or _key(quantize) == _key(like)]


def _gather(root: ir.Operation, leader: Quantize) -> _Group | Declined:
    quantizes: dict[ir.Operation, list[ir.Operation]] = {}
    pending, foreign = [(root, False)], 0
    while pending:
        cat, is_ready = pending.pop()
        if is_ready:
            quantizes[cat] = [quantize.op for quantize in _quantizes(cat, leader)]
        elif cat not in quantizes:
            foreign += not _quantizes(cat, leader)
            inner = [nested.op for value in cat.operands if (nested := Cat.of(producer(value)))]
            pending += [
                (cat, True),
                *((inner_op, False) for inner_op in inner if has_dequantized_origin(inner_op.result)),
            ]
        if foreign > _MOST_FOREIGN_CATS:
            return Declined(f"more than {_MOST_FOREIGN_CATS} cats are nested in it")
    return _Group(quantizes)


def _rewrite(_: ir.Operation, group: _Group) -> Replacement:
    copies: dict[ir.Value, ir.Value] = {}
    replacement = {}
    for cat, quantizes in group.quantizes.items():
        with ir.InsertionPoint(cat):
            copies[cat.result] = copy = _copy(cat, [copies.get(value, value) for value in cat.operands])
            replacement.update({quantize: _copy(quantize, [copy]) for quantize in quantizes})
    return replacement


def _copy(op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    with op.location:
        return create(op.name, op.result.type, operands, attributes_of(op))


SPLIT_CAT = Pattern(
    "split-cat",
    ("tensor.concat",),
    _match,
    _rewrite,
    "a group of equal quantizes got its own copy of the cat",
)
