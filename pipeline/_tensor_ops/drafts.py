"""Regions to build in before it is known what they give, or whether they will be kept."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from torch_mlir import ir

from pipeline._tensor_ops.measured import sizes_met
from pipeline_ir import ranges
from pipeline_ir.sizes import Dim, Symbols, symbols_of


class DiscardError(Exception):
    """Raise it inside `tentatively` to drop what was built there."""


@contextmanager
def draft_blocks(name: str, count: int) -> Iterator[list[ir.Block]]:
    """Blocks of an op that does not exist yet. Unless `finish` takes them, they are dropped."""
    draft = ir.Operation.create(name, regions=count).operation
    try:
        yield [region.blocks.append() for region in draft.regions]
    finally:
        draft.erase()


def finish(
    name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], blocks: Sequence[ir.Block]
) -> list[ir.Value]:
    op = ir.Operation.create(name, list(types), list(operands), regions=len(blocks))
    for block, region in zip(blocks, op.regions, strict=True):
        block.append_to(region)
    return list(op.results)


@contextmanager
def unmeasured_after(*errors: type[Exception]) -> Iterator[None]:
    """After one of these, the sizes that were measured in here are forgotten, with any need for a bound."""
    symbols, met = symbols_so_far(), dict(sizes_met())
    try:
        yield
    except errors:
        if symbols_so_far() != symbols:
            ranges.set_symbols(ranges.current_function(), symbols)
        sizes_met().clear()
        sizes_met().update(met)
        raise


@contextmanager
def tentatively() -> Iterator[None]:
    """After an error, nothing is left of what was built. As in a branch, the device checks its sizes."""
    with suppress(DiscardError), unmeasured_after(Exception), draft_blocks("scf.if", 1) as (block,):
        with ir.InsertionPoint(block):
            yield
        for op in list(block.operations):
            op.move_before(block.owner)


@contextmanager
def as_a_trial() -> Iterator[None]:
    """To learn shapes or constants. Nothing is left of what was built."""
    with tentatively():
        yield
        raise DiscardError


def symbols_so_far() -> Symbols:
    """Those that a region measures come after those that were there before it."""
    return ranges.symbols_in(ranges.current_function())


def is_outer(outer_symbols: int, *sizes: Dim) -> bool:
    """Whether these sizes were known when there were only so many symbols."""
    return all(symbol.slot < outer_symbols for symbol in symbols_of(*sizes))
