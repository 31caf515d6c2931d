"""The loops and branches of StableHLO and TOSA, as those of `scf`. Each condition is a tensor."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.control import blocks_of
from pipeline_ir.editing import before, replacing
from pipeline_ir.predicates import compare
from pipeline_ir.traversal import nested_ops, terminator
from pipeline_ir.values import shape_of


def convert_to_scf(function: ir.Operation) -> None:
    for op in [op for op in nested_ops(function) if op.name in _CONVERSIONS]:
        with replacing(op) as replace:
            replace(*_CONVERSIONS[op.name](op))


def _while(op: ir.Operation) -> Sequence[ir.Value]:
    test, body = blocks_of(op)
    loop = ir.Operation.create("scf.while", op.results.types, list(op.operands), regions=2)
    with before(end := terminator(test)):
        ir.Operation.create("scf.condition", [], [_only_element(end.operands[0]), *test.arguments])
    end.erase()
    test.append_to(loop.regions[0])
    _yielding(body).append_to(loop.regions[1])
    return list(loop.results)


def _if(op: ir.Operation) -> Sequence[ir.Value]:
    """TOSA may pass its sides arguments."""
    flag, *passed = op.operands
    branch = ir.Operation.create("scf.if", op.results.types, [_only_element(flag)], regions=2)
    for block, region in zip(blocks_of(op), branch.regions, strict=False):
        for position in reversed(range(len(block.arguments))):
            block.arguments[position].replace_all_uses_with(passed[position])
            block.erase_argument(position)
        _yielding(block).append_to(region)
    return list(branch.results)


def _case(op: ir.Operation) -> Sequence[ir.Value]:
    """The last side takes every index that is out of range."""
    chosen, sides = _only_element(op.operands[0]), blocks_of(op)

    def from_side(number: int) -> Sequence[ir.Value]:
        if number == len(sides) - 1:
            *ops, end = sides[number].operations
            for inner in ops:
                ir.InsertionPoint.current.insert(inner.detach_from_parent())
            return list(end.operands)
        is_chosen = compare("eq", chosen, build.scalar(number, chosen.type))
        branch = ir.Operation.create("scf.if", op.results.types, [is_chosen], regions=2)
        _yielding(sides[number]).append_to(branch.regions[0])
        with ir.InsertionPoint(branch.regions[1].blocks.append()):
            ir.Operation.create("scf.yield", [], list(from_side(number + 1)))
        return list(branch.results)

    return from_side(0)


def _yielding(block: ir.Block) -> ir.Block:
    with before(end := terminator(block)):
        ir.Operation.create("scf.yield", [], list(end.operands))
    end.erase()
    return block


def _only_element(tensor: ir.Value) -> ir.Value:
    return build.extract(tensor, [build.index(0) for _ in shape_of(tensor)])


_CONVERSIONS: dict[str, Callable[[ir.Operation], Sequence[ir.Value]]] = {
    "stablehlo.case": _case,
    "stablehlo.if": _if,
    "stablehlo.while": _while,
    "tosa.cond_if": _if,
    "tosa.while_loop": _while,
}
