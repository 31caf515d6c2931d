"""A model with its checkpoint's weights. We read them, so that transformers opens no file of the folder."""

import glob
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils.logging import set_tqdm_hook

from pipeline._frontends.common.hub_folder import INDEX_FILE, WEIGHTS_FILE, indexed_shards
from pipeline._frontends.pytorch.pretrained.errors import reading
from pipeline._hub import Repository
from pipeline_errors import ModelError
from pipeline_ir.progress import report

_LISTED = 3


def load_model(
    repository: Repository, config: PreTrainedConfig, kind: type[PreTrainedModel]
) -> tuple[PreTrainedModel, list[str]]:
    """In f32. Also returns the tensors that the checkpoint lacks. They hold NaN, so that any use shows."""
    files = _fetch_weights(repository)
    report("reading the weights")
    with reading(f"the weights of {repository}"), _without_bars(), torch.random.fork_rng([]):
        model, outcome = kind.from_pretrained(
            None,
            config=config,
            state_dict={name: tensor for file in files for name, tensor in load_file(file).items()},
            dtype=torch.float32,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    for name, stored, wanted in sorted(outcome["mismatched_keys"]):
        raise ModelError(
            f"{repository}: the tensor {name} has the shape {list(stored)}, "
            f"but its config makes it {list(wanted)}"
        )
    tensors = model.state_dict()
    missing = [name for name in sorted(outcome["missing_keys"]) if tensors[name].is_floating_point()]
    for name in missing:
        tensors[name].fill_(math.nan)
    return model, missing


def lacking(repository: Repository, kind: type, missing: Collection[str], output: str) -> ModelError:
    names = ", ".join([*missing][:_LISTED]) + f" and {len(missing) - _LISTED} more" * (len(missing) > _LISTED)
    return ModelError(
        f"{repository} lacks weights that {kind.__name__} needs for its {output}: {names}. "
        "See that `architectures` in its config.json names the class that was trained"
    )


def _fetch_weights(repository: Repository) -> list[Path]:
    whole = repository.folder / WEIGHTS_FILE
    if not whole.exists():
        report("downloading the weights")
        repository.fetch(WEIGHTS_FILE, INDEX_FILE, with_bars=True)
    files = [whole] if whole.exists() else indexed_shards(repository.folder)
    if not files or any(file.suffix != whole.suffix for file in files):
        raise ModelError(
            f"{repository} has no {WEIGHTS_FILE}, and pickled weights are never read. If you trust them, "
            "loading the model with transformers and saving it again writes that file"
        )
    if absent := [glob.escape(file.name) for file in files if not file.exists()]:
        repository.fetch(*absent, with_bars=True)
    return files


@contextmanager
def _without_bars() -> Iterator[None]:
    earlier = set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(earlier)
