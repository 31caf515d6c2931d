"""An ONNX decoder's KV cache. With `--context`, each `past` input and `present` output become one state.

The state is allocated for the whole context. A call says how much of it to keep:
`past length = length of attention_mask - number of new tokens`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pipeline._frontends.common.encoder_decoder import NEW_TOKENS
from pipeline._frontends.common.shapes import ANONYMOUS, Bounds, Declared
from pipeline._frontends.onnx.model import GraphInput, OnnxModel
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.kv_cache import Prefix, SharedBuffer
from pipeline._tensor_ops.movement import replace_axis
from pipeline._tensor_ops.relayout import overlaid
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError, UsageError
from pipeline_ir.sizes import most

MASK, TOKENS = "attention_mask", ("input_ids", "inputs_embeds")
# The input by which a merged decoder chooses its `If` branch. The branch with a past also takes an empty one.
BRANCH = "use_cache_branch"


@dataclass(frozen=True)
class Cache:
    past: GraphInput
    present: str
    context: int
    # Its axes whose size is an input's, such as the batch: {own axis: (input, that input's axis)}.
    shared: Mapping[int, tuple[str, int]]
    # The axis of its length, unless the model has fixed that.
    along: int | None
    # GroupQueryAttention is told where each sequence ends, so it takes the whole buffer.
    is_taken_whole: bool

    def shape(self, inputs: Mapping[str, Shape]) -> Shape:
        sizes = {axis: inputs[name][other] for axis, (name, other) in self.shared.items()}
        declared = enumerate(self.past.dimensions or ())
        return tuple(x if isinstance(x, int) else sizes.get(axis, self.context) for axis, x in declared)

    def read(self, state: Tensor, inputs: Mapping[str, Shape]) -> Tensor:
        whole = Tensor(state.value, self.past.dtype, self.shape(inputs))
        if self.is_taken_whole:
            return Prefix(whole, 2, whole.shape[2])
        if self.along is None or (length := past_length(inputs)) is None:
            return whole
        if most(total := inputs[MASK][-1]) > self.context:
            raise UsageError(f"{MASK} may have {most(total)} tokens, but the context is {self.context}")
        return Prefix(whole, self.along, length)

    def next_state(self, present: Tensor, state: Tensor, inputs: Mapping[str, Shape]) -> Tensor:
        expected = self.shape(inputs)
        if self.along is not None and MASK in inputs and not isinstance(present, SharedBuffer):
            expected = replace_axis(expected, self.along, inputs[MASK][-1])
        if present.dtype != self.past.dtype or not are_alike(present.shape, expected):
            found = f"{present.dtype.name}{list(present.shape)}, not {self.past.dtype.name}{list(expected)}"
            raise CompileError(f"'{self.present}' cannot be the next '{self.past.name}': it is {found}")
        return state.alike(
            present.whole.padded if isinstance(present, Prefix) else overlaid(present, state.value)
        )


def past_length(inputs: Mapping[str, Shape]) -> int | None:
    """None if the model has no `attention_mask`, or no input of tokens."""
    counts = [inputs[name][1] for name in TOKENS if len(inputs.get(name, ())) > 1]
    return inputs[MASK][-1] - counts[0] if inputs.get(MASK) and counts else None


def find_caches(model: OnnxModel, context: int) -> tuple[OnnxModel, list[Cache]]:
    """The model without the inputs that have become state, and its caches."""
    outputs = {_stem(x.name): x.name for x in model.proto.graph.output if x.name.startswith("present")}
    pasts = [x for x in model.inputs if x.name.startswith("past") and _stem(x.name) in outputs]
    if not pasts:
        raise UsageError(
            "--context is for a decoder, and this model has no input and output "
            "named like past_key_values.0.key and present.0.key"
        )
    model = replace(model, inputs=[x for x in model.inputs if x not in pasts and x.name != BRANCH])
    caches = [cache_of(model, past, outputs[_stem(past.name)], context) for past in pasts]
    names = {port.name for port in model.inputs if len(port.dimensions or ()) > 1}
    for cache in caches if not (MASK in names and names & {*TOKENS}) else ():
        if cache.along is not None and not cache.is_taken_whole:
            raise CompileError(
                f"the length of '{cache.past.name}' is read from the inputs {MASK} and {TOKENS[0]}"
            )
    if all(cache.along is None and context not in (cache.past.dimensions or ()) for cache in caches):
        raise UsageError(f"--context {context}: '{pasts[0].name}' is fixed at {pasts[0].dimensions}")
    return model, caches


def with_default_sizes(declared: Declared, context: int) -> tuple[Declared, dict[str, Bounds]]:
    """Names the batch and length dimensions, and gives their defaults: a batch of 1, up to `context`."""
    named, defaults = {name: list(shape) for name, shape in declared.items()}, {}
    for name in (name for name in (*TOKENS, "position_ids", MASK) if len(named.get(name, ())) > 1):
        shape, new = named[name], ("sequence_length", (1, min(context, NEW_TOKENS)))
        length = ("total_sequence_length", (1, context)) if name == MASK else new
        # Some exporters give the mask's length the name of the new tokens'.
        if name == MASK and shape[1] in defaults:
            shape[1] = ANONYMOUS
        for axis, (label, bounds) in enumerate((("batch_size", (1, 1)), length)):
            shape[axis] = label if shape[axis] == ANONYMOUS else shape[axis]
            defaults[shape[axis]] = bounds
    return named, {name: bounds for name, bounds in defaults.items() if isinstance(name, str)}


def _stem(name: str) -> str:
    return re.sub(r"^(past|present)(_key_values?\b)?", "", name)


def cache_of(model: OnnxModel, past: GraphInput, present: str, context: int) -> Cache:
    places = {x: (port.name, axis) for port in model.inputs for axis, x in enumerate(port.dimensions or ())}
    batches = {x: place for x, place in places.items() if place[1] == 0 and x != ANONYMOUS}
    dynamic = {axis: x for axis, x in enumerate(past.dimensions or ()) if isinstance(x, str)}
    shared = {axis: batches[x] for axis, x in dynamic.items() if x in batches}
    own = [axis for axis in dynamic if axis not in shared]
    if past.dimensions is None or len(own) > 1:
        raise CompileError(f"cannot tell which axis of '{past.name}' is its length: it is {past.dimensions}")
    users = [node for node in model.proto.graph.node if past.name in node.input]
    is_taken_whole = len(past.dimensions) == 4 and {x.op_type for x in users} == {"GroupQueryAttention"}
    return Cache(past, present, context, shared, own[0] if own else None, is_taken_whole)
