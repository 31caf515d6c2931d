"""A decoder's past and present tensors, as state with room for a whole context.

The length of the past is that of `attention_mask` less the new tokens, so each call says how much it keeps.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline._frontends.emit.conditions import are_alike, require_at_most
from pipeline._frontends.emit.movement import replace_axis
from pipeline._frontends.emit.padding import compact, fitted
from pipeline._frontends.emit.prefix import Prefix
from pipeline._frontends.emit.tensor import Shape, Tensor
from pipeline._frontends.onnx.model import Input, Model
from pipeline._frontends.shapes import ANONYMOUS, Bounds, Declared
from pipeline_errors import CompileError, UsageError
from pipeline_ir.sizes import most

_MASK, _TOKENS = "attention_mask", ("input_ids", "inputs_embeds")
# A merged decoder's branch with a past also serves an empty one.
BRANCH = "use_cache_branch"
# The tokens of one call, unless the user gives their range.
_NEW_TOKENS = 64


@dataclass(frozen=True)
class Cache:
    past: Input
    present: str
    context: int
    # The dimensions that it shares with inputs: by its own axis, an input and its axis.
    shared: Mapping[int, tuple[str, int]]
    # The axis of its length, unless the model has fixed that.
    along: int | None
    # GroupQueryAttention is told where each sequence ends, so it takes the whole buffer.
    is_taken_whole: bool

    def shape(self, inputs: Mapping[str, Shape]) -> Shape:
        sizes = {axis: inputs[name][other] for axis, (name, other) in self.shared.items()}
        declared = enumerate(self.past.dimensions or ())
        return tuple(x if isinstance(x, int) else sizes.get(axis, self.context) for axis, x in declared)

    def read(self, state: ir.Value, inputs: Mapping[str, Shape]) -> Tensor:
        whole = Tensor(state, self.past.dtype, [(size,) for size in self.shape(inputs)])
        tokens = [inputs[name][1] for name in _TOKENS if len(inputs.get(name, ())) > 1]
        if _MASK in inputs and tokens:
            require_at_most(tokens[0], inputs[_MASK][-1], f"{_MASK} must cover the past and the new tokens")
        if self.is_taken_whole:
            return Prefix(whole, 2, whole.shape[2])
        if self.along is None:
            return whole
        if most(total := inputs[_MASK][-1]) > self.context:
            raise UsageError(f"{_MASK} may have {most(total)} tokens, but the context is {self.context}")
        return Prefix(whole, self.along, total - tokens[0])

    def next_state(self, present: Tensor, inputs: Mapping[str, Shape]) -> ir.Value:
        shape = self.shape(inputs)
        rows = present.whole if isinstance(present, Prefix) else present
        is_part = self.along is not None and rows is present
        expected = replace_axis(shape, self.along or 0, inputs[_MASK][-1]) if is_part else shape
        if rows.dtype != self.past.dtype or not are_alike(rows.shape, expected):
            found = f"{rows.dtype.name}{list(rows.shape)}, not {self.past.dtype.name}{list(expected)}"
            raise CompileError(f"'{self.present}' cannot be the next '{self.past.name}': it is {found}")
        return fitted(compact(rows).padded, list(map(most, shape)))


def find_caches(model: Model, context: int) -> tuple[Model, list[Cache]]:
    """And the model less the inputs that calls no longer give."""
    outputs = {_stem(x.name): x.name for x in model.proto.graph.output if x.name.startswith("present")}
    pasts = [x for x in model.inputs if x.name.startswith("past") and _stem(x.name) in outputs]
    if not pasts:
        raise UsageError(
            "--context is for a decoder, and this model has no input and output "
            "named like past_key_values.0.key and present.0.key"
        )
    model = replace(model, inputs=[x for x in model.inputs if x not in pasts and x.name != BRANCH])
    caches = [_cache(model, past, outputs[_stem(past.name)], context) for past in pasts]
    if all(each.along is None and context not in (each.past.dimensions or ()) for each in caches):
        raise UsageError(f"--context {context}: '{pasts[0].name}' is fixed at {pasts[0].dimensions}")
    return model, caches


def with_default_sizes(declared: Declared, context: int) -> tuple[Declared, dict[str, Bounds]]:
    """One sequence, of up to a context of tokens."""
    named, defaults = {name: list(shape) for name, shape in declared.items()}, {}
    for name in (name for name in (*_TOKENS, "position_ids", _MASK) if len(named.get(name, ())) > 1):
        shape, new = named[name], ("sequence_length", (1, min(context, _NEW_TOKENS)))
        length = ("total_sequence_length", (1, context)) if name == _MASK else new
        # Some exporters give the mask's length the name of the new tokens'.
        if name == _MASK and shape[1] in defaults:
            shape[1] = ANONYMOUS
        for axis, (label, bounds) in enumerate((("batch_size", (1, 1)), length)):
            shape[axis] = label if shape[axis] == ANONYMOUS else shape[axis]
            defaults[shape[axis]] = bounds
    return named, {name: bounds for name, bounds in defaults.items() if isinstance(name, str)}


def _stem(name: str) -> str:
    return re.sub(r"^(past|present)(_key_values?\b)?", "", name)


def _cache(model: Model, past: Input, present: str, context: int) -> Cache:
    places = {x: (each.name, axis) for each in model.inputs for axis, x in enumerate(each.dimensions or ())}
    batches = {x: place for x, place in places.items() if place[1] == 0 and x != ANONYMOUS}
    dynamic = {axis: x for axis, x in enumerate(past.dimensions or ()) if isinstance(x, str)}
    shared = {axis: batches[x] for axis, x in dynamic.items() if x in batches}
    own = [axis for axis in dynamic if axis not in shared]
    if past.dimensions is None or len(own) > 1:
        raise CompileError(f"cannot tell which axis of '{past.name}' is its length: it is {past.dimensions}")
    users = [node for node in model.proto.graph.node if past.name in node.input]
    is_taken_whole = len(past.dimensions) == 4 and {x.op_type for x in users} == {"GroupQueryAttention"}
    names = {each.name for each in model.inputs if len(each.dimensions or ()) > 1}
    if own and not is_taken_whole and not (_MASK in names and names & {*_TOKENS}):
        raise CompileError(f"the length of '{past.name}' is read from the inputs {_MASK} and {_TOKENS[0]}")
    return Cache(past, present, context, shared, own[0] if own else None, is_taken_whole)
