"""Hugging Face's models, in a folder or by name. Nothing here needs the compiler."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from pipeline_errors import ModelError, UsageError

# What tells which kind of model a repository holds, and whether it is supported.
CONFIG_FILES = ("config.json", "quantize_config.json", "adapter_config.json")
# The steps from a model to its sentence embedding, as sentence-transformers lists them.
MODULES_FILE = "modules.json"

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
# A missing file with one of these is a mistyped path.
_FILE_SUFFIXES = (
    *(".gguf", ".onnx", ".pt2", ".tflite", ".mlir", ".mlirbc"),
    *(".vkm", ".safetensors", ".bin", ".pt", ".json", ".npz"),
)


def is_hub_name(source: str | os.PathLike[str]) -> bool:
    """`maker/model` is one unless it exists here. `./maker/model` never is, but a `Path` drops the dot."""
    is_local = os.path.lexists(source) or Path(source).suffix.lower() in _FILE_SUFFIXES
    text = source.as_posix() if isinstance(source, Path) else os.fspath(source)
    return not is_local and bool(_NAME.fullmatch(text))


def has_config(source: str | os.PathLike[str]) -> bool:
    return Path(source).is_dir() and any(Path(source, name).is_file() for name in CONFIG_FILES)


class Repository(os.PathLike[str]):
    """A model's folder. Given a name, that is in Hugging Face's cache, and has at first only the configs."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name, self.folder = Path(source).as_posix(), Path(source)
        self.is_remote = is_hub_name(source)
        if self.is_remote:
            self.folder = self._download(None, [*CONFIG_FILES, MODULES_FILE], with_bars=False)

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __str__(self) -> str:
        return self.name

    def fetch(self, *patterns: str, with_bars: bool = False) -> None:
        """Downloads the files that match, unless they are here."""
        if self.is_remote:
            # The folder is named after its commit, so this asks the Hub nothing if the files are here.
            self._download(self.folder.name, list(patterns), with_bars)

    def _download(self, commit: str | None, patterns: list[str], with_bars: bool) -> Path:
        with downloading(self.name):
            from huggingface_hub import snapshot_download, utils

            with nullcontext() if with_bars else utils.disable_progress_bars():
                return Path(snapshot_download(self.name, revision=commit, allow_patterns=patterns))


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Gives Hugging Face's failures as our errors."""
    if not find_spec("huggingface_hub"):
        raise UsageError(
            f"{name} is no file here. Names on Hugging Face need an extra: pip install 'quant-pipeline[llm]' "
            "for a language model, and 'quant-pipeline[transformers]' for any other"
        )
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    try:
        yield
    except (OSError, errors.HFValidationError, errors.RevisionResolutionError, httpx.HTTPError) as error:
        cause = error.__cause__ if isinstance(error, errors.RevisionResolutionError) else error
        if isinstance(cause, errors.GatedRepoError):
            raise ModelError(
                f"{name} is gated. Accept its terms on Hugging Face, and then log in with: hf auth login"
            ) from None
        if isinstance(cause, errors.RepositoryNotFoundError):
            reason = (
                f"it knows no such model ({cause.response.status_code}). "
                "Check the spelling, or log in for a private one with: hf auth login"
            )
        else:
            reason = " ".join(str(error.__cause__ or error).split())
        raise ModelError(f"{name} is no file here, and Hugging Face does not give it: {reason}") from None
