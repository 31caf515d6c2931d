"""Blocks: the runs of a linear's input that share a scale, once it is rounded to int8.

The dispatch that computes such an input also reduces each block to its scale, and stores only codes.
"""

from pipeline_ir.blocks import BLOCK
from pipeline_kernels._analysis.index import Index, Point, substitute, variable
from pipeline_kernels._analysis.ops import Generic

# With shorter groups of weights, scaling their sums would take longer than the products.
LEAST_GROUP = 16
# An invocation holds at least so many neighbouring elements of a block, and its neighbours the others.
LEAST_SHARE = 4


def reduces_blocks(generic: Generic) -> bool:
    """Whether it reduces the last axis of one tensor, which is a block long, in any order."""
    loops = list(range(len(generic.loop_sizes)))
    is_plain = generic.first_output == len(generic.op.results) == 1 and list(generic.reduced) == loops[-1:]
    is_in_order = is_plain and [list(numbers) for numbers in generic.loop_numbers] == [loops, loops[:-1]]
    return is_in_order and generic.reduced_size == BLOCK and generic.is_order_free


def in_blocks(point: Point, column: Index) -> Point:
    """A point with a variable for the block and one for the place in it, where a row has several blocks."""
    blocks, rest = divmod(column.high + 1, BLOCK)
    return point if rest else substitute(point, {column: variable("block", blocks) * BLOCK + _WITHIN})


def ends_in_block(point: Point, column: Index) -> bool:
    """Whether the last index is a column's place in its block, and no other depends on that."""
    *others, last = in_blocks(point, column)
    return last == _WITHIN and not _WITHIN.depends_on(*others)


_WITHIN = variable("within block", BLOCK)
