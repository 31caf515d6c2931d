"""A GGUF file's vocabulary, as a tokenizer. Where the file is silent, llama.cpp's practice holds."""

import json
from typing import Any, NamedTuple

from gguf import TokenType

from pipeline._artifact.language import PIECES_FILE, TOKENIZER_FILE, Language, Pieces
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.checkpoint import Vocabulary, recommended_sampling, suppressed_tokens
from pipeline._frontends.llm.gguf_roles import Roles
from pipeline_errors import ModelError


class _Splitting(NamedTuple):
    """How BPE cuts a text into words: by each of the patterns in turn."""

    patterns: tuple[str, ...]
    # A word that is a token needs no merges. Such vocabularies also start a text with BOS, by default.
    takes_whole_words: bool = False


_CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
# As the makers of these vocabularies have them. llama.cpp knows the case of ASCII letters only.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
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
        "llama-bpe llama3 llama-v3 falcon3": _Splitting((_words(r"\p{N}{1,3}"),), True),
        "dbrx smaug-bpe": _Splitting((_words(r"\p{N}{1,3}"),)),
        "qwen2 deepseek-r1-qwen stablelm2 megrez": _Splitting((_words(r"\p{N}"),)),
        "tekken pixtral": _Splitting((_cased_words(r"\p{N}"),), True),
        "gpt-4o": _Splitting((_cased_words(r"\p{N}{1,3}", f"(?:{_CONTRACTION})?"),)),
        "deepseek-coder": _Splitting((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    }.items()
    for name in names.split()
}
_SAMPLING = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def read_vocabulary(file: Settings) -> Vocabulary:
    settings = file.under("tokenizer.ggml.")
    if (kind := settings.text("model", "none")) in ("none", "no_vocab"):
        return Vocabulary()
    settings.expect("model", "llama", "gpt2")
    settings.expect("normalizer.lowercase", False)
    settings.expect("normalizer.strip_accents", False)
    texts = settings.items("tokens", str)
    types = _one_each(settings, "token_type", int, len(texts), TokenType.NORMAL)
    roles = Roles.of(settings, texts, types)
    # Unused tokens pad the vocabulary, and have no text.
    unused = {token for token, type in enumerate(types) if type == TokenType.UNUSED}.difference(roles.whole)
    used = ["" if token in unused else text for token, text in enumerate(texts)]
    marks, composes = roles.named, settings.flag("normalizer.nfc")
    if kind == "llama":
        settings.expect(scheme := "metaspace.prepend_scheme", "never", "first", "always")
        pieces = Pieces(
            used,
            _one_each(settings, "scores", float, len(texts), 0.0),
            roles.whole,
            roles.control,
            marks.get("unknown", 0),
            settings.flag("add_space_prefix", True),
            _stripping(file.text("general.name", ""), texts, roles.whole),
            adds_only_first=settings.text(scheme, "") == "first",
            composes=composes,
        )
        files, starts_by_default = {PIECES_FILE: _saved(vars(pieces))}, True
    else:
        settings.expect("pre", "", *SPLITTINGS)
        settings.expect("metaspace.prepend_scheme", "never")
        splitting = SPLITTINGS[settings.text("pre", "") or "default"]
        tokenizer = _byte_pairs(used, settings.items("merges", str), roles, splitting, composes)
        files, starts_by_default = {TOKENIZER_FILE: _saved(tokenizer)}, splitting.takes_whole_words

    def added(name: str, default: bool) -> tuple[int, ...]:
        return (marks[name],) if settings.flag(f"add_{name}_token", default) and name in marks else ()

    language = Language(
        prefix=added("bos", starts_by_default),
        suffix=added("eos", False),
        chat_prefix=added("bos", starts_by_default),
        end_tokens=roles.ends,
        suppressed_tokens=suppressed_tokens(settings),
        shown_control=roles.shown,
        template=file.text("tokenizer.chat_template", ""),
        template_texts={f"{name}_token": texts[marks[name]] for name in ("bos", "eos") if name in marks},
        sampling=recommended_sampling(file.under("general.sampling."), _SAMPLING),
    )
    return Vocabulary(files, len(texts), language)


def _one_each(settings: Settings, key: str, kind: type, count: int, default: object) -> list[Any]:
    values = settings.items(key, kind, default=[default] * count)
    if len(values) != count:
        raise ModelError(f"{settings.source} has {count} tokens, but {len(values)} of tokenizer.ggml.{key}")
    return values


def _stripping(model_name: str, texts: list[str], whole: tuple[int, ...]) -> tuple[int, ...]:
    """GGUF has no place for Phi-3's `rstrip`, so llama.cpp goes by the model's name."""
    if not any(name in model_name.lower() for name in ("phi-3", "phi3")):
        return ()
    return tuple(token for token in whole if texts[token] not in ("<unk>", "<s>", "<|endoftext|>"))


def _byte_pairs(
    texts: list[str], merges: list[str], roles: Roles, splitting: _Splitting, composes: bool
) -> dict[str, Any]:
    """What the `tokenizers` package would save."""
    ids, control = {text: token for token, text in enumerate(texts) if text}, set(roles.control)
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    pairs = (merge.partition(" ") for merge in merges)
    return {
        "added_tokens": [
            {"id": x, "content": texts[x], "special": x in control, **plain} for x in roles.whole
        ],
        "normalizer": {"type": "NFC"} if composes else None,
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
