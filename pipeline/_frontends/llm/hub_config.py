"""Hugging Face's config.json as a `Design`, read as transformers reads it."""

import math

from pipeline._frontends.llm.checkpoint import Design, Layer
from pipeline._frontends.llm.families import FAMILIES, Family
from pipeline._frontends.llm.rotary import Rotary, yarn_magnitude
from pipeline._frontends.llm.settings import Settings
from pipeline_errors import CompileError

_SLIDING, _FULL = "sliding_attention", "full_attention"
# Models that also take images, and the family of their text.
_WRAPPERS = {"gemma3": "gemma3_text"}


def family_and_config(config: Settings) -> tuple[Family, Settings]:
    model_type, families = config.text("model_type"), {family.model_type: family for family in FAMILIES}
    if (family := families.get(_WRAPPERS.get(model_type, model_type))) is None:
        raise CompileError(
            f"{config.source}: the model type '{model_type}' is not supported. "
            f"Those that are: {', '.join(sorted([*families, *_WRAPPERS]))}"
        )
    classes = config.items("architectures", str, default=[])
    if not all(each.endswith(("ForCausalLM", "ForConditionalGeneration")) for each in classes):
        config.refuse("architectures")
    text = config.section("text_config") if model_type in _WRAPPERS else config
    return family, text.with_defaults(family.defaults)


def read_design(family: Family, config: Settings, context: int) -> Design:
    config.expect("hidden_act" if family.activation == "silu" else "hidden_activation", family.activation)
    config.expect("use_bidirectional_attention", False)
    width, heads = config.count("hidden_size"), config.count("num_attention_heads")
    head_width = config.count("head_dim", width // heads)
    layers = {
        kind: Layer(_rotary(family, config, kind, head_width, context), window)
        for kind, window in ((_FULL, 0), (_SLIDING, config.count("sliding_window", 0, least=0)))
    }
    return Design(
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
        turns_neighbours=False,
        chosen_experts=config.count("num_experts_per_tok", 0),
        normalizes_shares=config.flag("norm_topk_prob"),
    )


def _layer_types(family: Family, config: Settings) -> list[str]:
    layers = range(config.count("num_hidden_layers"))
    if config.has("layer_types"):
        given = config.items("layer_types", str)
        if len(given) != len(layers) or not set(given) <= {_SLIDING, _FULL}:
            config.refuse("layer_types")
        return given
    if family.windows == "periodic":
        period = config.count("sliding_window_pattern", family.period)
        return [_SLIDING if (number + 1) % period else _FULL for number in layers]
    slides = config.flag("use_sliding_window") if family.windows == "opt-in" else family.windows == "all"
    # Qwen3-MoE's configs have this setting too, but the model does not read it.
    first = config.count("max_window_layers", least=0) if "max_window_layers" in family.defaults else 0
    return [_SLIDING if slides and number >= first else _FULL for number in layers]


def _rotary(family: Family, config: Settings, layer_type: str, head_width: int, context: int) -> Rotary:
    """transformers 5 writes `rope_parameters`, perhaps by layer type, and 4 wrote `rope_scaling`."""
    rope = config.section("rope_scaling" if config.has("rope_scaling") else "rope_parameters")
    base = config.number("rope_theta", 10_000)
    if family.local_base and layer_type == _SLIDING:
        rope, base = rope.section(layer_type), config.number("rope_local_base_freq", family.local_base)
    elif rope.has(layer_type):
        rope = rope.section(layer_type)
    base = rope.number("rope_theta", base)
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1))
    rotary = Rotary.of(base, int(head_width * share))
    longest = config.count("max_position_embeddings")
    original = "original_max_position_embeddings"
    trained = config.count(original, rope.count(original, longest))
    key = "rope_type" if rope.has("rope_type") else "type"
    kind = rope.text(key, "default")
    if kind == "default" or (kind == "dynamic" and context <= longest):
        return rotary
    if kind == "linear":
        return rotary.slowed(rope.number("factor"))
    if kind == "llama3":
        bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        return rotary.as_llama3(rope.number("factor"), trained, *bounds)
    factor = rope.number("factor", longest / trained)
    if kind in ("longrope", "su", "yarn") and rope.has("long_factor"):
        factors = rope.items("long_factor" if context > trained else "short_factor", float, int)
        magnitude = math.sqrt(1 + math.log(max(factor, 1), max(trained, 2)))
        return rotary.slowed(factors, rope.number("attention_factor", magnitude))
    if kind != "yarn":
        rope.refuse(key)
    weights = [rope.number(name, 0, may_be_zero=True) for name in ("mscale", "mscale_all_dim")]
    above, below = (yarn_magnitude(factor, weight) for weight in (weights if all(weights) else (1, 0)))
    ramp = rope.number("beta_fast", 32), rope.number("beta_slow", 1), rope.flag("truncate", True)
    return rotary.as_yarn(factor, base, trained, *ramp).slowed(
        1, rope.number("attention_factor", above / below)
    )
