"""The sentence embedding of a sentence-transformers model: its modules after the transformer."""

import glob
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline._frontends.common.hub_folder import WEIGHTS_FILE
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.pytorch.pretrained.errors import reading
from pipeline._hub import Repository
from pipeline_errors import CompileError

EMBEDDING = "sentence_embedding"
# Each kind of pooling under its older setting, in the order in which their results are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


class SentenceHead(nn.Module):  # type: ignore[misc]
    """A `CompileError` says which module or setting it lacks. Layers are named after their folders."""

    def __init__(self, repository: Repository, modules: Sequence[Settings]) -> None:
        super().__init__()
        kinds = [_kind_of(module) for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= set(_STEPS):
            raise CompileError(f"its modules, {', '.join(kinds)}, are not supported")
        places = [_place_of(module) for module in modules[1:]]
        repository.fetch(
            *(glob.escape(f"{x}/{name}") for x in places for name in ("config.json", WEIGHTS_FILE))
        )
        self._modes = _pooling_modes(Settings.read(repository.folder / places[0] / "config.json"))
        for kind, place in zip(kinds[2:], places[1:], strict=True):
            self.add_module(place.replace(".", "_"), _step(kind, repository.folder / place))
        self.eval()

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        embedding = torch.cat([_pooled(mode, states, mask) for mode in self._modes], -1)
        for step in self.children():
            embedding = step(embedding)
        return embedding


def _kind_of(module: Settings) -> str:
    name = module.text("type")
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _place_of(module: Settings) -> str:
    place = module.text("path")
    if PurePosixPath(place).name != place or place in ("", ".."):
        module.refuse("path")
    return place


def _pooling_modes(config: Settings) -> list[str]:
    if not config.values:
        raise CompileError(f"{config.source} is missing")
    # Where the prompt ends is not among the inputs.
    config.expect("include_prompt", True)
    modes = config.values.get("pooling_mode") or [x for x, key in _POOLING_FLAGS.items() if config.flag(key)]
    modes = modes if isinstance(modes, list) else [modes]
    if not all(isinstance(mode, str) and mode in _POOLING_FLAGS for mode in modes):
        config.refuse("pooling_mode")
    return modes or ["mean"]


def _pooled(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    """A batch may be padded on either side."""
    weights = mask[..., None].to(states.dtype)
    if mode == "max":
        return states.masked_fill(weights == 0, -torch.inf).amax(1)
    if mode in ("cls", "lasttoken", "weightedmean"):
        places = weights.cumsum(1) * weights
        wanted = 1 if mode == "cls" else weights.sum(1, keepdim=True)
        weights = places if mode == "weightedmean" else weights * (places == wanted)
    count = weights.sum(1).clamp(min=1e-9)
    return (states * weights).sum(1) / (count.sqrt() if mode == "mean_sqrt_len_tokens" else count)


def _step(kind: str, folder: Path) -> nn.Module:
    config = Settings.read(folder / "config.json")
    for key in ("module_input_name", "module_output_name"):
        config.expect(key, EMBEDDING)
    with torch.device("meta"):
        step = _STEPS[kind](config)
    if step.state_dict():
        if not (folder / WEIGHTS_FILE).exists():
            raise CompileError(f"{folder} has no {WEIGHTS_FILE}, and pickled weights are never read")
        with reading(str(folder / WEIGHTS_FILE)):
            step.load_state_dict(load_file(folder / WEIGHTS_FILE), assign=True)
    return step.float()


def _dense(config: Settings) -> nn.Module:
    config.expect("use_residual", False)
    package, _, activation = config.text("activation_function", "torch.nn.Tanh").rpartition(".")
    if not package.startswith("torch.nn") or activation not in _ACTIVATIONS:
        config.refuse("activation_function")
    linear = nn.Linear(config.count("in_features"), config.count("out_features"), config.flag("bias", True))
    return _in_order(linear=linear, activation_function=getattr(nn, activation)())


def _in_order(**layers: nn.Module) -> nn.Module:
    sequence = nn.Sequential()
    for name, layer in layers.items():
        sequence.add_module(name, layer)
    return sequence


class _Normalize(nn.Module):  # type: ignore[misc]
    def forward(self, embedding: Tensor) -> Tensor:
        return nn.functional.normalize(embedding, dim=-1)


_STEPS: dict[str, Callable[[Settings], nn.Module]] = {
    "Dense": _dense,
    "LayerNorm": lambda config: _in_order(norm=nn.LayerNorm(config.count("dimension"))),
    "Normalize": lambda config: _Normalize(),
    "Dropout": lambda config: nn.Identity(),
}
