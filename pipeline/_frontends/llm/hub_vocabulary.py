"""The tokenizer, the chat template and the settings for generation in a Hugging Face folder."""

from pathlib import Path
from typing import Any

from pipeline._artifact.language import TOKENIZER_FILE, Language
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.checkpoint import Vocabulary, recommended_sampling, suppressed_tokens
from pipeline._frontends.llm.families import Family
from pipeline._frontends.llm.hub_tokenizer import read_tokenizer
from pipeline_errors import ModelError

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


def read_vocabulary(folder: Path, config: Settings, family: Family) -> Vocabulary:
    settings = Settings.read(folder / "tokenizer_config.json")
    if not (settings.values or (folder / TOKENIZER_FILE).exists()):
        return Vocabulary()
    generation = Settings.read(folder / "generation_config.json")
    tokenizer, texts = read_tokenizer(folder, settings, family)
    ends = _one_or_more(generation if generation.has("eos_token_id") else config, "eos_token_id", int)
    if (end := tokenizer.token_to_id(texts.get("eos_token", ""))) is not None:
        ends.append(end)
    marked = tokenizer.encode("a")
    own = [at for at, sequence in enumerate(marked.sequence_ids) if sequence is not None] or [len(marked)]
    language = Language(
        prefix=tuple(marked.ids[: own[0]]),
        suffix=tuple(marked.ids[own[-1] + 1 :]),
        # Here a template writes its own.
        chat_prefix=(),
        end_tokens=tuple(sorted({token for token in ends if token >= 0})),
        suppressed_tokens=suppressed_tokens(generation),
        template=_template(folder, settings),
        template_texts=texts,
        sampling=recommended_sampling(generation, {name: name for name in _SAMPLING}),
        stops=tuple(filter(None, _one_or_more(generation, "stop_strings", str))),
    )
    files = {TOKENIZER_FILE: tokenizer.to_str().encode()}
    return Vocabulary(files, tokenizer.get_vocab_size(with_added_tokens=False), language)


def _one_or_more(settings: Settings, key: str, kind: type) -> list[Any]:
    value = settings.values.get(key)
    return [value] if type(value) is kind else list(settings.items(key, kind, default=[]))


def _template(folder: Path, settings: Settings) -> str:
    if (path := folder / "chat_template.jinja").is_file():
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8: {error.reason}, at byte {error.start}") from None
    if not settings.has("chat_template"):
        settings = Settings.read(folder / "chat_template.json")
    if isinstance(settings.values.get("chat_template"), list):
        named = (Settings(fields, settings.source) for fields in settings.items("chat_template", dict))
        return next((entry.text("template") for entry in named if entry.text("name") == "default"), "")
    return settings.text("chat_template", "")
