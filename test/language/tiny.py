"""Tiny models with random weights, and tiny vocabularies."""

import copy
import functools
import itertools
import json
import math

import gguf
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
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": list(CONTROL)}
    trainer = trainers.BpeTrainer(vocab_size=size, max_token_length=5, show_progress=False, **options)
    tokenizer.train_from_iterator([*CORPUS, *TEXTS], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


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


def reciting(tokens, size):
    """A model that says each of these tokens after the one before it."""
    model = network(num_hidden_layers=1, vocab_size=size, max_position_embeddings=96)
    for name, parameter in model.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight", "lm_head.weight")):
            parameter.data.zero_()
    for before, after in itertools.pairwise(tokens):
        model.lm_head.weight.data[after] += model.model.embed_tokens.weight.data[before]
    return model


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(model, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def round_weights(model, kind):
    """A copy whose matrices have been through a ggml type."""
    model, kind = copy.deepcopy(model), gguf.GGMLQuantizationType[kind]
    for parameter in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        parameter.data = torch.tensor(gguf.dequantize(gguf.quantize(parameter.data.numpy(), kind), kind))
    return model


def save_folder(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_pairs(), eos_token=CONTROL[2])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
