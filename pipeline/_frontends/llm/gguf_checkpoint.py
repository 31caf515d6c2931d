"""A language model in GGUF."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from gguf import ExpertGatingFuncType

from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm import weights
from pipeline._frontends.llm.checkpoint import FLOATS, ROUTER, Checkpoint, Hyperparameters, Layer, Vocabulary
from pipeline._frontends.llm.families import FAMILIES, Family
from pipeline._frontends.llm.gguf_file import GgufTensor, read_gguf, read_header
from pipeline._frontends.llm.gguf_vocabulary import read_vocabulary
from pipeline._frontends.llm.rotary import Rotary, yarn_magnitude
from pipeline._frontends.llm.sources import model_files
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.dtypes import Array

# The tensors' shapes say the same, or they change nothing.
_HARMLESS = (
    "vocab_size",
    "feed_forward_length",
    "expert_count",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "rope.scaling.finetuned",
    # llama.cpp ignores this. Its converter copies it from either of two settings that mean different things.
    "rope.scaling.yarn_attn_factor",
    "tensor_data_layout",
)
# These change nothing at these values.
_NEUTRAL = {
    "attention.causal": (True,),
    "attention.clamp_kqv": (0,),
    "attention.max_alibi_bias": (0,),
    "pooling_type": (0,),
    "rope.scaling.yarn_ext_factor": (1, -1),
    "expert_group_count": (0, 1),
    "expert_group_used_count": (0, 1),
    "expert_shared_count": (0,),
    "expert_gating_func": (ExpertGatingFuncType.SOFTMAX,),
    "expert_weights_norm": (True,),
    "expert_weights_scale": (0, 1),
}
_LONG, _SHORT, _FACTORS = "rope_factors_long.weight", "rope_factors_short.weight", "rope_freqs.weight"


class GgufCheckpoint(Checkpoint[GgufTensor]):
    def __init__(self, path: Path, quantize: str | None) -> None:
        self.path, self._quantize = path, quantize
        self._file, self._tensors = read_gguf(model_files(path))
        self.unread = dict(self._tensors)
        if quantize and any(tensor.type.name not in FLOATS for tensor in self._tensors.values()):
            raise UsageError(f"--quantize is for float weights, and those of {path} are quantized already")
        self._family = _family(self._file)
        self._settings = self._file.under(f"{self._family.architecture}.")
        self.trained_context = self._settings.count("context_length")

    def hyperparameters(self, context: int) -> Hyperparameters:
        settings, family = self._settings, self._family
        width, heads = settings.count("embedding_length"), settings.count("attention.head_count")
        head_width = settings.count("attention.key_length", width // heads)
        layers = self._layers(settings.count("rope.dimension_count", head_width), context)
        scaled_by = width // heads if len(layers) == family.gguf_layers_scaled_by_width else head_width

        def cap(key: str) -> float:
            if key not in family.settings:
                settings.expect(key, 0)
            return settings.number(key, family.settings.get(key) or 0, may_be_zero=True)

        hparams = Hyperparameters(
            family,
            layers,
            width,
            heads,
            key_heads=settings.count("attention.head_count_kv", heads),
            head_width=head_width,
            epsilon=settings.number("attention.layer_norm_rms_epsilon"),
            score_scale=max(scaled_by, 1) ** -0.5,
            score_cap=cap("attn_logit_softcapping"),
            logit_cap=cap("final_logit_softcapping"),
            interleaves_rope=family.gguf_interleaves_rope,
            chosen_experts=settings.count("expert_used_count", 0, least=0),
            normalizes_shares=True,
        )
        settings.expect("attention.value_length", head_width)
        for key, values in _NEUTRAL.items():
            settings.expect(key, *values)
        settings.refuse_unread(*_HARMLESS)
        return hparams

    def vocabulary(self) -> Vocabulary:
        return read_vocabulary(self._file)

    def has(self, name: str) -> bool:
        return name in self._tensors

    def matrix(self, name: str) -> weights.Matrix:
        return self._rows(name, rank=2)

    def experts(self, name: str) -> list[weights.Matrix]:
        return self._rows(name, rank=3).split(self._tensors[name].shape[0])

    def vector(self, name: str) -> Array:
        tensor = self._take(name)
        if tensor.type.name not in FLOATS:
            raise CompileError(f"{self.path}: the vector {name} is in {tensor.type.name}, and not in floats")
        return _floats(tensor).astype(np.float32)

    def _rows(self, name: str, rank: int) -> weights.Matrix:
        tensor = self._take(name)
        with self.naming(name):
            if len(tensor.shape) != rank:
                raise ModelError(f"it has {len(tensor.shape)} dimensions, and should have {rank}")
            if not self._quantize or ROUTER in name:
                return weights.from_gguf(tensor.type.name, tensor.data, tensor.shape[-1])
            return weights.quantized(_floats(tensor).reshape(-1, tensor.shape[-1]), self._quantize)

    def _layers(self, features: int, context: int) -> tuple[Layer, ...]:
        settings, family = self._settings, self._family
        count = settings.count("block_count")
        self._take(f"blk.{count - 1}.attn_norm.weight")
        local = rotary = self._rotary(features, context)
        if family.local_base:
            local = Rotary.of(settings.number("rope.freq_base_swa", family.local_base), features)
        window = settings.count("attention.sliding_window", family.gguf_window, least=0)
        # Qwen's configs name a window that is off, and GGUF cannot turn it on.
        window = 0 if family.windows == "opt-in" else window
        if isinstance(settings.values.get(pattern := "attention.sliding_window_pattern"), list):
            slides = settings.items(pattern, bool)
            if len(slides) != count:
                settings.refuse(pattern)
        else:
            period = settings.count(pattern, family.period, least=0)
            slides = [not period or (number + 1) % period for number in range(count)]
        return tuple(
            Layer(local, window) if has_window and window else Layer(rotary, 0) for has_window in slides
        )

    def _rotary(self, features: int, context: int) -> Rotary:
        settings = self._settings
        base = settings.number("rope.freq_base", 10_000)
        factor = settings.number("rope.scaling.factor", 0, may_be_zero=True)
        factor = factor or settings.number("rope.scale_linear", 1)
        trained = settings.count("rope.scaling.original_context_length", self.trained_context)
        settings.expect("rope.scaling.type", "none", "linear", "yarn", "longrope")
        kind, rotary = settings.text("rope.scaling.type", "linear"), Rotary.of(base, features)
        if kind == "yarn":
            fast = settings.number("rope.scaling.yarn_beta_fast", 32)
            slow = settings.number("rope.scaling.yarn_beta_slow", 1)
            rotary = rotary.as_yarn(factor, base, trained, fast, slow).slowed(1, yarn_magnitude(factor))
        elif kind != "none":
            rotary = rotary.slowed(factor)
        factors = {name: self.vector(name) for name in (_FACTORS, _LONG, _SHORT) if self.has(name)}
        chosen = factors.get(_FACTORS, factors.get(_LONG if context > trained else _SHORT, 1))
        return rotary.slowed(chosen, settings.number("rope.scaling.attn_factor", 1))


def check_header(file: BinaryIO, path: Path, size: int) -> None:
    """Refuses an unsupported family, vocabulary or type of weights, and reads no weight."""
    settings, tensors = read_header(file, path, size)
    _family(settings)
    read_vocabulary(settings)
    for tensor in tensors:
        weights.check_gguf_type(tensor.type.name)


def _family(file: Settings) -> Family:
    file.expect("general.type", "model")
    architecture = file.text("general.architecture")
    families = {family.architecture: family for family in reversed(FAMILIES)}
    if architecture not in families:
        raise CompileError(
            f"{file.source}: the architecture '{architecture}' is not supported. "
            f"Those that are: {', '.join(sorted(families))}"
        )
    return families[architecture]


def _floats(tensor: GgufTensor) -> Array:
    return tensor.data.view(FLOATS[tensor.type.name])
