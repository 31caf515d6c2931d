"""Hugging Face's config.json as a `Hyperparameters`, read as transformers reads it."""

import math
from dataclasses import replace
from pathlib import Path

from pipeline._frontends.common.hub_folder import refuse_adapter
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.checkpoint import Hyperparameters, Layer
from pipeline._frontends.llm.families import FAMILIES, Family
from pipeline._frontends.llm.rotary import Rotary, yarn_magnitude
from pipeline_errors import CompileError

_SLIDING, _FULL = "sliding_attention", "full_attention"
# Models that also take images, and the family of their text.
_WRAPPERS = {"gemma3": "gemma3_text"}
# What every family reads. Beyond these, transformers ignores a setting that is not the family's own.
_SHARED = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "hidden_act",
    "rms_norm_eps",
    "tie_word_embeddings",
    "max_position_embeddings",
    "original_max_position_embeddings",
    "partial_rotary_factor",
    "rope_parameters",
    "rope_scaling",
    "rope_theta",
)
# transformers obeys these in any family. They change nothing at these values.
_NEUTRAL = {"is_causal": True, "per_layer_config": {}, "transformers_weights": "model.safetensors"}
# Far past any model's. A damaged file may ask for billions.
_MOST_LAYERS = 1 << 12


class HubConfig:
    """All that a folder says of its model, short of the weights and the vocabulary."""

    def __init__(self, folder: Path) -> None:
        refuse_adapter(folder)
        self.whole = Settings.read(folder / "config.json")
        self.family = _family(self.whole)
        is_wrapped = self.whole.text("model_type") in _WRAPPERS
        text = self.whole.section("text_config") if is_wrapped else self.whole
        for key, neutral in _NEUTRAL.items():
            text.expect(key, neutral)
        if not set(text.items("layer_types", str, default=[])) <= {_SLIDING, _FULL}:
            text.refuse("layer_types")
        own = {*_SHARED, *self.family.settings}
        # A wrapper has a head of its own, which is tied by its own setting and has no cap.
        own -= {"tie_word_embeddings", "final_logit_softcapping"} if is_wrapped else set()
        self._text = text.only(own).with_defaults(self.family.settings)
        self.is_tied = self.whole.with_defaults(self.family.settings).flag("tie_word_embeddings")
        self.trained_context = self._text.count("max_position_embeddings")
        self.packing = _packing(folder, self.whole)

    def has_bias(self, module: str) -> bool:
        """Of a module by its name in transformers, such as `layers.0.mlp.up_proj`."""
        if ".self_attn." in module:
            is_input = not module.endswith("o_proj")
            return self._text.flag("attention_bias") or (self.family.qkv_bias and is_input)
        return ".mlp." in module and self._text.flag("mlp_bias")

    def hyperparameters(self, context: int) -> Hyperparameters:
        family, config = self.family, self._text
        config.expect("hidden_act" if family.activation == "silu" else "hidden_activation", family.activation)
        config.expect("use_bidirectional_attention", False)
        width, heads = config.count("hidden_size"), config.count("num_attention_heads")
        head_width = config.count("head_dim", width // heads)
        slides = family.windows != "opt-in" or config.flag("use_sliding_window")
        window = config.count("sliding_window", 0, least=0) if slides else 0
        layers = {
            kind: Layer(_rotary(family, config, kind, head_width, context), size)
            for kind, size in ((_FULL, 0), (_SLIDING, window))
        }
        return Hyperparameters(
            family,
            tuple(layers[kind] for kind in _layer_types(family, config)),
            width,
            heads,
            key_heads=config.count("num_key_value_heads", heads),
            head_width=head_width,
            epsilon=config.number("rms_norm_eps", 1e-6),
            score_scale=config.number("query_pre_attn_scalar", max(head_width, 1)) ** -0.5,
            score_cap=config.number("attn_logit_softcapping", 0),
            logit_cap=config.number("final_logit_softcapping", 0),
            interleaves_rope=False,
            chosen_experts=config.count("num_experts_per_tok", 0),
            normalizes_shares=config.flag("norm_topk_prob", True),
        )


def _family(config: Settings) -> Family:
    model_type, families = config.text("model_type"), {family.model_type: family for family in FAMILIES}
    if (family := families.get(_WRAPPERS.get(model_type, model_type))) is None:
        raise CompileError(
            f"{config.source}: the model type '{model_type}' is not supported. "
            f"Those that are: {', '.join(sorted([*families, *_WRAPPERS]))}"
        )
    classes = config.items("architectures", str, default=[])
    if not all(name.endswith(("ForCausalLM", "ForConditionalGeneration")) for name in classes):
        config.refuse("architectures")
    return family


def _packing(folder: Path, config: Settings) -> Settings:
    """How the weights are quantized. AutoGPTQ wrote that in a file of its own."""
    packing = config.section("quantization_config")
    if not packing.values and (own := Settings.read(folder / "quantize_config.json")).values:
        packing = own.with_defaults({"quant_method": "gptq"})
    if packing.values:
        packing.expect("quant_method", "gptq", "awq")
        if packing.text("quant_method") == "awq":
            expected: dict[str, tuple[object, ...]] = {"bits": (4,), "zero_point": (True,)}
            expected |= dict.fromkeys(("version", "format"), ("gemm", "GEMM"))
        else:
            expected = {"is_marlin_format": (False,), "dynamic": ({},), "pack_dtype": ("int32",)}
            expected |= dict.fromkeys(("checkpoint_format", "format"), ("gptq", "gptq_v2"))
        for key, values in expected.items():
            packing.expect(key, *values)
    return packing


def _layer_types(family: Family, config: Settings) -> list[str]:
    layers = range(config.count("num_hidden_layers"))
    if len(layers) > _MOST_LAYERS:
        config.refuse("num_hidden_layers")
    if config.has("layer_types"):
        if len(given := config.items("layer_types", str)) != len(layers):
            config.refuse("layer_types")
        return given
    if family.windows == "periodic":
        period = config.count("sliding_window_pattern", family.period)
        return [_SLIDING if (number + 1) % period else _FULL for number in layers]
    first = config.count("max_window_layers", 0, least=0)
    return [_SLIDING if number >= first else _FULL for number in layers]


def _rope_settings(family: Family, config: Settings, layer_type: str) -> Settings:
    """transformers 5 writes `rope_parameters`, perhaps by layer type, and 4 wrote `rope_scaling`."""
    parameters, scaling = config.section("rope_parameters"), config.section("rope_scaling")
    base = config.number("rope_theta", 10_000)
    if not family.local_base:
        rope = scaling if scaling.values else parameters
        rope = rope.section(layer_type) if rope.has(layer_type) else rope
    elif layer_type == _SLIDING:
        rope, base = parameters.section(layer_type), config.number("rope_local_base_freq", family.local_base)
    else:
        rope = parameters.section(layer_type)
        rope = scaling.with_defaults(rope.values) if scaling.values else rope
    return rope.with_defaults({"rope_theta": base})


def _rotary(family: Family, config: Settings, layer_type: str, head_width: int, context: int) -> Rotary:
    rope = _rope_settings(family, config, layer_type)
    key = "rope_type" if rope.has("rope_type") else "type"
    kind, base = rope.text(key, "default"), rope.number("rope_theta")
    holder = rope if rope.has(partial := "partial_rotary_factor") else config
    # A family that rotates whole heads ignores the factor, unless its rope is scaled: then it cannot run.
    is_partial = partial in family.settings
    features = int(head_width * holder.number(partial, 1)) if is_partial or kind != "default" else head_width
    if features != head_width and (not is_partial or features % 2):
        holder.refuse(partial)
    rotary, longest = Rotary.of(base, features), config.count("max_position_embeddings")
    trained = rope.count(original := "original_max_position_embeddings", longest)
    trained = trained if family.local_base else config.count(original, trained)
    if kind == "default" or (kind == "dynamic" and context <= longest):
        return rotary
    if kind == "linear":
        return rotary.slowed(rope.number("factor"))
    if kind == "llama3":
        bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        return rotary.as_llama3(rope.number("factor"), trained, *bounds)
    factor = rope.number("factor", longest / trained)
    if kind == "longrope" or (kind in family.longrope_aliases and rope.has("long_factor")):
        magnitude = rope.number("attention_factor", math.sqrt(1 + math.log(max(factor, 1), max(trained, 2))))
        short, long = (
            rotary.slowed(rope.items(name, float, int), magnitude) for name in ("short_factor", "long_factor")
        )
        switching = replace(short, long_frequencies=long.frequencies, short_length=trained)
        return switching if context > trained else short
    if kind != "yarn":
        rope.refuse(key)
    weights = [rope.number(name, 0, may_be_zero=True) for name in ("mscale", "mscale_all_dim")]
    above, below = (yarn_magnitude(factor, weight) for weight in (weights if all(weights) else (1, 0)))
    ramp = rope.number("beta_fast", 32), rope.number("beta_slow", 1), rope.flag("truncate", True)
    magnitude = rope.number("attention_factor", above / below)
    return rotary.as_yarn(factor, base, trained, *ramp).slowed(1, magnitude)
