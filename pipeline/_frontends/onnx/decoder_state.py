"""A decoder's state: its caches, and a record of which of their positions hold the current text.

When a call keeps only the start of the past, the cache's later rows are not erased. The record marks them as
stale, so that a later call which claims them as its past gets an error, and not an earlier text's keys.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline._frontends.onnx.caches import MASK, TOKENS, Cache, past_length
from pipeline._tensor_ops.arithmetic import cast, compare, logical_and, logical_or, where
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.kv_cache import SharedBuffer
from pipeline._tensor_ops.movement import narrowed, pad, reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.relayout import overlaid
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir.dtypes import DType

# [batch, context, 1]: 1 where the caches hold a token of that sequence's current text.
_RECORD = "past_key_values.written"
_NOT_WRITTEN = "the call keeps more of a sequence's past than earlier calls have written"
_NOT_REWINDABLE = "the model has a past of a fixed size, so a call must keep all of a sequence's past or none"


class DecoderState:
    """The state of one entry point. It is empty if there are no caches."""

    def __init__(self, caches: Sequence[Cache], input_shapes: Mapping[str, Shape]) -> None:
        self._caches, self._shapes = caches, input_shapes
        self._past_length = past_length(input_shapes) if caches else None
        self._growing = [cache for cache in caches if cache.along is not None or cache.is_taken_whole]
        # In a hybrid model, a past of a fixed size is a convolution's or a recurrence's. It cannot rewind.
        self._recurrent = [cache for cache in caches if self._growing and cache not in self._growing]
        self.types: dict[str, tuple[DType, Shape]] = {
            cache.past.name: (cache.past.dtype, cache.shape(input_shapes)) for cache in caches
        }
        for first in self._growing[:1]:
            shape = first.shape(input_shapes)
            batch, length = shape[0:3:2] if first.is_taken_whole else (input_shapes[MASK][0], first.context)
            self.types[_RECORD] = np.dtype(np.int32), (batch, length, 1)

    def read(self, arguments: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The pasts, as the model is given them."""
        if self._past_length is not None:
            require_at_most(0, self._past_length, f"{MASK} must cover the past and the new tokens")
        pasts = {}
        for cache in self._caches:
            past = cache.read(arguments[cache.past.name], self._shapes)
            if cache in self._recurrent:
                past = where(self._is_new_text(), constant(0, past.dtype), past)
            pasts[cache.past.name] = past
        return pasts

    def next_values(self, arguments: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """In the order of `types`. `values` has the model's inputs and outputs."""
        results = {}
        for cache in self._caches:
            present, name = values[cache.present], cache.past.name
            if present is values[name]:
                raise CompileError(f"'{cache.present}' only repeats '{name}', so no call could fill it")
            results[name] = cache.next_state(present, arguments[name], self._shapes)
        if self._growing:
            dtype, shape = self.types[_RECORD]
            record = Tensor(arguments[_RECORD].value, dtype, shape)
            results[_RECORD] = Tensor(overlaid(self._next_record(record, values), record.padded), dtype)
        return results

    def _is_new_text(self) -> Tensor:
        return constant(False) if self._past_length is None else compare("eq", constant(self._past_length), 0)

    def _next_record(self, record: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        present, is_hidden = values[self._growing[0].present], None
        if isinstance(present, SharedBuffer):
            kept, total = (reshape(counts, (-1, 1, 1)) for counts in (present.kept, present.lengths))
        elif self._past_length is not None:
            kept, total = (constant(count, np.int32) for count in (self._past_length, self._shapes[MASK][-1]))
            is_hidden = _hidden_positions(values[MASK], self._past_length, record.shape[1])
        else:
            raise CompileError(f"the length of the past is read from the inputs {MASK} and {TOKENS[0]}")
        position = positions(record.shape[1], 1, 3, np.int32)
        is_kept, is_dropped = compare("lt", position, kept), compare("ge", position, kept)
        # Until its first call, a sequence has a past of zeros. So a benchmark can start at any position.
        is_own = logical_or(compare("ne", record, 0), compare("eq", narrowed(record, 1, 0, 1), 0))
        updated = cast(where(is_kept, is_own, compare("lt", position, total)), np.int32)
        is_safe = logical_or(logical_or(is_dropped, is_own), is_hidden)
        updated = checked(updated, is_safe, _NOT_WRITTEN)
        if self._recurrent:
            is_whole = logical_or(logical_or(is_kept, compare("eq", record, 0)), self._is_new_text())
            updated = checked(updated, is_whole, _NOT_REWINDABLE)
        return updated


def _hidden_positions(mask: Tensor, past: int, context: int) -> Tensor | None:
    """The positions that the mask hides from every new token, and so may be stale.

    A token whose whole row is masked attends to all positions, so then none counts as hidden.
    """
    if mask.rank != 2:
        return None
    is_masked = compare("eq", pad(mask, [0], [context - mask.shape[1]]), 0)
    is_first_visible = compare("ne", narrowed(mask, 1, past, 1), 0)
    return reshape(logical_and(is_masked, is_first_visible), (mask.shape[0], context, 1))
