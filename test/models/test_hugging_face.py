"""Hugging Face models as they come: keyword inputs, their own result classes, and ordinary quantization."""

import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

import pipeline
import zoo
from support.cases import relative_error
from support.marks import repeats


def text(**extra):
    return {
        "input_ids": torch.randint(3, 99, (1, 12)),
        "attention_mask": (torch.arange(12) < 10).long()[None],
    } | extra


def decoder(start):
    return {"decoder_input_ids": torch.tensor([[start, 7, 21, 90]]), "use_cache": False}


def check(model, inputs, scheme, driver):
    zoo.quantizers.torchao(model.eval(), scheme)
    artifact = pipeline.compile(model, inputs, driver.target)
    with torch.no_grad(), pipeline.load(artifact) as loaded:
        results = loaded(**{name: value for name, value in inputs.items() if torch.is_tensor(value)})
        pairs = zip(pytree.tree_leaves(results), pytree.tree_leaves(model(**inputs)), strict=True)
    bound = zoo.DYNAMIC_INT8 if scheme.startswith("8da") else zoo.FLOAT_ACTIVATIONS
    assert max(relative_error(result, expected) for result, expected in pairs) <= bound
    assert any(kernel.kind.startswith("linear_w") for kernel in artifact.manifest.kernels)


PRETRAINED = {
    "distilbert/distilgpt2": ("AutoModelForCausalLM", "w8", lambda: text(use_cache=False)),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", "w4", lambda: text(**decoder(0))),
    "facebook/dinov2-small": (
        "AutoModel",
        "w8_affine",
        lambda: {"pixel_values": torch.randn(1, 3, 112, 112)},
    ),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        "8da4w",
        lambda: {"input_features": torch.randn(1, 80, 3000) / 2, **decoder(50258)},
    ),
}


@pytest.mark.models
@pytest.mark.parametrize("name", PRETRAINED)
def test_pretrained_model_matches_pytorch(name, driver):
    loader, scheme, inputs = PRETRAINED[name]
    torch.manual_seed(0)
    check(getattr(transformers, loader).from_pretrained(name, dtype=torch.float32), inputs(), scheme, driver)


ARCHITECTURES = {
    "t5": (
        {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 100},
        lambda: text(**decoder(0)),
    ),
    "swin": (
        {"embed_dim": 32, "depths": [2], "num_heads": [2], "window_size": 4, "image_size": 32},
        lambda: {"pixel_values": torch.randn(1, 3, 32, 32)},
    ),
}


@pytest.mark.parametrize("kind", repeats(ARCHITECTURES, quick=[]))
def test_small_architecture_matches_pytorch(kind, driver):
    sizes, inputs = ARCHITECTURES[kind]
    torch.manual_seed(0)
    check(
        transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)),
        inputs(),
        "w4",
        driver,
    )
