"""The scripts of examples/, with small models in local folders, and with the real ones under `-m models`."""

import resource
from itertools import islice

import numpy as np
import pytest
import torch

import cached_decoder
import chat
import classify
import pipeline
import search
import zoo
from support.drivers import CHOSEN, LAVAPIPE

CONTEXT = 96


@pytest.fixture(scope="module")
def tiny_llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    torch.manual_seed(0)
    zoo.text.random_llama().save_pretrained(folder)
    return compiled(folder)


def compiled(name):
    model = cached_decoder.load_quantized(name)
    return model, cached_decoder.compile_decoder(model, CONTEXT, chat.CHUNK, (CHOSEN or LAVAPIPE).describe())


def assert_greedy_like_pytorch(model, generator, prompt):
    """Each token is PyTorch's first choice after the same text, unless two logits tie within rounding."""
    tokens = list(islice(generator.continuation(prompt), 32))
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    chosen = logits[range(len(tokens)), tokens]
    assert (logits.amax(1) - chosen).max() <= 1e-5 * logits.abs().max()


def test_generation_matches_pytorch_short_then_long_and_after_a_reset(tiny_llama, driver):
    model, artifact = tiny_llama
    prompts = [np.random.default_rng(length).integers(256, size=length).tolist() for length in (3, 49, 16)]
    with pipeline.load(artifact) as loaded:
        generator = chat.Generator(loaded, CONTEXT)
        for prompt in prompts[:2]:
            assert_greedy_like_pytorch(model, generator, prompt)
        loaded.reset()
        assert not any(cache.any() for cache in loaded.state().values())
        assert_greedy_like_pytorch(model, chat.Generator(loaded, CONTEXT), prompts[2])


def test_running_past_the_cache_is_an_error(tiny_llama, driver):
    with pipeline.load(tiny_llama[1]) as loaded:
        generator = chat.Generator(loaded, CONTEXT)
        with pytest.raises(pipeline.InputError, match=f"do not fit a cache of {CONTEXT}"):
            list(generator.continuation([1] * (CONTEXT - 2)))
        with pytest.raises(pipeline.InputError, match="out of range"):
            loaded["decode"]([[1]], [CONTEXT])


def test_entry_points_share_the_weights_and_a_step_copies_no_cache(tiny_llama):
    model, artifact = tiny_llama
    manifest = artifact.manifest
    packed = sum(
        each.numel() // 2 + each.scale.nbytes if hasattr(each, "qdata") else each.nbytes
        for each in model.parameters()
    )
    assert sum(buffer.size for buffer in manifest.buffers if buffer.kind == "weights") <= 1.15 * packed
    one_cache = min(tensor.span.size for tensor in manifest.state)
    (decode,) = (entry for entry in manifest.entry_points if entry.name == "decode")
    in_arena = [value for value in decode.values if manifest.buffers[value.span.buffer].kind == "arena"]
    assert max(value.span.size for value in in_arena) < one_cache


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


def word_tokenizer(**options):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({f"w{each}": each for each in range(256)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, **options)


def test_chat_answers_from_a_saved_artifact(tiny_llama, tmp_path, driver, capsys):
    model, artifact = tiny_llama
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    word_tokenizer(chat_template=template).save_pretrained(tmp_path)
    artifact.save(tmp_path / "tiny.vkm")
    flags = {"--model": tmp_path, "--artifact": tmp_path / "tiny.vkm", "--context": CONTEXT, "--tokens": 4}
    chat.main(["w7 w9", "w30", *(f"{flag}={value}" for flag, value in flags.items())])

    history, answers = [], []
    for message in ([7, 9], [30]):
        history = model.generate(torch.tensor([history + message]), max_new_tokens=4, eos_token_id=None)[
            0
        ].tolist()
        answers.append(" ".join(f"w{token}" for token in history[-4:]))
    assert capsys.readouterr().out.splitlines() == answers


@pytest.mark.models
def test_smollm_generates_pytorchs_tokens(driver):
    model, artifact = compiled(zoo.text.SMOLLM)
    with pipeline.load(artifact) as loaded:
        for length in (5, 23, 60):
            prompt = zoo.text.token_ids(zoo.text.SMOLLM, length)[0].tolist()
            assert_greedy_like_pytorch(model, chat.Generator(loaded, CONTEXT), prompt)


def test_search_embeds_like_pytorch_at_each_length(tmp_path, driver):
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    tokenizer = word_tokenizer(pad_token="w0")
    sizes = {"vocab_size": 256, "hidden_size": 32, "intermediate_size": 64}
    BertModel(BertConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(tmp_path)
    encoder, lengths = search.SentenceEncoder(tmp_path), (4, 12)
    with pipeline.load(search.compile_encoder(encoder, lengths)) as model, torch.no_grad():
        for text in ("w1 w5 w2", "w1 w9 w30 w7 w7 w200 w41 w3 w2", "w8 w11 " * 20):
            tokens = tokenizer(text, truncation=True, max_length=12, return_tensors="pt")
            expected = encoder(tokens["input_ids"], tokens["attention_mask"])
            np.testing.assert_allclose(search.embed(model, tokenizer, text, lengths), expected, atol=1e-5)


@pytest.mark.models
def test_search_finds_the_line_by_its_meaning(tmp_path, driver, capsys):
    lines = ["The parcel arrives on Monday.", "We return your money within a week.", "Cats sleep a lot."]
    (tmp_path / "notes.txt").write_text("\n".join(lines))
    search.main([str(tmp_path / "notes.txt"), "can I get a refund?", "--top=1"])
    assert capsys.readouterr().out.splitlines()[1].endswith(lines[1])


@pytest.mark.parametrize("name", [None, pytest.param("microsoft/resnet-18", marks=pytest.mark.models)])
def test_classification_names_pytorchs_class(name, tmp_path, driver, capsys):
    import transformers
    from PIL import Image

    if name is None:
        torch.manual_seed(0)
        name = str(tmp_path)
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", num_labels=5
        )
        transformers.ResNetForImageClassification(config).save_pretrained(name)
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(name)
    path = tmp_path / "stripes.png"
    Image.fromarray(np.uint8(np.indices((90, 120)).sum(0) % 16 * 16)).save(path)
    classify.main([str(path), "--model", name, "--top=1"])

    network = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    pixels = classify.read_image(path, transformers.AutoImageProcessor.from_pretrained(name))
    expected = classify.quantize(classify.Probabilities(network), [pixels])(pixels)
    share, label = capsys.readouterr().out.splitlines()[1].split(maxsplit=1)
    assert label == network.config.id2label[int(expected.argmax())]
    assert float(share.rstrip("%")) / 100 == pytest.approx(float(expected.max()), abs=0.03)
