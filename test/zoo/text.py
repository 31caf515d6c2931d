"""Transformers, each behind a forward that takes and returns plain tensors."""

import torch
from torch import nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROSE = (
    "The river rose all night, and by morning the lower town was rowing to work between its own lamp posts. "
)


class HiddenStates(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, ids, mask):
        return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state


class NextTokenLogits(nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decoder = decoder

    def forward(self, ids):
        return self.decoder(input_ids=ids, use_cache=False, logits_to_keep=1).logits


def token_ids(repository, count):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    return torch.tensor([tokenizer.encode(_PROSE * count).ids[:count]])


def minilm():
    from transformers import AutoModel

    mask = torch.ones(1, 128, dtype=torch.int64)
    mask[:, 120:] = 0
    return HiddenStates(AutoModel.from_pretrained(MINILM)).eval(), (token_ids(MINILM, 128), mask)


def smollm():
    from transformers import AutoModelForCausalLM

    decoder = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    return NextTokenLogits(decoder).eval(), (token_ids(SMOLLM, 16),)


def random_llama(layers=2):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
    config = LlamaConfig(**sizes, num_hidden_layers=layers, num_attention_heads=4, num_key_value_heads=2)
    return LlamaForCausalLM(config).eval()


def tiny_llama():
    return NextTokenLogits(random_llama()).eval(), (torch.randint(256, (1, 16)),)
