"""Models by their names on Hugging Face. No weights are fetched for one that its settings rule out."""

import glob
import io
import os
import re
from pathlib import Path

from pipeline._frontends.llm.sources import CONFIG_FILES, FOLDER_FILES, is_hub_name, short_name
from pipeline_errors import ModelError


def locate(source: str | os.PathLike[str]) -> Path:
    """A folder or a GGUF file. What a name stands for is downloaded, unless Hugging Face's cache has it."""
    path = Path(source)
    if is_hub_name(source):
        return _download(path.as_posix())
    if not path.exists():
        raise ModelError(f"{path}: no such file")
    return path


def _download(name: str) -> Path:
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    repository, _, tag = name.partition(":")
    try:
        return _download_gguf(repository, tag) if tag else _download_folder(repository)
    except (OSError, errors.HFValidationError, errors.RevisionResolutionError, httpx.HTTPError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise ModelError(f"{name} is no file here, and Hugging Face does not give it: {reason}") from None


def _download_folder(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(repository, allow_patterns=list(CONFIG_FILES)))
    if not any(folder.glob("*.safetensors")) and any((folder / name).exists() for name in CONFIG_FILES):
        from pipeline._frontends.llm.hub_config import HubConfig

        HubConfig(folder).hyperparameters(context=1)
    # The folder is named after its commit, so this asks the Hub nothing if the files are here.
    snapshot_download(repository, revision=folder.name, allow_patterns=list(FOLDER_FILES))
    if not any(folder.glob("*.safetensors")):
        raise ModelError(
            f"{repository} has no safetensors. For a GGUF file, add its type, as in {repository}:Q4_K_M"
        )
    return folder


def _download_gguf(repository: str, tag: str) -> Path:
    import huggingface_hub as hub

    revision = hub.resolve_revision(repository)
    try:
        names = [file.path for file in hub.get_cached_repo_tree(repository, revision=revision)]
    except hub.errors.CachedRepoTreeNotFoundError:
        names = hub.list_repo_files(repository, revision=revision.resolved)
    parts = _parts_of_type(repository, names, tag)
    if not hub.try_to_load_from_cache(repository, parts[0], revision=revision.resolved):
        from pipeline._frontends.llm.gguf_checkpoint import check_header

        with hub.HfFileSystem().open(f"{repository}@{revision.resolved}/{parts[0]}") as remote:
            check_header(io.BufferedReader(remote), Path(repository, parts[0]), remote.size)
    patterns = list(map(glob.escape, parts))
    return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns), parts[0])


def _parts_of_type(repository: str, names: list[str], tag: str) -> list[str]:
    """The one file whose name ends with `tag`, or the parts that it is split into."""
    ending = re.compile(rf"(^|[-._]){re.escape(tag)}$", re.IGNORECASE)
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        # Beside a model lies its encoder of images.
        if name.lower().endswith(".gguf") and "mmproj" not in name and ending.search(short_name(name)):
            models.setdefault(short_name(name), []).append(name)
    if not models:
        raise ModelError(f"{repository} has no GGUF file of the type {tag}")
    # `m-UD-Q4_K_M` is of the type `UD-Q4_K_M`, if there is an `m-Q4_K_M`.
    plainest = min(models, key=len)
    if not all(model.startswith(plainest[: -len(tag)]) for model in models):
        raise ModelError(
            f"{repository} has several files of the type {tag}. Put one of these after the colon: "
            + ", ".join(models)
        )
    whole = [name for name in models[plainest] if Path(name).stem == plainest]
    return whole[:1] or models[plainest]
