"""Models of transformers as GGUF, laid out as llama.cpp's converter does it."""

import json

import gguf
import numpy as np

from language.tiny import TEMPLATE, byte_pairs


def byte_pair_settings(tokenizer=None, pre="gpt-2"):
    tokenizer = tokenizer or byte_pairs()
    saved, control = json.loads(tokenizer.to_str())["model"], tokenizer.get_added_tokens_decoder()
    texts = sorted(saved["vocab"], key=saved["vocab"].get)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": [3 if token in control else 1 for token in range(len(texts))],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in saved["merges"]],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": TEMPLATE,
    }


def piece_settings(pieces, adds_space=True):
    tokens = range(pieces.vocab_size())
    kinds = ((pieces.is_unknown, 2), (pieces.is_control, 3), (pieces.is_byte, 6))
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(map(pieces.id_to_piece, tokens)),
        "tokenizer.ggml.scores": list(map(pieces.get_score, tokens)),
        "tokenizer.ggml.token_type": [next((n for test, n in kinds if test(x)), 1) for x in tokens],
        "tokenizer.ggml.add_space_prefix": adds_space,
    }


def write_gguf(path, architecture, settings, tensors, **options):
    """A tensor is an array of floats, or its bytes and their ggml type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in settings.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_gguf(model):
    """The architecture, the settings and the tensors."""
    config = model.config
    names = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
    architecture = names.get(config.model_type, config.model_type)
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    settings, tensors = _rotary_as_gguf(model, head)
    settings |= {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    optional = {
        "attention.sliding_window": "sliding_window",
        "attn_logit_softcapping": "attn_logit_softcapping",
        "final_logit_softcapping": "final_logit_softcapping",
        "expert_count": "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
    }
    settings |= {key: value for key, name in optional.items() if (value := getattr(config, name, None))}
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    name_map = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array = parameter.detach().float().numpy()
        if architecture == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            array = array.reshape(-1, 2, head // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(array, 2, 1), strict=True):
                tensors[f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight"] = np.ascontiguousarray(half)
        elif name.endswith("experts.down_proj"):
            tensors[f"blk.{name.split('.')[2]}.ffn_down_exps.weight"] = array
        else:
            is_gemma_gain = architecture.startswith("gemma") and "norm" in name
            tensors[name_map.get_name(name, (".weight", ".bias"))] = array + 1 if is_gemma_gain else array
    own = {f"{architecture}.{key}": value for key, value in settings.items()}
    return architecture, own | byte_pair_settings(), tensors


def _rotary_as_gguf(model, head):
    rope = model.config.rope_parameters
    rope = rope.get("full_attention", rope)
    features = int(head * rope.get("partial_rotary_factor", 1))
    settings, tensors = {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": features}, {}
    if trained := rope.get("original_max_position_embeddings"):
        settings["rope.scaling.original_context_length"] = trained
    if rope["rope_type"] in ("linear", "yarn"):
        settings |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, head, 2) / head)
        tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    if rope["rope_type"] == "longrope":
        settings["rope.scaling.attn_factor"] = model.model.rotary_emb.attention_scaling
        tensors = {f"rope_factors_{x}.weight": np.float32(rope[f"{x}_factor"]) for x in ("long", "short")}
    return settings, tensors


def save_gguf(model, path, settings=(), **options):
    architecture, own, tensors = as_gguf(model)
    return write_gguf(path, architecture, own | dict(settings), tensors, **options)
