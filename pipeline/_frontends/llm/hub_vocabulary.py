"""The tokenizer, the chat template and the settings for generation in a Hugging Face folder."""

from codecs import BOM_UTF8
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from pipeline._artifact.language import TOKENIZER_FILE, Language
from pipeline._frontends.llm.checkpoint import Text, recommended_sampling
from pipeline._frontends.llm.settings import Settings
from pipeline_errors import ModelError

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_text(folder: Path, config: Settings) -> Text:
    settings = Settings.read(folder / "tokenizer_config.json")
    if not (settings.values or (folder / TOKENIZER_FILE).exists()):
        return Text()
    generation = Settings.read(folder / "generation_config.json")
    tokenizer = _tokenizer(folder / TOKENIZER_FILE, settings)
    texts = {
        key: settings.section(key).text("content") if isinstance(value, dict) else value
        for key, value in settings.values.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    ends = {*_end_tokens(generation if generation.has("eos_token_id") else config)}
    if (end := tokenizer.token_to_id(texts.get("eos_token", ""))) is not None:
        ends.add(end)
    marked = tokenizer.encode("a")
    own = [at for at, sequence in enumerate(marked.sequence_ids) if sequence is not None] or [len(marked)]
    language = Language(
        prefix=tuple(marked.ids[: own[0]]),
        suffix=tuple(marked.ids[own[-1] + 1 :]),
        # Here a template writes its own.
        chat_prefix=(),
        end_tokens=tuple(sorted(ends)),
        template=_template(folder, settings),
        template_texts=texts,
        sampling=recommended_sampling(generation, {name: name for name in _SAMPLING}),
    )
    return Text(
        {TOKENIZER_FILE: tokenizer.to_str().encode()},
        tokenizer.get_vocab_size(with_added_tokens=False),
        language,
    )


def _tokenizer(path: Path, settings: Settings) -> Tokenizer:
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
    added = settings.section("added_tokens_decoder")
    for token in map(added.section, added.values):
        if tokenizer.token_to_id(token.text("content")) is None:
            flags = {flag: token.flag(flag) for flag in _TOKEN_FLAGS}
            tokenizer.add_tokens([AddedToken(token.text("content"), **flags)])
    return tokenizer


def _end_tokens(settings: Settings) -> list[int]:
    if isinstance(settings.values.get("eos_token_id", []), int):
        return [settings.count("eos_token_id", least=0)]
    return settings.items("eos_token_id", int, default=[])


def _template(folder: Path, settings: Settings) -> str:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8-sig", errors="replace")
    if not settings.has("chat_template"):
        settings = Settings.read(folder / "chat_template.json")
    if isinstance(settings.values.get("chat_template"), list):
        named = (Settings(each, settings.source) for each in settings.items("chat_template", dict))
        return next((each.text("template") for each in named if each.text("name") == "default"), "")
    return settings.text("chat_template", "")
