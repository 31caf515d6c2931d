"""Tiny models with random weights, saved as transformers saves them and as llama.cpp's converter would."""

import functools
import io
import json
import math

import gguf
import numpy as np
import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

# Digits, runs of spaces, CJK, emoji, and characters that no vocabulary here has.
TEXTS = (
    "Hello, world! It's 12345 o'clock, and I'LL pay $1,000.50 for 3 tickets.",
    "  two  spaces,   three,\tand a tab\n\n    def f(x):\r\n        return x  \n \n",
    "日本語のテキストと中文文本, 한국어도 2024年12月",
    "emoji 🙂🦙 and a family 👨‍👩‍👧 ❤️ naïve Ünïcode camelCaseWord ½ ٣٤٥",
    " ",
    "a" + " " * 37 + "b\u00a0c\u3000d",
)
CORPUS = [*TEXTS[:3], "the cat and the other cats sat on the mat in 1999, 2000 and 123456\n" * 3] * 4
CONTROL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 416
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "pad_token_id": None,
    "eos_token_id": 2,
}


@functools.cache
def byte_pairs(size=VOCABULARY):
    """Its merges cross words, so that every way of splitting a text gives other tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=size > VOCABULARY)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": list(CONTROL)}
    trainer = trainers.BpeTrainer(vocab_size=size, max_token_length=5, show_progress=False, **options)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


@functools.cache
def sentence_pieces(adds_space=True):
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=saved,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        add_dummy_prefix=adds_space,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())


def network(model_type="llama", **settings):
    """Gains and biases are random too, and attention is sharp enough for a wrong position to show."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data += torch.rand_like(parameter) - 0.5
        else:
            parameter.data.normal_(std=1.2 / math.sqrt(parameter.shape[-1]))
    return model.eval()


@torch.no_grad()
def logits_of(model, tokens):
    """After each token."""
    return model(torch.tensor([tokens])).logits[0].numpy()


def save_folder(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_pairs(), eos_token=CONTROL[2])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def byte_pair_settings(tokenizer=None, pre="gpt-2"):
    saved = json.loads((tokenizer or byte_pairs()).to_str())["model"]
    texts = sorted(saved["vocab"], key=saved["vocab"].get)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": [3 if text in CONTROL else 1 for text in texts],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in saved["merges"]],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": TEMPLATE,
    }


def piece_settings(adds_space=True):
    pieces, tokens = sentence_pieces(adds_space), range(VOCABULARY)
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
