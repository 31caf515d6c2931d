"""Attention as its kernel sees it: two contractions, with a softmax between them.

    scores[b, q, k] = sum(queries[b, q, :] * keys[b, k, :])
    logits[b, q, k] = scores, scaled and masked
    mix[b, q, f]    = sum(softmax(logits)[b, q, :] * values[b, f, :])

`b` counts heads. Those that share their keys and values form a *group*, whose queries are a kernel's *rows*.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch_mlir import ir

from pipeline_ir.attributes import FIRST_KEY, HEADS, ROLE, VISIBLE_KEYS
from pipeline_ir.attributes.records import Role
from pipeline_ir.dtypes import bit_width
from pipeline_ir.halves import Halves
from pipeline_ir.sizes import Dim, Extent, evaluate, minimum, most
from pipeline_ir.traversal import top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction, stored_type
from pipeline_kernels._analysis.extents import box_of
from pipeline_kernels._analysis.index import Index, variables
from pipeline_kernels._analysis.masks import mask_of
from pipeline_kernels._analysis.ops import Generic, reduction_of
from pipeline_kernels._analysis.split_halves import is_half
from pipeline_kernels._analysis.terms import Term

# Split keys go to the parts round-robin, this many at a time, so a barely filled cache still uses several.
CHUNK = 32
# Where a running maximum starts. It is finite, so that hidden keys get no weight and not NaN.
LOWEST = float(np.finfo(np.float32).min)


def is_logits(op: ir.Operation) -> bool:
    return ROLE.get(op) in (Role.LOGITS, Role.GUARDED_LOGITS)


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
    # The kernel is for calls of up to this many queries, unless this is 0.
    row_limit: int = 0
    # The sizes of the call that a configuration is being chosen for.
    sample: tuple[int, ...] = ()
    # Whether its epilogue reduces blocks of features, to quantize them for a linear.
    writes_blocks: bool = False

    @staticmethod
    def find(function: ir.Operation) -> Attention | None:
        ops = top_level_ops(function)
        if (logits := next(filter(is_logits, ops), None)) is None:
            return None
        scores, mix = Contraction.all_in(function)
        writes_blocks = any(map(reduction_of, ops[ops.index(mix.op) + 1 :]))
        return Attention(scores, Generic(logits), mix, writes_blocks=writes_blocks)

    @property
    def is_guarded(self) -> bool:
        """Whether a row that hides every key gives zeros, and not NaN."""
        return ROLE.get(self.logits.op) == Role.GUARDED_LOGITS

    @cached_property
    def rounds_weights(self) -> bool:
        """Whether its weights are f16, and so may all its operands be."""
        return Term(self.mix.left, variables("weight", shape_of(self.mix.left))).name == "arith.extf"

    @cached_property
    def unbounded(self) -> set[ir.Value]:
        """Those of the queries, keys and values that may be past f16's range."""
        factors = () if self.scores.halves == Halves.FIT else (self.scores.left, self.scores.right)
        return {operand for operand in (*factors, self.values) if not is_half(operand)}

    @property
    def extent(self) -> int | None:
        """Which operand of the logits says how many keys each query can see, if any."""
        return VISIBLE_KEYS.get(self.logits.op)

    @property
    def first_key(self) -> int | None:
        """Which operand of the logits gives the first key that each query can see, if any."""
        return FIRST_KEY.get(self.logits.op)

    @cached_property
    def heads(self) -> int:
        """How many heads are in a group."""
        return HEADS.get(self.logits.op) or 1

    @cached_property
    def extents(self) -> tuple[Extent, Extent]:
        """The groups and the queries that a call needs. A kernel's own indices count only those."""
        batches, queries, _ = box_of(self.scores.result)
        return batches.runs(self.heads), queries

    @cached_property
    def counts(self) -> tuple[Dim, Dim]:
        """How many groups, and how many rows in each, a call has."""
        groups, queries = (
            evaluate(extent.valid, self.sample) if self.sample else extent.valid for extent in self.extents
        )
        return groups, self.heads * (minimum(queries, self.row_limit) if self.row_limit else queries)

    def tiles(self, height: int) -> tuple[Dim, int, Dim]:
        """How many groups, parts, and tiles of rows a call has."""
        groups, rows = self.counts
        return groups, self.parts, -(-rows // height)

    @cached_property
    def groups(self) -> int:
        return max(most(self.counts[0]), 1)

    @cached_property
    def rows(self) -> int:
        """The queries of all the heads in a group."""
        return max(most(self.counts[1]), 1)

    @cached_property
    def keys(self) -> int:
        return self.scores.sizes.columns

    @cached_property
    def key_bits(self) -> int:
        """What a feature of a key takes in memory, as one of a value most likely does."""
        return min(max(8, bit_width(stored_type(self.scores.right))), 32)

    @cached_property
    def valid_keys(self) -> Dim:
        return box_of(self.scores.result)[2].end

    @cached_property
    def values(self) -> ir.Value:
        """A kernel stops at the last visible key, so it reads the values without their mask."""
        return self.mix.right if self.extent is None else mask_of(self.mix.right)[0]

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
