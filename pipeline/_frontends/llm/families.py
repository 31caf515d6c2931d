"""The families of models, each as what sets it apart from Llama.

Joined projections and experts are not declared: a layer has them if it has their tensors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    # `model_type` in Hugging Face's config, and `general.architecture` in GGUF.
    model_type: str
    architecture: str
    # The keys of a config that only some families read, and any whose default differs. Each has the value
    # that transformers assumes where a config is silent.
    settings: Mapping[str, Any]
    qkv_bias: bool = False
    activation: Literal["silu", "gelu_pytorch_tanh"] = "silu"
    # Norms of each head's query and key, and of what attention and the MLP return.
    head_norms: bool = False
    post_norms: bool = False
    # Gemma's: the embedding is multiplied by the root of its width, and safetensors hold each gain less one.
    scales_embedding: bool = False
    gain_offset: float = 0
    # Which layers have the sliding window, if there is one: all, or all but each `period`th.
    # "opt-in" is Qwen's way, by `use_sliding_window` and `max_window_layers`.
    windows: Literal["all", "periodic", "opt-in"] = "all"
    period: int = 0
    # The base of the rotary embedding in the layers with a window, where they have one of their own.
    local_base: float = 0
    # Older names of LongRoPE.
    longrope_aliases: tuple[str, ...] = ()
    # The class of the tokenizer in transformers, and whether tokenizer_config.json may name another.
    tokenizer_class: str = ""
    reads_tokenizer_class: bool = True
    # GGUF reorders each head's features, so that the rotation turns neighbours.
    gguf_interleaves_rope: bool = False
    # The first GGUF files of Gemma 2 lack their window.
    gguf_window: int = 0
    # GGUF lacks Gemma's scale of the scores. The model of this many layers takes it from width / heads.
    gguf_layers_scaled_by_width: int = 0


LLAMA = Family(
    "llama",
    "llama",
    {"max_position_embeddings": 2048, "attention_bias": False, "mlp_bias": False},
    gguf_interleaves_rope=True,
)
_MISTRAL = {"max_position_embeddings": 131072, "num_key_value_heads": 8}
MISTRAL = replace(
    LLAMA,
    model_type="mistral",
    settings={**_MISTRAL, "sliding_window": 4096, "layer_types": None},
    reads_tokenizer_class=False,
)
MIXTRAL = replace(
    MISTRAL,
    model_type="mixtral",
    settings={
        **_MISTRAL,
        "sliding_window": None,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-5,
        "num_experts_per_tok": 2,
    },
)

_QWEN = {"max_position_embeddings": 32768, "use_sliding_window": False, "sliding_window": 4096}
QWEN2 = Family(
    "qwen2",
    "qwen2",
    {**_QWEN, "max_window_layers": 28, "layer_types": None},
    qkv_bias=True,
    windows="opt-in",
    tokenizer_class="Qwen2Tokenizer",
    reads_tokenizer_class=False,
)
QWEN3 = Family(
    "qwen3",
    "qwen3",
    {**QWEN2.settings, "head_dim": 128, "attention_bias": False},
    head_norms=True,
    windows="opt-in",
    tokenizer_class="Qwen2Tokenizer",
)
QWEN3_MOE = replace(
    QWEN3,
    model_type="qwen3_moe",
    architecture="qwen3moe",
    settings={
        **_QWEN,
        "num_key_value_heads": 4,
        "attention_bias": False,
        "num_experts_per_tok": 8,
        "norm_topk_prob": False,
    },
)

PHI3 = Family(
    "phi3",
    "phi3",
    {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "sliding_window": None,
        "partial_rotary_factor": 1,
    },
    longrope_aliases=("su", "yarn"),
    reads_tokenizer_class=False,
)

_GEMMA = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "layer_types": None,
    "tie_word_embeddings": True,
    "attention_bias": False,
    "hidden_activation": None,
    "use_bidirectional_attention": False,
}
GEMMA2 = Family(
    "gemma2",
    "gemma2",
    {
        **_GEMMA,
        "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    },
    activation="gelu_pytorch_tanh",
    post_norms=True,
    scales_embedding=True,
    gain_offset=1,
    windows="periodic",
    period=2,
    tokenizer_class="GemmaTokenizer",
    gguf_window=4096,
    gguf_layers_scaled_by_width=46,
)
GEMMA3 = replace(
    GEMMA2,
    model_type="gemma3_text",
    architecture="gemma3",
    settings={
        **_GEMMA,
        "rope_theta": 1e6,
        "max_position_embeddings": 131072,
        **dict.fromkeys(("sliding_window_pattern", "rope_local_base_freq", "final_logit_softcapping")),
    },
    head_norms=True,
    period=6,
    local_base=10_000,
    gguf_window=0,
    gguf_layers_scaled_by_width=62,
)

# Of those that share an architecture, GGUF means the first.
FAMILIES = (LLAMA, MISTRAL, MIXTRAL, QWEN2, QWEN3, QWEN3_MOE, GEMMA2, GEMMA3, PHI3)
