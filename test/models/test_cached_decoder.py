"""A Hugging Face language model through the PyTorch front end, with its cache as state."""

import resource

import numpy as np
import pytest
import torch

import pipeline
import zoo
from support.drivers import CHOSEN, LAVAPIPE
from zoo import cached_decoder

CHUNK = 16
CONTEXT = 96


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    zoo.text.random_llama().save_pretrained(folder)
    return compiled(folder)


def compiled(name):
    model = cached_decoder.load_quantized(name)
    return model, cached_decoder.compile_decoder(model, CONTEXT, CHUNK, (CHOSEN or LAVAPIPE).describe())


def assert_greedy_like_pytorch(model, loaded, prompt):
    """Each token is PyTorch's first choice after the same text, unless two logits tie within rounding."""
    for first in range(0, len(prompt), CHUNK):
        # A short chunk repeats its last token, which only writes that token's slot again.
        positions = np.minimum(np.arange(first, first + CHUNK), len(prompt) - 1)
        tokens = [int(loaded["prefill"](np.take(prompt, [positions]), positions).argmax())]
    for position in range(len(prompt), len(prompt) + 31):
        tokens.append(int(loaded["decode"]([tokens[-1:]], [position]).argmax()))
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    chosen = logits[range(len(tokens)), tokens]
    assert (logits.amax(1) - chosen).max() <= 1e-5 * logits.abs().max()


@pytest.mark.models
def test_generation_matches_pytorch_short_then_long_and_after_a_reset(tiny_llama, driver):
    model, artifact = tiny_llama
    prompts = [np.random.default_rng(length).integers(256, size=length).tolist() for length in (3, 49, 16)]
    with pipeline.load(artifact) as loaded:
        for prompt in prompts[:2]:
            assert_greedy_like_pytorch(model, loaded, prompt)
        loaded.reset()
        assert not any(cache.any() for cache in loaded.state().values())
        assert_greedy_like_pytorch(model, loaded, prompts[2])


@pytest.mark.models
def test_running_past_the_cache_is_an_error(tiny_llama, driver):
    with pipeline.load(tiny_llama[1]) as loaded, pytest.raises(pipeline.InputError, match="out of range"):
        loaded["decode"]([[1]], [CONTEXT])


@pytest.mark.models
def test_entry_points_share_the_weights_and_a_step_copies_no_cache(tiny_llama):
    model, artifact = tiny_llama
    manifest = artifact.manifest
    packed = sum(
        weight.numel() // 2 + weight.scale.nbytes if hasattr(weight, "qdata") else weight.nbytes
        for weight in model.parameters()
    )
    assert sum(buffer.size for buffer in manifest.buffers if buffer.kind == "weights") <= 1.15 * packed
    one_cache = min(tensor.span.size for tensor in manifest.state)
    (decode,) = (entry for entry in manifest.entry_points if entry.name == "decode")
    in_arena = [value for value in decode.values if manifest.buffers[value.span.buffer].kind == "arena"]
    assert max(value.span.size for value in in_arena) < one_cache


@pytest.mark.models
def test_memory_stays_flat_over_a_thousand_steps(tiny_llama, use_driver, driver):
    def resident_bytes():
        with open("/proc/self/statm") as file:  # noqa: PTH123
            return int(file.read().split()[1]) * resource.getpagesize()

    use_driver(driver, validate=False)
    with pipeline.load(tiny_llama[1]) as loaded:
        for step in range(1100):
            if step == 100:
                before = resident_bytes()
            loaded["decode"]([[step % 256]], [step % CONTEXT])
        assert resident_bytes() - before < 2 << 20


@pytest.mark.models
def test_smollm_generates_pytorchs_tokens(driver):
    model, artifact = compiled(zoo.text.SMOLLM)
    with pipeline.load(artifact) as loaded:
        for length in (5, 23, 60):
            prompt = zoo.text.token_ids(zoo.text.SMOLLM, length)[0].tolist()
            assert_greedy_like_pytorch(model, loaded, prompt)
