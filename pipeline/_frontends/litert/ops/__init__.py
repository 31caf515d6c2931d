"""The builtin ops on floats and plain integers, and those that only move data."""

from pipeline._frontends.litert.node import Lowering
from pipeline._tensor_ops.loops import elementwise

LOWERINGS: dict[str, Lowering] = {"NEG": lambda node: elementwise(lambda x: -x, node[0])}
# These serve codes too.
MOVES: frozenset[str] = frozenset()
