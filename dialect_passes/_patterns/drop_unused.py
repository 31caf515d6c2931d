"""generic(x, unread) → (y, unused)  →  generic(x) → y.

torch-mlir computes an argmax beside every maximum, and gives a flip its source twice. Neither is matched as
a move until the extra result or operand is removed.
"""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.build import attributes_of
from pipeline_ir.traversal import body_of, dependencies, is_used


@dataclass(frozen=True)
class _Kept:
    """Positions among the generic's operands."""

    inputs: list[int]
    outputs: list[int]


def _match(op: ir.Operation) -> _Kept | Declined | None:
    arguments = list(body_of(op).arguments)
    count = len(arguments) - len(op.results)
    if not any(map(is_used, op.results)) or all(map(is_used, [*arguments[:count], *op.results])):
        return None
    outputs = [count + index for index, result in enumerate(op.results) if is_used(result)]
    needed = _needed(body_of(op), [position - count for position in outputs])
    if any(
        arguments[position] in needed for position in range(count, len(arguments)) if position not in outputs
    ):
        return Declined("an unused result is needed to compute another")
    kept = _Kept([position for position in range(count) if arguments[position] in needed], outputs)
    if not _bounds_every_loop(op, kept):
        kept = _Kept(list(range(count)), outputs)
    return kept if len(kept.inputs + outputs) < len(arguments) and _bounds_every_loop(op, kept) else None


def _needed(body: ir.Block, results: list[int]) -> set[ir.Value]:
    *ops, terminator = (view.operation for view in body.operations)
    needed = {terminator.operands[position] for position in results}
    for op in reversed(ops):
        if not op.name.startswith(("arith.", "math.", "linalg.index")) or not needed.isdisjoint(op.results):
            needed.update(dependencies(op), op.results)
    return needed


def _bounds_every_loop(op: ir.Operation, kept: _Kept) -> bool:
    """An operand that is never read may still say how long a loop is, as a pooling window does."""
    maps = [op.attributes["indexing_maps"][position].value for position in kept.inputs + kept.outputs]
    loops = {
        expression.position
        for indexing in maps
        for expression in indexing.results
        if isinstance(expression, ir.AffineDimExpr)
    }
    return len(loops) == maps[0].n_dims


def _rewrite(op: ir.Operation, kept: _Kept) -> Replacement:
    positions, count = kept.inputs + kept.outputs, len(op.operands) - len(op.results)
    attributes = attributes_of(op) | {
        "indexing_maps": ir.ArrayAttr.get(
            [op.attributes["indexing_maps"][position] for position in positions]
        ),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(kept.inputs), len(kept.outputs)]),
    }
    types = [op.operands[position].type for position in kept.outputs]
    new = ir.Operation.create(
        op.name, types, [op.operands[position] for position in positions], attributes, regions=1
    )
    copy = op.clone().operation
    body_of(copy).append_to(new.regions[0])
    copy.erase()
    _prune(body_of(new), positions, [position - count for position in kept.outputs])
    results = dict(zip(kept.outputs, new.results, strict=True))
    return [results.get(position, op.operands[position]) for position in range(count, len(op.operands))]


def _prune(body: ir.Block, arguments: list[int], results: list[int]) -> None:
    needed = _needed(body, results)
    *ops, terminator = (view.operation for view in body.operations)
    ir.Operation.create(
        terminator.name,
        [],
        [terminator.operands[position] for position in results],
        ip=ir.InsertionPoint(terminator),
    )
    terminator.erase()
    for op in reversed(ops):
        if len(op.results) and needed.isdisjoint(op.results):
            op.erase()
    for index in reversed(range(len(body.arguments))):
        if index not in arguments:
            body.erase_argument(index)


DROP_UNUSED = Pattern(
    "drop-unused", ("linalg.generic",), _match, _rewrite, "an unread operand or an unused result was removed"
)
