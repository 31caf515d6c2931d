"""Where a language model's files are: a GGUF file and its parts, a folder, or a name on Hugging Face."""

import os
import re
from pathlib import Path

from pipeline._frontends.common.encoder_decoder import optimum_files
from pipeline_errors import ModelError

GGUF_MAGIC = b"GGUF"

_PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(:(?P<tag>[\w.-]+))?")
# A missing file with one of these is a mistyped path.
_FILE_SUFFIXES = (
    ".gguf",
    ".vkm",
    ".onnx",
    ".pt2",
    ".mlir",
    ".mlirbc",
    ".safetensors",
    ".bin",
    ".pt",
    ".json",
)
# What tells whether a folder's model is supported, and all that is read of it.
CONFIG_FILES = ("config.json", "quantize_config.json", "adapter_config.json")
FOLDER_FILES = (
    "*config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "model*.safetensors*",
)


def is_language_model(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if path.is_dir():
        return any((path / name).is_file() for name in CONFIG_FILES) and not optimum_files(path)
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
        return sorted({file for pattern in (*FOLDER_FILES, "*.safetensors") for file in path.glob(pattern)})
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


def is_hub_name(source: str | os.PathLike[str]) -> bool:
    """`maker/model` is one unless it exists here. `./maker/model` never is, but a `Path` drops the dot."""
    is_local = os.path.lexists(source) or Path(source).suffix.lower() in _FILE_SUFFIXES
    text = source.as_posix() if isinstance(source, Path) else os.fspath(source)
    return not is_local and bool(_HUB_NAME.fullmatch(text))
