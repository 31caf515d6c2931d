"""A model with its checkpoint's weights. We read them, so that transformers opens no file of the folder."""

import glob
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils.logging import set_tqdm_hook

from pipeline._frontends.common.hub_folder import INDEX_FILE, WEIGHTS_FILE, indexed_shards
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.pretrained.errors import reading
from pipeline._hub import Repository
from pipeline_errors import ModelError
from pipeline_ir.progress import report

_LISTED = 3


@dataclass(frozen=True)
class MissingTensors:
    """Those that a checkpoint lacks. They hold NaN in place of random numbers, so that any use shows."""

    names: Sequence[str]
    repository: Repository
    architecture: str

    def outputs_reached(
        self, model: torch.nn.Module, inputs: Mapping[str, Any], dispensable: Collection[str]
    ) -> set[str]:
        """The outputs that depend on them. It is an error if one is not `dispensable`."""
        if not self.names:
            return set()
        with torch.no_grad(), reported_as(ModelError, f"{self.architecture} cannot run on such inputs"):
            reached = [name for name, x in model(**inputs).items() if torch.is_tensor(x) and x.isnan().any()]
        if needed := [name for name in reached if name not in dispensable]:
            others = len(self.names) - _LISTED
            listed = ", ".join(self.names[:_LISTED]) + (f" and {others} more" if others > 0 else "")
            raise ModelError(
                f"{self.repository} lacks weights that {self.architecture} needs for its {needed[0]}: "
                f"{listed}. See that `architectures` in its config.json names the class that was trained"
            )
        return set(reached)


def load_model(
    repository: Repository, config: PreTrainedConfig, kind: type[PreTrainedModel]
) -> tuple[PreTrainedModel, MissingTensors]:
    """In f32, whatever the checkpoint's type."""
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
    if mismatched := outcome["mismatched_keys"]:
        name, stored, wanted = min(mismatched)
        raise ModelError(
            f"{repository}: the tensor {name} has the shape {list(stored)}, "
            f"but its config makes it {list(wanted)}"
        )
    tensors = model.state_dict()
    missing = [name for name in sorted(outcome["missing_keys"]) if tensors[name].is_floating_point()]
    for name in missing:
        tensors[name].fill_(math.nan)
    return model, MissingTensors(missing, repository, kind.__name__)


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
