"""The form that attention takes before it reaches a kernel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch_mlir import ir

from pipeline_ir.traversal import top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.records import ROLE, text
from pipeline_kernels._analysis.terms import Term

# Roles: what attention takes the softmax of. Where guarded, a row that hides every key gives zeros.
LOGITS, GUARDED_LOGITS = "logits", "guarded logits"
# On the logits: the number of the operand that says how many keys each query can see.
EXTENT = "pipeline.extent"
# On the logits: how many heads in a row have the same keys and values.
HEADS = "pipeline.heads"
# Keys are dealt out to the parts this many at a time, so that a cache that is barely filled still spreads.
CHUNK = 32
# Where a running maximum starts. It is finite, so that hidden keys get no weight and not NaN.
LOWEST = float(np.finfo(np.float32).min)


def is_logits(op: ir.Operation) -> bool:
    return text(op, ROLE) in (LOGITS, GUARDED_LOGITS)


def dealt_key(part: Index, parts: int, position: Index) -> Index:
    """The key at a position in one of the parts."""
    return (position // CHUNK * parts + part) * CHUNK + position % CHUNK


@dataclass(frozen=True)
class Attention:
    """`mix` weighs the values by the softmax of `logits`, which follow from `scores`.

    Where the keys are split, `mix` has a batch for each part of each head, and its weights are not yet
    divided by their total. The dispatch then returns each part's largest logit, that total, and the sums.
    """

    scores: Contraction
    logits: Generic
    mix: Contraction

    @staticmethod
    def find(function: ir.Operation) -> Attention | None:
        logits = next(filter(is_logits, top_level_ops(function)), None)
        if logits is None:
            return None
        scores, mix = Contraction.all_in(function)
        return Attention(scores, Generic(logits), mix)

    @property
    def is_guarded(self) -> bool:
        return text(self.logits.op, ROLE) == GUARDED_LOGITS

    @cached_property
    def rounds_weights(self) -> bool:
        """Whether its weights are f16, and so may all its operands be."""
        return Term(self.mix.left, variables("weight", shape_of(self.mix.left))).name == "arith.extf"

    @property
    def extent(self) -> int | None:
        """Which operand of the logits says how many keys each query can see, if any."""
        attributes = self.logits.op.attributes
        return int(attributes[EXTENT].value) if EXTENT in attributes else None

    @cached_property
    def heads(self) -> int:
        """How many are in a group."""
        return int(self.logits.op.attributes[HEADS].value)

    @cached_property
    def groups(self) -> int:
        return self.scores.sizes.batch // self.heads

    @cached_property
    def rows(self) -> int:
        """The queries of all the heads in a group."""
        return self.scores.sizes.rows * self.heads

    @cached_property
    def keys(self) -> int:
        return self.scores.sizes.columns

    @cached_property
    def parts(self) -> int:
        return self.mix.sizes.batch // self.scores.sizes.batch

    @cached_property
    def positions(self) -> int:
        """The keys in one part, with any padding."""
        return self.mix.sizes.depth

    @cached_property
    def depth(self) -> int:
        """The features of a query or a key."""
        return self.scores.sizes.depth

    @cached_property
    def width(self) -> int:
        """The features of a value."""
        return self.mix.sizes.columns
