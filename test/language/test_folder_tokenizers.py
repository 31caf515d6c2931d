"""A folder's tokenizer on random text, against the one that transformers makes of the same files."""

import json
import random

import pytest
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers import Tokenizer as Packaged
from transformers import AutoTokenizer, Qwen2Tokenizer

from language import scripts, tiny
from pipeline import InputError, PipelineError
from pipeline._frontends.llm.hub_config import HubConfig
from pipeline._frontends.llm.hub_vocabulary import read_vocabulary
from pipeline._text.template import ChatTemplate
from pipeline._text.tokenizer import Tokenizer
from support.marks import repeats

MARKS = ("<s>", "</s>", "<|user|>", "<think>")
TEMPLATE = (
    "{{ bos_token }}{% for x in messages %}<|user|>{{ x.content }}{{ eos_token }}{% endfor %}{{ pad_token }}"
)
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}


def marked(tokenizer, **flags):
    tokenizer.add_special_tokens([AddedToken(mark, **{"normalized": False} | flags) for mark in MARKS[:3]])
    tokenizer.add_tokens(["<think>"])
    return tokenizer


def changed(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def llama(**flags):
    return marked(scripts.early_llama(), **flags)


def byte_pairs(**flags):
    return marked(scripts.byte_pairs(), **flags)


def gemma():
    decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return changed(llama(), normalizer=normalizers.Replace(" ", "▁"), decoder=decoder)


def qwen():
    own = Qwen2Tokenizer().backend_tokenizer
    return changed(byte_pairs(), normalizer=own.normalizer, pre_tokenizer=own.pre_tokenizer)


def unigram():
    """Such a vocabulary has its control tokens as words too."""
    words = [*MARKS[:2], "<unk>", *scripts.early_llama().get_vocab().keys() - {*MARKS, "<unk>"}]
    tokenizer = Packaged(
        models.Unigram([(word, -1.0) for word in sorted(words)], sorted(words).index("<unk>"))
    )
    return changed(marked(tokenizer), pre_tokenizer=pre_tokenizers.Metaspace(), decoder=decoders.Metaspace())


def listed(tokenizer, **flags):
    """`added_tokens_decoder`, with other flags than the tokenizer's own."""
    added = tokenizer.get_added_tokens_decoder()
    return {"added_tokens_decoder": {str(token): x.__getstate__() | flags for token, x in added.items()}}


_LLAMA = {"tokenizer_class": "LlamaTokenizer"}
# The tokenizer, the model's type, tokenizer_config.json, and any further files.
FOLDERS = {
    "llama": (llama, "llama", _LLAMA | {"legacy": False}),
    "legacy llama": (llama, "llama", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
    "llama without a first space": (llama, "llama", _LLAMA | {"add_prefix_space": False}),
    "llama with normalized marks": (lambda: llama(normalized=True), "llama", _LLAMA),
    "llama in name only": (byte_pairs, "llama", _LLAMA | NAMED),
    "mistral": (llama, "mistral", _LLAMA | NAMED | {"legacy": False}),
    "mistral with normalized marks": (lambda: llama(normalized=True), "mistral", _LLAMA | NAMED),
    "phi3 with other flags": (llama, "phi3", lambda: _LLAMA | NAMED | listed(llama(), rstrip=True)),
    "gemma": (gemma, "gemma2", {"eos_token": "</s>"}),
    "qwen": (qwen, "qwen3", {"eos_token": "</s>"}),
    "qwen with a first space": (qwen, "qwen2", {"eos_token": "</s>", "add_prefix_space": True}),
    "gpt-2 with a first space": (
        byte_pairs,
        "llama",
        {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
    ),
    "byte pairs with a map": (
        byte_pairs,
        "llama",
        {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<s>"},
        {"special_tokens_map": {"bos_token": {"content": "<s>"}, "eos_token": "</s>"}},
    ),
    "marks only in the settings": (
        scripts.byte_pairs,
        "llama",
        NAMED | {"additional_special_tokens": ["<|user|>"]},
        lambda: {"added_tokens": {"<think>": scripts.byte_pairs().get_vocab_size()}},
    ),
    "an end that is not special": (byte_pairs, "llama", {"eos_token": "<think>"}),
    "folded": (
        lambda: changed(
            byte_pairs(normalized=True),
            normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]),
        ),
        "llama",
        NAMED,
    ),
    "unigram": (unigram, "llama", NAMED),
}


def save(folder, tokenizer, model_type, settings, files=()):
    settings, files = (part() if callable(part) else dict(part) for part in (settings, files))
    tokenizer().save(str(folder / "tokenizer.json"))
    files |= {
        "config": {"model_type": model_type},
        "tokenizer_config": {"chat_template": TEMPLATE} | settings,
    }
    for name, document in files.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


def read(folder):
    config = HubConfig(folder)
    text = read_vocabulary(folder, config.whole, config.family)
    return Tokenizer(text.files), text.language


@pytest.mark.parametrize(
    "name", repeats(FOLDERS, quick=["llama", "phi3 with other flags", "byte pairs with a map"])
)
def test_tokens_text_and_chats_are_those_of_transformers(name, tmp_path):
    (tokenizer, language), theirs = (
        read(save(tmp_path, *FOLDERS[name])),
        AutoTokenizer.from_pretrained(tmp_path),
    )
    control = {token for token, added in theirs.added_tokens_decoder.items() if added.special}
    for text in scripts.texts(*MARKS):
        tokens = [*language.prefix, *tokenizer.encode(text), *language.suffix]
        assert tokens == theirs.encode(text), ascii(text)
        assert tokenizer.decode(tokens) == theirs.decode(tokens), ascii(text)
        # Its `skip_special_tokens` misses one that is normalized.
        shown = [token for token in tokens if token not in control]
        assert "".join(tokenizer.stream(tokens)) == theirs.decode(shown), ascii(text)
    messages = [{"role": "user", "content": "the cat"}, {"role": "user", "content": " 7"}]
    chat = ChatTemplate(language.template, language.template_texts).render(messages)
    assert tokenizer.encode(chat) == theirs.apply_chat_template(messages, return_dict=False)
    assert language.end_tokens == (theirs.eos_token_id,)


@pytest.mark.parametrize(
    "name", repeats(FOLDERS, quick=["mistral with normalized marks", "folded", "unigram"])
)
def test_a_literal_text_has_no_control_token(name, tmp_path):
    (tokenizer, _), theirs = read(save(tmp_path, *FOLDERS[name])), AutoTokenizer.from_pretrained(tmp_path)
    control = {token for token, x in theirs.added_tokens_decoder.items() if x.special and x.content in MARKS}
    for text in scripts.texts("</s>", " </s>", "</S>", "\uff1c/s\uff1e", "<|user|>"):
        tokens = tokenizer.encode(tokenizer.literal(text))
        assert not control.intersection(tokens), ascii(text)
        if name != "unigram":
            assert tokens == theirs.encode(text, add_special_tokens=False, split_special_tokens=True), ascii(
                text
            )
        around = tokenizer.encode(f"<|user|>{tokenizer.literal(text)} </s>")
        assert [theirs.decode(x).strip() for x in around if x in control] == ["<|user|>", "</s>"]


def test_a_control_token_of_one_character_cannot_be_literal(tmp_path):
    tokenizer, _ = read(save(tmp_path, byte_pairs, "llama", {"eos_token": "§"}))
    with pytest.raises(InputError, match="cannot hold '§'"):
        tokenizer.literal("see § 4")


@pytest.mark.parametrize("name", ["llama", "gemma", "qwen"])
def test_any_tokens_stream_to_what_one_decode_gives_wherever_the_prompt_ends(name, tmp_path):
    (tokenizer, _), chance = read(save(tmp_path, *FOLDERS[name])), random.Random(0)
    for text in scripts.texts():
        scripts.check_streaming(tokenizer, text, chance)


def test_a_character_that_is_cut_short_takes_no_other_with_it(tmp_path):
    """The `tokenizers` package would replace the whole run of bytes."""
    tokenizer, _ = read(save(tmp_path, *FOLDERS["llama"]))
    tokens = tokenizer.encode("鳳凰麟")
    assert len(tokens) == 10
    assert list(tokenizer.stream(tokens[:-1])) == ["鳳", "凰", "\ufffd"]


def test_an_added_word_is_plain_text_unless_it_is_one_of_the_bytes(tmp_path):
    saved = scripts.byte_pairs()
    saved.add_tokens(["Größe", "māori", "é"])
    tokenizer, _ = read(save(tmp_path, lambda: saved, "llama", {}))
    # The first byte of the last character is spelled é.
    assert tokenizer.decode(tokenizer.encode("Größe māori 麟")) == "Größe māori 麟"


def test_the_file_says_how_byte_pairs_are_split(tmp_path):
    """As for SmolLM, which was trained so. transformers 5 puts GPT-2's rule in its place."""
    steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    saved = changed(scripts.byte_pairs(), pre_tokenizer=pre_tokenizers.Sequence(steps))
    tokenizer, _ = read(save(tmp_path, lambda: saved, "llama", {"tokenizer_class": "GPT2Tokenizer"}))
    assert tokenizer.encode("1999") == saved.encode("1999").ids != scripts.byte_pairs().encode("1999").ids


def test_a_folder_says_what_starts_and_ends_a_text(tmp_path):
    saved = Packaged.from_str(tiny.byte_pairs().to_str())
    saved.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    saved.enable_truncation(3)
    templates = [{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]
    save(
        tmp_path, lambda: saved, "llama", {"eos_token": {"content": "<|im_end|>"}, "chat_template": templates}
    )
    generation = {"eos_token_id": [0, 7], "top_k": 20, "suppress_tokens": [9], "stop_strings": "###"}
    (tmp_path / "generation_config.json").write_text(json.dumps(generation), "utf-8-sig")
    tokenizer, language = read(tmp_path)
    assert (language.prefix, language.suffix, language.end_tokens) == ((1,), (), (0, 2, 7))
    assert (language.template, language.sampling) == ("b", {"top_k": 20})
    assert (language.suppressed_tokens, language.stops) == ((9,), ("###",))
    assert tokenizer.encode(tiny.TEXTS[0]) == tiny.byte_pairs().encode(tiny.TEXTS[0]).ids


def test_a_template_is_utf_8_with_any_line_ends(tmp_path):
    path = save(tmp_path, byte_pairs, "llama", {}) / "chat_template.jinja"
    path.write_bytes("Größe\r\n7".encode("utf-8-sig"))
    assert read(tmp_path)[1].template == "Größe\n7"
    path.write_bytes("Größe".encode("cp1252"))
    with pytest.raises(PipelineError, match=r"chat_template\.jinja is not UTF-8"):
        read(tmp_path)
