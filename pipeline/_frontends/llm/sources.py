"""Where a language model's files are: a GGUF file and its parts, a folder, or a name on Hugging Face."""

import os
import re
from pathlib import Path
from typing import TypeVar

from pipeline._frontends.common.encoder_decoder import optimum_files
from pipeline._frontends.common.hub_folder import sentence_modules
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.families import FAMILIES
from pipeline._hub import MODULES_FILE, Repository, has_config, is_hub_name
from pipeline_errors import ModelError

GGUF_MAGIC = b"GGUF"

_PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
# All that is read of a folder.
FOLDER_FILES = (
    "*config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "model*.safetensors*",
)
# How the names of transformers' classes end, for those that generate text.
_DECODERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")

_Source = TypeVar("_Source")


def opened(source: _Source) -> _Source | Repository:
    """A Hugging Face folder or name becomes a `Repository`, and all else stays as it is."""
    if isinstance(source, Repository) or not isinstance(source, str | os.PathLike):
        return source
    is_folder = is_hub_name(source) and ":" not in Path(source).name
    return Repository(source) if is_folder or (has_config(source) and is_checkpoint(source)) else source


def is_language_model(source: object) -> bool:
    """Whether it is GGUF, or its config says that it generates text. For a name, that is downloaded."""
    if not isinstance(source := opened(source), Repository):
        return is_checkpoint(source)
    config = Settings.read(source.folder / "config.json")
    if sentence_modules(source.folder):
        return False
    if not (classes := config.items("architectures", str, default=[])):
        # With no config at all, it may be an adapter or hold GGUF files.
        return not config.values or config.text("model_type", "") in (x.model_type for x in FAMILIES)
    return classes[0].endswith(_DECODERS) and not config.flag("is_encoder_decoder")


def is_checkpoint(source: object) -> bool:
    """Whether it is a GGUF file, or a Hugging Face folder or name. This downloads nothing."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if path.is_dir():
        return has_config(path) and not optimum_files(path)
    if path.suffix.lower() == ".gguf":
        return True
    if path.is_file() and os.access(path, os.R_OK):
        # Ollama keeps its files under their hashes.
        with path.open("rb") as file:
            return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC
    return is_hub_name(source)


def model_files(path: Path) -> list[Path]:
    """All that is read of a located model. Any part of a split file stands for them all."""
    if path.is_dir():
        # A sentence embedding's layers have folders of their own.
        patterns = (*FOLDER_FILES, "*.safetensors", MODULES_FILE, "*/config.json", "*/model.safetensors")
        return sorted({file for pattern in patterns for file in path.glob(pattern)})
    if not (part := _PART.fullmatch(path.name)) or not (count := int(part["count"])):
        return [path]
    paths = [path.with_name(f"{part['stem']}-{n + 1:05}-of-{count:05}{part['suffix']}") for n in range(count)]
    for file in paths:
        if not file.is_file():
            raise ModelError(
                f"{file}: no such file. The model is split into {count} parts, and needs them all"
            )
    return paths


def short_name(source: str | os.PathLike[str]) -> str:
    """The stem of the files that are made from a model, such as its artifact."""
    path = Path(source)
    if path.is_dir():
        return path.resolve().name
    if part := _PART.fullmatch(path.name):
        return part["stem"]
    return path.stem if path.suffix.lower() == ".gguf" else path.name.replace(":", "-")
