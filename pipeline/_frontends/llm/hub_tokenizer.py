"""A folder's tokenizer. As in transformers, the settings beside tokenizer.json correct and complete it."""

from codecs import BOM_UTF8
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, pre_tokenizers

from pipeline._artifact.language import TOKENIZER_FILE
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.families import Family
from pipeline_errors import ModelError

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_END_OF_TEXT = "<|endoftext|>"
# By `tokenizer_class`: the named tokens that it assumes where the settings are silent.
_DEFAULT_TOKENS = {
    "LlamaTokenizer": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("unk", "bos", "eos", "pad", "mask")},
    "Qwen2Tokenizer": dict.fromkeys(("unk_token", "eos_token", "pad_token"), _END_OF_TEXT),
    "GPT2Tokenizer": dict.fromkeys(("unk_token", "bos_token", "eos_token"), _END_OF_TEXT),
}


def read_tokenizer(folder: Path, settings: Settings, family: Family) -> tuple[Tokenizer, dict[str, str]]:
    """Also the texts of the named tokens, such as `bos_token`. `settings` is tokenizer_config.json."""
    settings.expect("split_special_tokens", False)
    tokenizer = _saved(folder / TOKENIZER_FILE)
    declared = (
        settings.text("tokenizer_class", family.tokenizer_class) if family.reads_tokenizer_class else ""
    )
    kind = (declared or family.tokenizer_class).removesuffix("Fast")
    if kind == "LlamaTokenizer" and "ByteLevel" in repr(tokenizer.pre_tokenizer):
        kind = ""
    if kind == "LlamaTokenizer":
        _respace(tokenizer, settings)
    if kind in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        _respace_bytes(tokenizer, settings)
    if not settings.has("added_tokens_decoder"):
        # An older layout, in which this file has the last word.
        settings = Settings.read(folder / "special_tokens_map.json").with_defaults(settings.values)
    named = _named_tokens(settings.with_defaults(_DEFAULT_TOKENS.get(kind, {})))
    _add_tokens(tokenizer, settings, Settings.read(folder / "added_tokens.json"), list(named.values()))
    return tokenizer, {name: token.content for name, token in named.items()}


def _saved(path: Path) -> Tokenizer:
    if not path.is_file():
        raise ModelError(
            f"{path.parent} has no {path.name}. Saving its tokenizer with transformers writes one"
        )
    try:
        tokenizer = Tokenizer.from_buffer(path.read_bytes().removeprefix(BOM_UTF8))
    except ValueError as error:
        raise ModelError(f"{path} is not a valid tokenizer: {error}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _respace(tokenizer: Tokenizer, settings: Settings) -> None:
    """Where Llama's tokenizer adds a space is a matter of its settings, whatever its file says."""
    adds_space = settings.flag("add_prefix_space", True)
    scheme = ("always" if settings.flag("legacy") else "first") if adds_space else "never"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(adds_space))])


def _respace_bytes(tokenizer: Tokenizer, settings: Settings) -> None:
    """The same for byte-level BPE, which still splits words as its file says: it was trained so."""
    steps = tokenizer.pre_tokenizer
    for step in steps if isinstance(steps, pre_tokenizers.Sequence) else [steps]:
        if isinstance(step, pre_tokenizers.ByteLevel):
            step.add_prefix_space = settings.flag("add_prefix_space")


def _named_tokens(settings: Settings) -> dict[str, AddedToken]:
    named = dict(settings.values)
    if isinstance(extra := named.get("extra_special_tokens"), dict):
        named |= extra
    return {
        name: _token(value, settings.source, special=True)
        for name, value in named.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }


def _add_tokens(tokenizer: Tokenizer, settings: Settings, older: Settings, named: list[AddedToken]) -> None:
    """A token that is there already keeps its number, and takes the new flags."""
    added = {token.content: token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())}
    listed = settings.section("added_tokens_decoder").values
    # Decimal numbers, in their order.
    for number in sorted(listed, key=lambda digits: (len(digits), digits)):
        token = _token(listed[number], settings.source)
        added[token.content] = token
    unnamed = [
        _token(value, settings.source, special=True)
        for key in ("additional_special_tokens", "extra_special_tokens")
        if isinstance(settings.values.get(key), list)
        for value in settings.values[key]
    ]
    specials = {token.content: token for token in (*named, *unnamed)}
    for text in sorted(older.values, key=lambda text: older.count(text, least=0)):
        added.setdefault(text, specials.get(text, AddedToken(text)))
    for text, token in specials.items():
        added.setdefault(text, token)
    for token in named:
        added[token.content].special = True
    tokenizer.add_tokens(list(added.values()))


def _token(value: object, source: Path, special: bool = False) -> AddedToken:
    """From its text, or from an object that has its flags too."""
    fields = Settings(value if isinstance(value, dict) else {"content": value}, source)
    flags = {flag: fields.flag(flag) for flag in _FLAGS if fields.has(flag)}
    return AddedToken(fields.text("content"), **flags | ({"special": True} if special else {}))
