"""Where a language model's files are: a GGUF file and its parts, a folder, or a name on Hugging Face."""

import os
import re
from pathlib import Path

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
_FOLDER_FILES = ("*config.json", "tokenizer.json", "chat_template.*", "model*.safetensors*")


def is_language_model(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if path.is_dir():
        return (path / "config.json").is_file()
    if path.suffix.lower() == ".gguf":
        return True
    if path.is_file() and os.access(path, os.R_OK):
        # Ollama keeps its files under their hashes.
        with path.open("rb") as file:
            return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC
    return _is_hub_name(path)


def locate(source: str | os.PathLike[str]) -> Path:
    """A folder or a GGUF file. What a name stands for is downloaded, unless Hugging Face's cache has it."""
    path = Path(source)
    if _is_hub_name(path):
        return _download(path.as_posix())
    if not path.exists():
        raise ModelError(f"{path}: no such file")
    return path


def model_files(path: Path) -> list[Path]:
    """All that is read of a located model. Any part of a split file stands for them all."""
    if path.is_dir():
        return sorted({file for pattern in (*_FOLDER_FILES, "*.safetensors") for file in path.glob(pattern)})
    if not (part := _PART.fullmatch(path.name)) or not (count := int(part["count"])):
        return [path]
    paths = [path.with_name(f"{part['stem']}-{n + 1:05}-of-{count:05}{part['suffix']}") for n in range(count)]
    for each in paths:
        if not each.is_file():
            raise ModelError(
                f"{each}: no such file. The model is split into {count} parts, and needs them all"
            )
    return paths


def short_name(source: str | os.PathLike[str]) -> str:
    """For the files that are made from it."""
    path = Path(source)
    if path.is_dir():
        return path.resolve().name
    if part := _PART.fullmatch(path.name):
        return part["stem"]
    return path.stem if path.suffix.lower() == ".gguf" else path.name.replace(":", "-")


def _is_hub_name(path: Path) -> bool:
    is_local = path.parent.exists() or path.suffix.lower() in _FILE_SUFFIXES
    return not is_local and bool(_HUB_NAME.fullmatch(path.as_posix()))


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import httpx

    repository, _, tag = name.partition(":")
    spellings = dict.fromkeys((tag, tag.upper(), tag.lower()))
    patterns = [f"*[-._]{each}{end}.gguf" for each in spellings for end in ("", "-?????-of-?????")]
    try:
        folder = Path(snapshot_download(repository, allow_patterns=patterns if tag else list(_FOLDER_FILES)))
    except (OSError, errors.HFValidationError, httpx.HTTPError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise ModelError(f"{name} is no file here, and Hugging Face does not give it: {reason}") from None
    if not tag:
        if not any(folder.glob("*.safetensors")):
            raise ModelError(f"{name} has no safetensors. For a GGUF file, add its type, as in {name}:Q4_K_M")
        return folder
    # Beside a model lies its encoder of images.
    found = sorted(x for each in patterns for x in folder.rglob(each) if not x.name.startswith("mmproj"))
    if not found:
        raise ModelError(f"{repository} has no GGUF file of the type {tag}")
    return found[0]
