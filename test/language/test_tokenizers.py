"""Vocabularies from GGUF and from folders, against the programs that made them and against llama.cpp."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer as Packaged
from tokenizers import processors

from language import conversion, llama_cpp, tiny
from pipeline._frontends.llm import gguf_vocabulary, hub_vocabulary
from pipeline._frontends.llm.settings import Settings
from pipeline._generate.streaming import texts_of, until
from pipeline._generate.tokenizer import Tokenizer

ALL_TEXT = "".join(tiny.TEXTS)
SHUFFLED = st.lists(st.sampled_from([*ALL_TEXT, *ALL_TEXT.split(), "    "]), max_size=20).map("".join)


def from_gguf(values):
    text = gguf_vocabulary.read_text(Settings(values, Path("model.gguf")))
    return text, Tokenizer(text.files)


@pytest.mark.parametrize("kind", ["pieces", "pieces without a first space", "byte pairs"])
def test_tokens_are_those_of_the_vocabularys_maker_and_decode_to_the_text(kind):
    is_pieces, adds_space = kind != "byte pairs", kind == "pieces"
    _, tokenizer = from_gguf(
        conversion.piece_settings(adds_space) if is_pieces else conversion.byte_pair_settings()
    )

    @settings(max_examples=60)
    @given(st.sampled_from(tiny.TEXTS) | SHUFFLED)
    def check(text):
        tokens = tokenizer.encode(text)
        assert tokens == (
            tiny.sentence_pieces(adds_space).encode(text) if is_pieces else tiny.byte_pairs().encode(text).ids
        )
        pieces = list(texts_of(tokens, lambda some: tokenizer.decode(some, shows_control=False)))
        assert "".join(pieces) == tokenizer.decode(tokens, shows_control=True) == text

    check()


def test_of_equal_scores_the_leftmost_wins():
    texts = ["<unk>", "<s>", "</s>", "a", "b", "c", "bc", "ab"]
    values = {"model": "llama", "tokens": texts, "add_space_prefix": False}
    _, tokenizer = from_gguf({f"tokenizer.ggml.{key}": value for key, value in values.items()})
    assert [texts[token] for token in tokenizer.encode("abc?")] == ["ab", "c", "<unk>"]


@pytest.mark.parametrize(
    ("values", "mark"), [(conversion.piece_settings, "</s>"), (conversion.byte_pair_settings, "<|im_end|>")]
)
def test_a_control_tokens_text_is_that_token_unless_it_is_made_literal(values, mark):
    _, tokenizer = from_gguf(values())
    text = f"the cat{mark} sat{mark}{mark}"
    tokens, literal = tokenizer.encode(text), tokenizer.encode(tokenizer.literal(text))
    assert (tokens.count(2), literal.count(2)) == (3, 0)
    assert (
        tokenizer.decode(tokens, shows_control=True) == tokenizer.decode(literal, shows_control=False) == text
    )


def test_a_folder_says_what_starts_and_ends_a_text(tmp_path):
    saved = Packaged.from_str(tiny.byte_pairs().to_str())
    saved.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    saved.enable_truncation(3)
    saved.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [0, 7], "top_k": 20}', "utf-8-sig")
    templates = '[{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]'
    config = f'{{"eos_token": {{"content": "<|im_end|>"}}, "chat_template": {templates}}}'
    (tmp_path / "tokenizer_config.json").write_text(config)
    text = hub_vocabulary.read_text(tmp_path, Settings({"eos_token_id": 9}, tmp_path))
    language = text.language
    assert (language.prefix, language.suffix, language.end_tokens) == ((1,), (), (0, 2, 7))
    assert (language.template, language.sampling) == ("b", {"top_k": 20})
    assert Tokenizer(text.files).encode(ALL_TEXT) == tiny.byte_pairs().encode(ALL_TEXT).ids


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        (["a#", "#b", "#", "##c"], ["###"], ["a", "##b"]),
        (["one", " two."], ["two.", " t"], ["one"]),
        (["ab", "c"], ["cd"], ["ab", "c"]),
        (["stop"], ["stop"], []),
    ],
)
def test_text_ends_before_a_stop_string_and_waits_only_while_one_might_start(pieces, stops, expected):
    assert list(until(pieces, stops)) == expected


def _pieces_with_ties():
    values = conversion.piece_settings()
    return values | {"tokenizer.ggml.scores": [score // 16 for score in values["tokenizer.ggml.scores"]]}


VOCABULARIES = {
    "pieces": conversion.piece_settings,
    "pieces without a first space": lambda: conversion.piece_settings(False),
    "pieces with ties": _pieces_with_ties,
    **{
        pre: lambda pre=pre: conversion.byte_pair_settings(tiny.byte_pairs(1000), pre)
        for pre in gguf_vocabulary.SPLITTINGS
    },
}


@pytest.mark.models
@pytest.mark.parametrize("name", VOCABULARIES)
def test_tokens_are_llama_cpps(name, network, tmp_path):
    values = VOCABULARIES[name]()
    architecture, own, tensors = conversion.as_gguf(network)
    model = {key: value for key, value in own.items() if not key.startswith("tokenizer.")}
    path = conversion.write_gguf(tmp_path / "model.gguf", architecture, model | values, tensors)
    found, tokenizer = from_gguf(values)
    for text in (
        ALL_TEXT,
        "<|im_start|>".join(tiny.TEXTS) + "</s> a</s>b",
        "".join(reversed(ALL_TEXT)),
        tiny.CORPUS[3],
    ):
        assert [*found.language.prefix, *tokenizer.encode(text)] == llama_cpp.tokenize(path, text)
