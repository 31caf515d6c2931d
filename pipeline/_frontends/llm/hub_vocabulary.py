"""The tokenizer, the chat template and the settings for generation in a Hugging Face folder."""

from pathlib import Path

from pipeline._artifact.language import TOKENIZER_FILE, Language
from pipeline._frontends.llm.checkpoint import Text, recommended_sampling
from pipeline._frontends.llm.families import Family
from pipeline._frontends.llm.hub_tokenizer import read_tokenizer
from pipeline._frontends.llm.settings import Settings
from pipeline_errors import ModelError

_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


def read_text(folder: Path, config: Settings, family: Family) -> Text:
    settings = Settings.read(folder / "tokenizer_config.json")
    if not (settings.values or (folder / TOKENIZER_FILE).exists()):
        return Text()
    generation = Settings.read(folder / "generation_config.json")
    tokenizer, texts = read_tokenizer(folder, settings, family)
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


def _end_tokens(settings: Settings) -> list[int]:
    if isinstance(settings.values.get("eos_token_id", []), int):
        return [settings.count("eos_token_id", least=0)]
    return settings.items("eos_token_id", int, default=[])


def _template(folder: Path, settings: Settings) -> str:
    if (path := folder / "chat_template.jinja").is_file():
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8: {error.reason}, at byte {error.start}") from None
    if not settings.has("chat_template"):
        settings = Settings.read(folder / "chat_template.json")
    if isinstance(settings.values.get("chat_template"), list):
        named = (Settings(each, settings.source) for each in settings.items("chat_template", dict))
        return next((each.text("template") for each in named if each.text("name") == "default"), "")
    return settings.text("chat_template", "")
