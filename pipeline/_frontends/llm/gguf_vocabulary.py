"""A GGUF file's vocabulary, as a tokenizer that gives llama.cpp's tokens."""

import json
from typing import Any, NamedTuple

from gguf import TokenType

from pipeline._artifact.language import PIECES_FILE, TOKENIZER_FILE, Language, Pieces
from pipeline._frontends.llm.checkpoint import Text, recommended_sampling
from pipeline._frontends.llm.settings import Settings
from pipeline_errors import ModelError


class _Splitting(NamedTuple):
    """How BPE cuts a text into words: by each of the patterns in turn."""

    patterns: tuple[str, ...]
    # A word that is a token needs no merges. Such vocabularies also start a text with BOS, by default.
    takes_whole_words: bool = False


_CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp knows the case of ASCII letters only.
_UPPER, _LOWER = r"[\p{L}&&[^a-z]]", r"[\p{L}&&[^A-Z]]"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff&&\\S]+"


def _words(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: str, ending: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


# By `tokenizer.ggml.pre`.
SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "default": _Splitting((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]")),
        "gpt-2 phi-2 mpt olmo": _Splitting((_GPT2,)),
        "smollm starcoder refact command-r minerva-7b": _Splitting((r"\p{N}", _GPT2)),
        "llama-bpe llama3 llama-v3 falcon3 pixtral": _Splitting((_words(r"\p{N}{1,3}"),), True),
        "dbrx smaug-bpe": _Splitting((_words(r"\p{N}{1,3}"),)),
        "qwen2 deepseek-r1-qwen stablelm2 megrez": _Splitting((_words(r"\p{N}"),)),
        "tekken": _Splitting((_cased_words(r"\p{N}"),), True),
        "gpt-4o": _Splitting((_cased_words(r"\p{N}{1,3}", f"(?:{_CONTRACTION})?"),)),
        "deepseek-coder": _Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    }.items()
    for name in names.split()
}
# These end a reply whatever the file says, since many files name only one of their end tokens.
_END_TEXTS = {
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<EOT>",
}
_SAMPLING = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def read_text(file: Settings) -> Text:
    settings = file.under("tokenizer.ggml.")
    if (kind := settings.text("model", "none")) in ("none", "no_vocab"):
        return Text()
    settings.expect("model", "llama", "gpt2")
    texts = settings.items("tokens", str)
    types = _one_each(settings, "token_type", int, len(texts), TokenType.NORMAL)
    ends = [token for token, text in enumerate(texts) if text in _END_TEXTS]
    control = sorted(
        {*ends, *(n for n, x in enumerate(types) if x in (TokenType.CONTROL, TokenType.UNKNOWN))}
    )
    whole = sorted({*control, *(n for n, x in enumerate(types) if x == TokenType.USER_DEFINED)})
    marks = _marks(settings, {"unknown": 0, "bos": 1, "eos": 2} if kind == "llama" else {}, len(texts))
    if kind == "llama":
        pieces = Pieces(
            texts,
            _one_each(settings, "scores", float, len(texts), 0.0),
            tuple(whole),
            tuple(control),
            marks.get("unknown", 0),
            settings.flag("add_space_prefix", True),
            _stripping(file.text("general.name", ""), texts, whole),
        )
        files, starts_by_default = {PIECES_FILE: _saved(vars(pieces))}, True
    else:
        settings.expect("pre", "", *SPLITTINGS)
        splitting = SPLITTINGS[settings.text("pre", "") or "default"]
        tokenizer = _byte_pairs(texts, settings.items("merges", str), whole, set(control), splitting)
        files, starts_by_default = {TOKENIZER_FILE: _saved(tokenizer)}, splitting.takes_whole_words

    def added(name: str, default: bool) -> tuple[int, ...]:
        return (marks[name],) if settings.flag(f"add_{name}_token", default) and name in marks else ()

    language = Language(
        prefix=added("bos", starts_by_default),
        suffix=added("eos", False),
        chat_prefix=added("bos", starts_by_default),
        end_tokens=tuple(sorted({*ends, *(marks[name] for name in ("eos", "eot", "eom") if name in marks)})),
        template=file.text("tokenizer.chat_template", ""),
        template_texts={f"{name}_token": texts[marks[name]] for name in ("bos", "eos") if name in marks},
        sampling=recommended_sampling(file.under("general.sampling."), _SAMPLING),
    )
    return Text(files, len(texts), language)


def _one_each(settings: Settings, key: str, kind: type, count: int, default: object) -> list[Any]:
    values = settings.items(key, kind, default=[default] * count)
    if len(values) != count:
        raise ModelError(f"{settings.source} has {count} tokens, but {len(values)} of tokenizer.ggml.{key}")
    return values


def _marks(settings: Settings, defaults: dict[str, int], count: int) -> dict[str, int]:
    """The tokens that have a role. As in llama.cpp, one that is out of range is passed over."""
    names = ("unknown", "bos", "eos", "eot", "eom")
    given = {name: settings.count(f"{name}_token_id", count, least=-1) for name in names}
    return {name: token for each in (defaults, given) for name, token in each.items() if 0 <= token < count}


def _stripping(model_name: str, texts: list[str], whole: list[int]) -> tuple[int, ...]:
    """GGUF has no place for Phi-3's `rstrip`, so llama.cpp goes by the model's name."""
    if not any(name in model_name.lower() for name in ("phi-3", "phi3")):
        return ()
    return tuple(token for token in whole if texts[token] not in ("<unk>", "<s>", "<|endoftext|>"))


def _byte_pairs(
    texts: list[str], merges: list[str], whole: list[int], control: set[int], splitting: _Splitting
) -> dict[str, Any]:
    """What the `tokenizers` package would save."""
    ids = {text: token for token, text in enumerate(texts)}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    pairs = (merge.partition(" ") for merge in merges)
    return {
        "added_tokens": [{"id": x, "content": texts[x], "special": x in control, **plain} for x in whole],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "decoder": as_bytes,
        "model": {
            "type": "BPE",
            "ignore_merges": splitting.takes_whole_words,
            "vocab": ids,
            "merges": [f"{a} {b}" for a, _, b in pairs if a in ids and b in ids and a + b in ids],
        },
    }


def _saved(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
