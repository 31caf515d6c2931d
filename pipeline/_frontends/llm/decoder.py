"""The transformer decoder. Each family of models is this one with other hyperparameters."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.llm import bounds, layers, weights
from pipeline._frontends.llm.bounds import CacheFormat
from pipeline._frontends.llm.checkpoint import Checkpoint, Hyperparameters
from pipeline._tensor_ops.arithmetic import add, cast, scaled
from pipeline._tensor_ops.attention import attention, causal_mask, rotate, soft_cap
from pipeline._tensor_ops.experts import blend, route
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis, reshape, selected, split
from pipeline._tensor_ops.norms import rms_norm
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.halves import Halves

EMBEDDING = "token_embd"
# The caches and logits by name. A layer replaces an entry with its next value.
State = dict[str, Tensor]


def cache_names(layer: int) -> tuple[str, str]:
    return f"blk.{layer}.keys", f"blk.{layer}.values"


class Decoder:
    def __init__(
        self,
        checkpoint: Checkpoint[Any],
        hparams: Hyperparameters,
        precision: str,
        progress: Callable[[int, int], None],
    ) -> None:
        self._checkpoint, self._hparams, self._progress = checkpoint, hparams, progress
        self._in_halves = precision != "f32"
        # Each is packed once, however many layers and entry points read it.
        self._matrices, self._experts_of = cache(checkpoint.matrix), cache(checkpoint.experts)
        self.vocabulary = self._matrix(EMBEDDING, None, hparams.width).shape[0]

    def expert_row(self) -> int:
        """The most elements that a token has in any one input or result of its experts."""
        hparams = self._hparams
        names = (f"blk.{number}.ffn_down_exps" for number in range(len(hparams.layers)))
        sides = [max(self._experts_of(f"{name}.weight")[0].shape) for name in names if self._has(name)]
        return hparams.chosen_experts * max(sides, default=0)

    def cache_formats(self, number: int) -> tuple[CacheFormat, CacheFormat]:
        """The formats of a layer's keys and values. They are f16 only where no text can overflow that."""
        keys, values = (CacheFormat.holding(self._head_bound(number, part)) for part in "kv")
        return keys, values

    def logits(self, tokens: Tensor, places: Tensor, length: Tensor | None, state: State) -> Tensor:
        """[1, vocabulary], after the last token. Each token sees the cache up to its own position."""
        hparams, context = self._hparams, state[cache_names(0)[0]].shape[1]
        with ir.Location.name(EMBEDDING):
            x = weights.lookup(self._matrix(EMBEDDING, self.vocabulary, hparams.width), tokens)
            x = scaled(x, hparams.width**0.5 if hparams.family.scales_embedding else 1)
        with ir.Location.name("positions"):
            rotaries = dict.fromkeys(layer.rotary for layer in hparams.layers)
            angles = {rotary: layers.angles_at(places, rotary, length) for rotary in rotaries}
            windows = dict.fromkeys(layer.window for layer in hparams.layers)
            masks = {window: causal_mask(places, context, window) for window in windows}
        for number, layer in enumerate(hparams.layers):
            self._progress(number, len(hparams.layers))
            with ir.Location.name(f"blk.{number}.attn"):
                mixed = self._attention(number, x, places, angles[layer.rotary], masks[layer.window], state)
                x = add(x, mixed)
            with ir.Location.name(f"blk.{number}.ffn"):
                x = add(x, self._feed_forward(f"blk.{number}", x))
        with ir.Location.name("output"):
            last = self._norm("output_norm", selected(x, 0, -1))
            logits = self._linear("output" if self._has("output") else EMBEDDING, last, self.vocabulary)
            return (
                elementwise(lambda x: soft_cap(x, hparams.logit_cap), logits) if hparams.logit_cap else logits
            )

    def _attention(
        self, number: int, x: Tensor, places: Tensor, angles: Sequence[Tensor], visible: Tensor, state: State
    ) -> Tensor:
        hparams, block, count = self._hparams, f"blk.{number}", x.shape[0]
        heads = {"q": hparams.heads, "k": hparams.key_heads, "v": hparams.key_heads}
        sizes = {f"{block}.attn_{part}": heads[part] * hparams.head_width for part in heads}
        of_keys, of_values = formats = self.cache_formats(number)
        normed, bound = self._norm(f"{block}.attn_norm", x), self._norm_bound(f"{block}.attn_norm")
        projected = self._linears(sizes, f"{block}.attn_qkv", normed, bound, not of_keys.is_plain_half)
        queries, keys, values = (
            reshape(projection, (count, size, hparams.head_width))
            for projection, size in zip(projected, heads.values(), strict=True)
        )
        if hparams.family.head_norms:
            queries = self._norm(f"{block}.attn_q_norm", queries)
            keys = self._norm(f"{block}.attn_k_norm", keys)
        queries, keys = (
            rotate(part, *angles, interleaved=hparams.interleaves_rope) for part in (queries, keys)
        )
        # A cache is [heads, context, features], and the new rows are [tokens, heads, features].
        for name, new, form in zip(cache_names(number), (keys, values), formats, strict=True):
            rows = cast(scaled(new, form.scale), form.dtype)
            state[name] = scatter(state[name], reshape(places, (count, 1)), rows, [1])
        queries = scaled(queries, 1 / of_keys.scale)
        keys, values = (state[name] for name in cache_names(number))
        fit = of_keys.is_plain_half and bounds.fits_half(self._head_bound(number, "q"))
        halves = Halves.FIT if fit else Halves.MAY_OVERFLOW
        by_head = move_axis(queries, 1, 0)
        mixed = attention(
            by_head, keys, values, [visible], scale=hparams.score_scale, cap=hparams.score_cap, halves=halves
        )
        mixed = move_axis(mixed, 0, 1)
        joined = reshape(scaled(mixed, 1 / of_values.scale), (count, hparams.heads * hparams.head_width))
        # A mean of values is no larger than they are.
        result = self._linear(f"{block}.attn_output", joined, hparams.width, self._head_bound(number, "v"))
        return self._norm(f"{block}.post_attention_norm", result) if hparams.family.post_norms else result

    def _feed_forward(self, block: str, x: Tensor) -> Tensor:
        hparams, normed = self._hparams, self._norm(f"{block}.ffn_norm", x)
        if self._has(f"{block}.ffn_gate_inp"):
            result = self._mixture(block, normed)
        else:
            inner = self._matrix(f"{block}.ffn_down", hparams.width, None).shape[1]
            # Where the gate has no tensor, `ffn_up` holds them both.
            sizes = {f"{block}.ffn_gate": inner, f"{block}.ffn_up": inner}
            gate, up = self._linears(sizes, f"{block}.ffn_up", normed, self._norm_bound(f"{block}.ffn_norm"))
            hidden = layers.gated(hparams.family.activation, gate, up)
            result = self._linear(f"{block}.ffn_down", hidden, hparams.width, math.inf)
        return self._norm(f"{block}.post_ffw_norm", result) if hparams.family.post_norms else result

    def _mixture(self, block: str, x: Tensor) -> Tensor:
        hparams, bound = self._hparams, self._norm_bound(f"{block}.ffn_norm")
        scores = self._linear(f"{block}.ffn_gate_inp", x, None, bound)
        experts = scores.shape[1]
        if not 0 < hparams.chosen_experts <= experts:
            raise ModelError(f"a token cannot go through {hparams.chosen_experts} of {experts} experts")
        chosen, shares = route(scores, hparams.chosen_experts, normalizes=hparams.normalizes_shares)
        down = self._experts(f"{block}.ffn_down_exps", experts, hparams.width, None)
        gate, up = (
            self._routed(
                self._experts(f"{block}.{name}", experts, down[0].shape[1], hparams.width), x, chosen, bound
            )
            for name in ("ffn_gate_exps", "ffn_up_exps")
        )
        hidden = layers.gated(hparams.family.activation, gate, up)
        return blend(self._routed(down, hidden, chosen, math.inf), shares)

    def _routed(self, matrices: list[weights.Matrix], x: Tensor, chosen: Tensor, bound: float) -> Tensor:
        return weights.experts(x, matrices, chosen, self._halves(matrices, bound))

    def _halves(
        self, matrices: list[weights.Matrix], bound: float | None, is_amplified: bool = False
    ) -> Halves:
        """`bound` is on the elements of the input. One row is never rounded to f16, and needs none."""
        if not self._in_halves or bound is None:
            return Halves.MAY_OVERFLOW
        return bounds.for_linear(bound, weights.row_bounds(*matrices), is_amplified=is_amplified)

    def _linears(
        self, sizes: dict[str, int], joined: str, x: Tensor, bound: float, is_amplified: bool = False
    ) -> list[Tensor]:
        """The linears that `sizes` names. A model may hold them as one, `joined`, whose result is split."""
        if self._has(next(iter(sizes))) or not self._has(joined):
            return [self._linear(name, x, size, bound, is_amplified) for name, size in sizes.items()]
        whole = self._linear(joined, x, sum(sizes.values()), bound, is_amplified)
        return split(whole, list(sizes.values()), 1)

    def _linear(
        self,
        name: str,
        x: Tensor,
        outputs: int | None,
        bound: float | None = None,
        is_amplified: bool = False,
    ) -> Tensor:
        matrix = self._matrix(name, outputs, x.shape[1])
        product = weights.linear(x, matrix, self._halves([matrix], bound, is_amplified))
        has_bias = self._checkpoint.has(f"{name}.bias")
        return add(product, self._vector(f"{name}.bias", product.shape[1]) if has_bias else None)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        gain = self._vector(f"{name}.weight", x.shape[-1])
        return rms_norm(x, gain, -1, self._hparams.epsilon, by_reciprocal=True)

    def _norm_bound(self, name: str) -> float:
        return bounds.after_norm(self._array(f"{name}.weight", self._hparams.width))

    def _head_bound(self, number: int, part: str) -> float:
        """A bound on a layer's queries, keys or values, as attention reads them. Only f16 needs one."""
        hparams, block = self._hparams, f"blk.{number}"
        if not self._in_halves:
            return math.inf
        if part == "v":
            return self._projection_bound(block, part)
        if hparams.family.head_norms:
            pair = bounds.after_norm(self._array(f"{block}.attn_{part}_norm.weight", hparams.head_width))
        else:
            pair = math.sqrt(2) * self._projection_bound(block, part)
        # The rotation may turn the whole length of a pair of features into one.
        return pair * max(1, hparams.layers[number].rotary.magnitude)

    def _projection_bound(self, block: str, part: str) -> float:
        is_joined = self._has(f"{block}.attn_qkv") and not self._has(f"{block}.attn_q")
        name, width = f"{block}.attn_{'qkv' if is_joined else part}", self._hparams.width
        matrix, has_bias = self._matrix(name, None, width), self._checkpoint.has(f"{name}.bias")
        bias = self._array(f"{name}.bias", matrix.shape[0]) if has_bias else np.zeros(1)
        gain = self._array(f"{block}.attn_norm.weight", width)
        return bounds.after_linear(gain, weights.row_bounds(matrix).max(), bias)

    def _has(self, name: str) -> bool:
        return self._checkpoint.has(f"{name}.weight")

    def _matrix(self, name: str, *shape: int | None) -> weights.Matrix:
        matrix = self._matrices(f"{name}.weight")
        self._check_shape(f"{name}.weight", matrix.shape, shape)
        return matrix

    def _experts(self, name: str, *shape: int | None) -> list[weights.Matrix]:
        matrices = self._experts_of(f"{name}.weight")
        self._check_shape(f"{name}.weight", (len(matrices), *matrices[0].shape), shape)
        return matrices

    def _vector(self, name: str, size: int) -> Tensor:
        return constant(self._array(name, size), np.float32)

    def _array(self, name: str, size: int) -> Array:
        vector = self._checkpoint.vector(name)
        self._check_shape(name, vector.shape, (size,))
        return vector

    def _check_shape(self, name: str, shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> None:
        if len(shape) != len(wanted) or any(y not in (x, None) for x, y in zip(shape, wanted, strict=True)):
            raise ModelError(
                f"{self._checkpoint.path}: the tensor {self._checkpoint.own_name(name)} has the shape "
                f"{'x'.join(map(str, shape))}, but the model's settings call for "
                + "x".join("?" if size is None else str(size) for size in wanted)
            )
