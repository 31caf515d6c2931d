"""Whether two ops compute the same thing, op for op."""

from collections.abc import Mapping

from torch_mlir import ir

from pipeline_ir.build import attributes_of
from pipeline_ir.traversal import producer


def is_equivalent(first: ir.Operation, second: ir.Operation, given: Mapping[ir.Value, ir.Value]) -> bool:
    """Locations and our own attributes aside. `given` pairs what they read from outside, less constants."""
    return _match(first, second, dict(given))


def _match(first: ir.Operation, second: ir.Operation, pairs: dict[ir.Value, ir.Value]) -> bool:
    if _header(first) != _header(second):
        return False
    for own, other in zip(first.operands, second.operands, strict=True):
        if not (own in pairs and pairs[own] == other) and not _are_equal_constants(own, other):
            return False
    for own_block, other_block in zip(_blocks(first), _blocks(second), strict=True):
        pairs.update(zip(own_block.arguments, other_block.arguments, strict=True))
        ops = zip(own_block.operations, other_block.operations, strict=True)
        if not all(_match(own.operation, other.operation, pairs) for own, other in ops):
            return False
    pairs.update(zip(first.results, second.results, strict=True))
    return True


def _header(op: ir.Operation) -> object:
    upstream = {name: value for name, value in attributes_of(op).items() if not name.startswith("pipeline.")}
    blocks = [(list(block.arguments.types), len(block.operations)) for block in _blocks(op)]
    return op.name, upstream, len(op.operands), list(op.results.types), blocks


def _blocks(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def _are_equal_constants(first: ir.Value, second: ir.Value) -> bool:
    own, other = producer(first, "arith.constant"), producer(second, "arith.constant")
    return own is not None and other is not None and own.attributes["value"] == other.attributes["value"]
