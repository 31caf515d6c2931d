"""A Hugging Face language model with a key-value cache in buffers, which the compiler keeps on the device."""

import torch
from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_
from transformers import AutoModelForCausalLM

import pipeline


class CachedDecoder(torch.nn.Module):
    def __init__(self, model, context):
        super().__init__()
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self.model, self.context = model, context
        for layer in range(config.num_hidden_layers):
            self.register_buffer(f"keys{layer}", torch.zeros(1, heads, context, width))
            self.register_buffer(f"values{layer}", torch.zeros(1, heads, context, width))

    def forward(self, tokens, positions):
        """The logits after the last of `tokens`, each of which sees the cache up to its own position."""
        visible = torch.arange(self.context) <= positions[:, None]
        return self.model(
            input_ids=tokens,
            position_ids=positions[None],
            attention_mask=visible[None, None],
            cache=_Slots(self, positions),
            logits_to_keep=1,
        ).logits[0, 0]


class _Slots:
    """What attention asks of a cache: to store the new keys and values, and to return all of them."""

    def __init__(self, decoder, positions):
        self.decoder, self.positions = decoder, positions

    def update(self, keys, values, layer, *_, **__):
        return (
            getattr(self.decoder, f"keys{layer}").index_copy_(2, self.positions, keys),
            getattr(self.decoder, f"values{layer}").index_copy_(2, self.positions, values),
        )


def load_quantized(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="sdpa").eval()
    has_weights = lambda module, _: isinstance(module, torch.nn.Linear | torch.nn.Embedding)  # noqa: E731
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(32)), has_weights)
    return model


def compile_decoder(model, context, chunk, target="auto"):
    """One artifact with the entry points `prefill` and `decode`, which share the weights and the cache."""
    decoder = CachedDecoder(model, context)
    examples = {
        name: (torch.zeros(1, length, dtype=torch.int64), torch.arange(length))
        for name, length in (("prefill", chunk), ("decode", 1))
    }
    return pipeline.compile(dict.fromkeys(examples, decoder), examples, target)
