"""Models by their names on Hugging Face. No weights are fetched for one that its settings rule out."""

import glob
import io
import os
import re
from pathlib import Path

from pipeline._frontends.llm.sources import FOLDER_FILES, opened, short_name
from pipeline._hub import Repository, downloading, has_config, is_hub_name
from pipeline_errors import ModelError


def locate(source: str | os.PathLike[str]) -> Path:
    """A folder or a GGUF file. What a name stands for is downloaded, unless Hugging Face's cache has it."""
    path = Path(source := opened(source))
    if isinstance(source, Repository):
        _complete(source)
    elif is_hub_name(source):
        with downloading(path.as_posix()):
            return _download_gguf(*path.as_posix().split(":"))
    elif not path.exists():
        raise ModelError(f"{path}: no such file")
    return path


def _complete(repository: Repository) -> None:
    is_new = not any(repository.folder.glob("*.safetensors"))
    if is_new and has_config(repository):
        from pipeline._frontends.llm.hub_config import HubConfig

        HubConfig(repository.folder).hyperparameters(context=1)
    repository.fetch(*FOLDER_FILES, with_bars=is_new)
    if repository.is_remote and not any(repository.folder.glob("*.safetensors")):
        raise ModelError(
            f"{repository} has no safetensors. For a GGUF file, add its type, as in {repository}:Q4_K_M"
        )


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
