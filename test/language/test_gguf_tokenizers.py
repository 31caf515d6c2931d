"""GGUF's vocabularies on random text, against the programs that made them and against llama.cpp."""

import random
import re
import unicodedata
from pathlib import Path

import pytest
from gguf import TokenType
from tokenizers import Regex, normalizers, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from language import conversion, llama_cpp, scripts
from pipeline import CompileError
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm import gguf_roles, gguf_vocabulary
from pipeline._text.tokenizer import Tokenizer

_CAPITALS, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def cased(digits, ending=""):
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{_CAPITALS}{x}{_SMALL}{y}{ending}" for x, y in ("*+", "+*")]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"])


def split_by(pattern):
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return [pre_tokenizers.Split(Regex(pattern), "isolated"), as_bytes]


# The pre-tokenizers of the makers' own files, and whether a word that is a token skips the merges.
MAKERS = {
    "gpt-2": ([pre_tokenizers.ByteLevel(add_prefix_space=False)], False),
    "smollm": ([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)], False),
    "qwen2": (split_by(PRETOKENIZE_REGEX), False),
    "dbrx": (split_by(TikTokenConverter().pattern), False),
    "llama-bpe": (split_by(TikTokenConverter().pattern), True),
    "tekken": (split_by(cased(r"\p{N}")), True),
    "pixtral": (split_by(cased(r"\p{N}")), True),
    "gpt-4o": (split_by(cased(r"\p{N}{1,3}", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?")), False),
}
ADDED = {
    "<|im_end|>": TokenType.CONTROL,
    "<think>": TokenType.USER_DEFINED,
    "Größe": TokenType.USER_DEFINED,
    "māori": TokenType.USER_DEFINED,
    "[PAD7]": TokenType.UNUSED,
}


def byte_pairs(pre="qwen2"):
    return conversion.byte_pair_settings(scripts.byte_pairs(), pre) | {"tokenizer.ggml.eos_token_id": 0}


def pieces(adds_space=True):
    return conversion.piece_settings(scripts.sentence_pieces(adds_space), adds_space)


def with_tokens(values, added):
    """Those that the vocabulary has already change their type."""
    texts = values["tokenizer.ggml.tokens"]
    types = dict(zip(texts, values["tokenizer.ggml.token_type"], strict=True)) | added
    values = values | {
        "tokenizer.ggml.tokens": list(types),
        "tokenizer.ggml.token_type": list(map(int, types.values())),
    }
    if scores := values.get("tokenizer.ggml.scores"):
        values["tokenizer.ggml.scores"] = scores + [-1000.0] * (len(types) - len(texts))
    return values


def read(values):
    text = gguf_vocabulary.read_vocabulary(Settings(values, Path("model.gguf")))
    return Tokenizer(text.files, text.language.shown_control), text.language


def texts_of(values, tokens):
    return {values["tokenizer.ggml.tokens"][token] for token in tokens}


@pytest.mark.parametrize("pre", MAKERS)
def test_byte_pairs_are_split_as_their_makers_do_and_decode_to_the_text(pre):
    (tokenizer, _), maker, (steps, takes_words) = read(byte_pairs(pre)), scripts.byte_pairs(), MAKERS[pre]
    maker.pre_tokenizer, maker.model.ignore_merges = pre_tokenizers.Sequence(steps), takes_words
    for text in scripts.texts():
        tokens = tokenizer.encode(text)
        assert tokens == maker.encode(text).ids, ascii(text)
        assert tokenizer.decode(tokens) == "".join(tokenizer.stream(tokens)) == text


@pytest.mark.parametrize("adds_space", [True, False])
def test_pieces_are_sentencepieces(adds_space):
    (tokenizer, _), maker = read(pieces(adds_space)), scripts.sentence_pieces(adds_space)
    for text in scripts.texts():
        tokens = tokenizer.encode(text)
        assert tokens == maker.encode(text), ascii(text)
        assert tokenizer.decode(tokens) == "".join(tokenizer.stream(tokens)) == maker.decode(tokens)


@pytest.mark.parametrize("pre", ["tekken", "pixtral", "gpt-4o"])
def test_vowel_signs_stay_in_their_word(pre):
    maker = scripts.byte_pairs()
    maker.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    expected = [token for word in ("नमस्ते", " दुनिया") for token in maker.encode(word).ids]
    assert read(byte_pairs(pre))[0].encode("नमस्ते दुनिया") == expected


@pytest.mark.parametrize("vocabulary", [byte_pairs, pieces])
def test_text_is_composed_only_if_the_file_says_so(vocabulary):
    plain, composing = (read(vocabulary() | {"tokenizer.ggml.normalizer.nfc": x})[0] for x in (False, True))
    for text in scripts.texts():
        assert composing.encode(text) == plain.encode(normalizers.NFC().normalize_str(text)), ascii(text)
    decomposed = unicodedata.normalize("NFD", "한국어")
    assert composing.encode(decomposed) == plain.encode("한국어") != plain.encode(decomposed)


def test_a_space_may_go_only_before_the_whole_text():
    once, _ = read(pieces() | {"tokenizer.ggml.metaspace.prepend_scheme": "first"})
    spaced, bare = (
        scripts.sentence_pieces().encode,
        read(pieces() | {"tokenizer.ggml.add_space_prefix": False})[0].encode,
    )
    assert once.encode("cat</s>cat") == once.encode(" cat</s>cat") == [*spaced("cat"), 2, *bare("cat")]
    assert once.decode(once.encode("cat</s> cat")) == "cat</s> cat"


@pytest.mark.parametrize(
    ("key", "value"),
    [("normalizer.lowercase", True), ("metaspace.prepend_scheme", "always")],
)
def test_a_setting_that_would_change_the_text_is_refused(key, value):
    with pytest.raises(CompileError, match=key):
        read(byte_pairs() | {f"tokenizer.ggml.{key}": value})


def test_a_file_may_suppress_tokens():
    assert read(byte_pairs() | {"tokenizer.ggml.suppress_tokens": [5, -1]})[1].suppressed_tokens == (5,)


def test_of_equal_scores_the_leftmost_wins():
    texts = ["<unk>", "<s>", "</s>", "a", "b", "c", "bc", "ab"]
    values = {"model": "llama", "tokens": texts, "add_space_prefix": False}
    tokenizer, _ = read({f"tokenizer.ggml.{key}": value for key, value in values.items()})
    assert [texts[token] for token in tokenizer.encode("abc?")] == ["ab", "c", "<unk>"]


@pytest.mark.parametrize("vocabulary", [byte_pairs, pieces])
def test_an_added_word_is_plain_text_and_an_unused_token_is_none(vocabulary):
    values = with_tokens(vocabulary(), ADDED)
    tokenizer, words = read(values)[0], values["tokenizer.ggml.tokens"]
    cat = tokenizer.encode("the cat")[len(tokenizer.encode("the")) :]
    said = [*map(words.index, ADDED), *cat]
    assert "".join(tokenizer.stream(said)) == "<think>Größemāori cat"


@pytest.mark.parametrize("vocabulary", [byte_pairs, pieces])
def test_a_control_tokens_text_is_that_token_unless_it_is_made_literal(vocabulary):
    # With these, merges lead to the control token too.
    parts = dict.fromkeys(["</", "s>"], TokenType.NORMAL)
    values = with_tokens(vocabulary(), parts | {"</s>": TokenType.CONTROL})
    tokenizer, mark = read(values)[0], values["tokenizer.ggml.tokens"].index("</s>")
    for text in scripts.texts("</s>"):
        text = text.replace("\u2581", " ")
        tokens, literal = tokenizer.encode(text), tokenizer.encode(tokenizer.literal(text))
        assert (tokens.count(mark), literal.count(mark)) == (text.count("</s>"), 0)
        assert tokenizer.decode(tokens) == "".join(tokenizer.stream(literal)) == text


@pytest.mark.parametrize("vocabulary", [byte_pairs, pieces])
def test_any_tokens_stream_to_what_one_decode_gives_wherever_the_prompt_ends(vocabulary):
    (tokenizer, _), chance = read(vocabulary()), random.Random(0)
    for text in scripts.texts():
        scripts.check_streaming(tokenizer, text, chance)


@pytest.mark.parametrize(
    ("added", "ends"),
    [
        (["<eos>", "</s>", "<|return|>", "<|end|>"], ["<eos>", "</s>", "<|return|>", "<|end|>"]),
        (
            ["<|fim_middle|>", "<|file_sep|>", "<|repo_name|>", "<|fim_pad|>"],
            ["<|file_sep|>", "<|repo_name|>", "<|fim_pad|>"],
        ),
        (["<|return|>", "<|call|>", "<|end|>", "<|start|>"], ["<|return|>", "<|call|>"]),
    ],
    ids=["chat", "code", "messages"],
)
def test_end_tokens_are_known_by_their_text(added, ends):
    values = with_tokens(byte_pairs(), dict.fromkeys(added, TokenType.CONTROL))
    assert texts_of(values, read(values)[1].end_tokens) == {"!", *ends}


def test_an_end_token_may_be_named_and_htmls_tag_is_none():
    values = with_tokens(byte_pairs(), {"</s>": TokenType.USER_DEFINED}) | {
        "tokenizer.ggml.fim_sep_token_id": 1
    }
    assert texts_of(values, read(values)[1].end_tokens) == {"!", '"'}


def ask_llama_cpp(values, network, folder, texts=()):
    architecture, own, tensors = conversion.as_gguf(network)
    model = {key: value for key, value in own.items() if not key.startswith("tokenizer.")}
    path = conversion.write_gguf(folder / "model.gguf", architecture, model | values, tensors)
    return llama_cpp.read_vocabulary(path, texts)


def pieces_with_ties():
    values = pieces()
    return values | {"tokenizer.ggml.scores": [score // 16 for score in values["tokenizer.ggml.scores"]]}


VOCABULARIES = {
    "pieces": pieces,
    "pieces without a first space": lambda: pieces(False),
    "pieces with ties": pieces_with_ties,
    "pieces of Phi-3": lambda: (
        with_tokens(pieces(), {"<|endoftext|>": TokenType.CONTROL}) | {"general.name": "Phi-3"}
    ),
    # The pinned release splits Pixtral's as Llama 3's.
    **{pre: lambda pre=pre: byte_pairs(pre) for pre in gguf_vocabulary.SPLITTINGS if pre != "pixtral"},
}


@pytest.mark.models
@pytest.mark.parametrize("name", VOCABULARIES)
def test_tokens_and_their_text_are_llama_cpps(name, network, tmp_path):
    values, texts = with_tokens(VOCABULARIES[name](), ADDED), scripts.texts("</s>", *ADDED)
    if name in ("tekken", "gpt-4o"):
        # llama.cpp knows no marks here, and the case of ASCII letters only.
        texts = [
            "".join(x for x in text if x.isascii() or not re.match("M|L[ult]", unicodedata.category(x)))
            for text in texts
        ]
    (tokenizer, language), theirs = read(values), ask_llama_cpp(values, network, tmp_path, texts)
    for text, expected in zip(texts, theirs.tokens, strict=True):
        assert [*language.prefix, *tokenizer.encode(text)] == expected, ascii(text)
    for tokens in (*theirs.tokens, range(len(theirs.pieces))):
        expected = b"".join(theirs.pieces[token] for token in tokens).decode(errors="replace")
        assert "".join(tokenizer.stream(tokens, tokenizer.encode("a"))) == expected


# The pinned release does not know these yet.
_NEWER = {"<|ifm|im_end|>", "<|eot|>", "[e~["}


@pytest.mark.models
@pytest.mark.parametrize("kind", [TokenType.CONTROL, TokenType.USER_DEFINED])
def test_tokens_have_the_roles_that_llama_cpp_gives_them(kind, network, tmp_path):
    # It gives each role of a code model to one token only.
    singly = [[word] for word in (gguf_roles._END_OF_FILE + gguf_roles._INFILL).split()]
    turns = sorted({*gguf_roles._END_OF_TURN.split(), *gguf_roles._MESSAGE_MARKS.split()} - _NEWER)
    for words in (turns, ["<|end|>", "<|return|>", "<|other|>"], *singly):
        values = with_tokens(conversion.byte_pair_settings(), dict.fromkeys(words, kind))
        (tokenizer, language), theirs = read(values), ask_llama_cpp(values, network, tmp_path)
        assert texts_of(values, language.end_tokens) == texts_of(values, theirs.ends)
        for token in map(values["tokenizer.ggml.tokens"].index, words):
            assert "".join(tokenizer.stream([token])).encode() == theirs.pieces[token], words
