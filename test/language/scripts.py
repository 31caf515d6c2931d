"""Random text in many scripts, and vocabularies that were trained on it."""

import functools
import io
import json
import os
import random
import unicodedata

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

# Set this to try more texts.
COUNT = int(os.environ.get("PIPELINE_TEST_TEXTS", 300))
_BLOCKS = {
    "ASCII": (0x20, 0x7E),
    "control": (0x00, 0x1F),
    "Latin-1": (0x7F, 0xFF),
    "Latin extended": (0x100, 0x24F),
    "modifiers and accents": (0x2B0, 0x36F),
    "Greek and Cyrillic": (0x370, 0x4FF),
    "Hebrew and Arabic": (0x590, 0x6FF),
    "Devanagari to Tamil": (0x900, 0xBFF),
    "Thai": (0xE00, 0xE7F),
    "Hangul jamo": (0x1100, 0x11FF),
    "spaces and punctuation": (0x2000, 0x206F),
    "numbers and symbols": (0x2070, 0x22FF),
    "kana": (0x3000, 0x30FF),
    "Han": (0x4E00, 0x9FFF),
    "Hangul": (0xAC00, 0xD7A3),
    "full width": (0xFF00, 0xFFFD),
    "emoji": (0x1F300, 0x1F64F),
    "any": (0, 0x2FFFF),
}
_SPELLED = """
    the cat CAT camelCase HTTPServer 's 'S 'll 'LL 're 'Ve 'd 't 7 42 1999 1234567 . , ... $ + / // ` ~
    ÉCOLE Größe привет приветМир नमस्ते दुनिया ที่นี่ كَتَبَ 鸳鸯鹦 ٣٤٥ ½ ❤️ 👨‍👩‍👧 \u2581 \ufdd0 \ufffd
"""
_WORDS = [
    *_SPELLED.split(),
    unicodedata.normalize("NFD", "한국어"),
    unicodedata.normalize("NFD", "café"),
    *(" ", " ", " ", " ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n", "\u00a0", "\u3000", "\u0085"),
]


@functools.cache
def _characters(first, last):
    """Each library has its own version of Unicode, so these are those of Python's, which is the oldest."""
    return [x for x in map(chr, range(first, last + 1)) if unicodedata.category(x) not in ("Cn", "Cs")]


@functools.cache
def texts(*marks):
    """`marks` are further words, such as control tokens."""
    chance = random.Random(0)

    def word():
        if chance.random() < 0.35:
            block = _characters(*chance.choice(list(_BLOCKS.values())))
            return "".join(chance.choices(block, k=chance.randint(1, 4)))
        return chance.choice(marks if marks and chance.random() < 0.2 else _WORDS)

    return ["".join(word() for _ in range(chance.randrange(14))) for _ in range(COUNT)]


@functools.cache
def _byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "max_token_length": 12}
    tokenizer.train_from_iterator(
        texts(), trainers.BpeTrainer(vocab_size=10 * COUNT, show_progress=False, **options)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.to_str()


def byte_pairs():
    """Its merges cross words, so that another way of splitting a text gives other tokens."""
    return Tokenizer.from_str(_byte_pairs())


@functools.cache
def sentence_pieces(adds_space=True):
    """Rare characters fall back to bytes."""
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts()[:300]),
        model_writer=saved,
        model_type="bpe",
        vocab_size=2200,
        character_coverage=0.98,
        required_chars="</s>",
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=adds_space,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())


@functools.cache
def _fallback_model():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    options = {"limit_alphabet": 150, "initial_alphabet": list("</s>"), "special_tokens": special}
    tokenizer.train_from_iterator(
        texts(), trainers.BpeTrainer(vocab_size=700, show_progress=False, **options)
    )
    return json.loads(tokenizer.to_str())["model"]


def early_llama():
    """As Llama 2's was saved, less the added tokens: a normalizer puts a space before each stretch."""
    saved = _fallback_model()
    options = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    tokenizer = Tokenizer(models.BPE(saved["vocab"], list(map(tuple, saved["merges"])), **options))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def check_streaming(tokenizer, text, chance):
    """Streamed from any place, even broken tokens give what one decode gives."""
    tokens = tokenizer.encode(text)
    # Single bytes, which break the characters that they land in.
    for _ in range(chance.randrange(3)):
        tokens.insert(chance.randint(0, len(tokens)), chance.randrange(3, 256))
    whole, cut = tokenizer.decode(tokens), chance.randint(0, len(tokens))
    assert "".join(tokenizer.stream(tokens)) == whole
    prompt, reply = tokenizer.decode(tokens[:cut]), "".join(tokenizer.stream(tokens[cut:], tokens[:cut]))
    # A character that the prompt leaves unfinished belongs to the reply.
    assert whole.endswith(reply) and prompt.startswith(before := whole.removesuffix(reply)), ascii(whole)
    assert prompt.removeprefix(before) in ("", "\ufffd", "\ufffd\ufffd")
