"""The families of models, each as what sets it apart from Llama.

Biases, joined projections and experts are not declared: a layer has them if it has their tensors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    # `model_type` in Hugging Face's config, and `general.architecture` in GGUF.
    model_type: str
    architecture: str
    # What transformers assumes where a config is silent.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    activation: Literal["silu", "gelu_pytorch_tanh"] = "silu"
    # Norms of each head's query and key, and of what attention and the MLP return.
    head_norms: bool = False
    post_norms: bool = False
    # Gemma's: the embedding is multiplied by the root of its width, and safetensors hold each gain less one.
    scales_embedding: bool = False
    gain_offset: float = 0
    # Which layers have the sliding window, if there is one: none, all, or all but each `period`th.
    # "opt-in" is Qwen's way, by `use_sliding_window` and `max_window_layers`.
    windows: Literal["none", "all", "periodic", "opt-in"] = "none"
    period: int = 0
    # The base of the rotary embedding in the layers with a window, where they have one of their own.
    local_base: float = 0
    # GGUF reorders each head's features, so that the rotation turns neighbours.
    gguf_turns_neighbours: bool = False
    # The first GGUF files of Gemma 2 lack their window.
    gguf_window: int = 0
    # GGUF lacks Gemma's scale of the scores. The model of this many layers takes it from width / heads.
    gguf_layers_scaled_by_width: int = 0


LLAMA = Family("llama", "llama", gguf_turns_neighbours=True)
MISTRAL = replace(
    LLAMA, model_type="mistral", windows="all", defaults={"sliding_window": 4096, "num_key_value_heads": 8}
)
MIXTRAL = replace(
    MISTRAL,
    model_type="mixtral",
    defaults={"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8, "norm_topk_prob": True},
)
QWEN2 = Family("qwen2", "qwen2", {"sliding_window": 4096, "max_window_layers": 28}, windows="opt-in")
QWEN3 = Family("qwen3", "qwen3", {**QWEN2.defaults, "head_dim": 128}, head_norms=True, windows="opt-in")
QWEN3_MOE = Family("qwen3_moe", "qwen3moe", {"sliding_window": 4096}, head_norms=True, windows="opt-in")
PHI3 = Family("phi3", "phi3", {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}, windows="all")

_GEMMA_DEFAULTS = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
GEMMA2 = Family(
    "gemma2",
    "gemma2",
    {**_GEMMA_DEFAULTS, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    activation="gelu_pytorch_tanh",
    post_norms=True,
    scales_embedding=True,
    gain_offset=1,
    windows="periodic",
    period=2,
    gguf_window=4096,
    gguf_layers_scaled_by_width=46,
)
GEMMA3 = replace(
    GEMMA2,
    model_type="gemma3_text",
    architecture="gemma3",
    defaults={**_GEMMA_DEFAULTS, "rope_theta": 1e6, "max_position_embeddings": 131072},
    head_norms=True,
    period=6,
    local_base=10_000,
    gguf_window=0,
    gguf_layers_scaled_by_width=62,
)

# Of those that share an architecture, GGUF means the first.
FAMILIES = (LLAMA, MISTRAL, MIXTRAL, QWEN2, QWEN3, QWEN3_MOE, GEMMA2, GEMMA3, PHI3)
