"""A folder's config, without what would have transformers fetch or run code, and the class that it names."""

from collections.abc import Iterator
from importlib.util import find_spec
from inspect import signature
from typing import Any

import transformers
from transformers import CONFIG_MAPPING, AutoModel, PreTrainedConfig, PreTrainedModel

from pipeline._frontends.common.hub_folder import WEIGHTS_FILE, refuse_adapter
from pipeline._frontends.common.settings import Settings
from pipeline._frontends.pytorch.pretrained.errors import reading
from pipeline._hub import Repository
from pipeline_errors import CompileError, UsageError

# These choose kernels, which may come from the Hub, or the form of the outputs. None changes the numbers.
_IGNORED = {
    *("attn_implementation", "experts_implementation", "fusion_config", "distributed_config"),
    *("output_attentions", "output_hidden_states", "return_dict", "torchscript"),
}
# Their layers download kernels wherever CUDA is installed.
_WITH_HUB_KERNELS = ("mra", "rwkv", "sam3_video", "yoso")
# A name that published configs still have.
_RENAMED = {"T5WithLMHeadModel": "T5ForConditionalGeneration"}


def read_config(repository: Repository) -> PreTrainedConfig:
    refuse_adapter(repository.folder)
    with reading(f"the config of {repository}"):
        values = _without_ignored(PreTrainedConfig.get_config_dict(repository.folder)[0])
    whole = Settings(values, repository.folder / "config.json")
    _refuse_own_code(repository, whole)
    if whole.has("quantization_config"):
        raise CompileError(f"{repository} is quantized already. Give its float original, with --quantize")
    whole.expect("transformers_weights", WEIGHTS_FILE)
    for section in _sections(whole):
        _refuse_other_sources(section)
    if (model_type := whole.text("model_type")) not in CONFIG_MAPPING:
        raise CompileError(
            f"{repository}: the model type '{model_type}' is not supported, "
            f"since transformers {transformers.__version__} does not know it"
        )
    _require_timm(repository, whole)
    with reading(f"the config of {repository}"):
        config = CONFIG_MAPPING[model_type].from_dict(values)
    # A config may take a backbone by default.
    _require_timm(repository, Settings(config.to_dict(), whole.source))
    return config


def model_class(repository: Repository, config: PreTrainedConfig, *, has_head: bool) -> type[PreTrainedModel]:
    """The class that the checkpoint was saved from, or else the one without a head."""
    names = config.architectures or []
    if config.model_type == "timm_wrapper" and config.num_labels:
        names = ["TimmWrapperForImageClassification"]
    # Of what has no head, T5's encoder has a class of its own.
    if not names or not (has_head or names[0].endswith("EncoderModel")):
        if type(config) not in AutoModel._model_mapping:
            raise CompileError(f"{repository}: its config names no architecture")
        bases = AutoModel._model_mapping[type(config)]
        return bases[0] if isinstance(bases, tuple) else bases
    with reading(f"the architecture of {repository}"):
        kind = _own_class(_RENAMED.get(names[0], names[0]))
        if kind and kind.config_class is not type(config):
            # As for transformers' Auto classes, the model type decides where the two disagree.
            _, is_head, head = kind.__name__.rpartition("For")
            family = type(config).__name__.removesuffix("Config")
            kind = _own_class(f"{family}For{head}" if is_head else f"{family}Model")
    if kind is None:
        raise CompileError(
            f"{repository}: the architecture {names[0]} is not supported, "
            f"since transformers {transformers.__version__} has none for the model type '{config.model_type}'"
        )
    if kind.can_generate() and not config.is_encoder_decoder:
        raise CompileError(f"{repository}: the language model {names[0]} is not supported")
    return kind


def needs_decoder_inputs(kind: type[PreTrainedModel]) -> bool:
    """A classifier on an encoder-decoder makes its own."""
    is_bare = kind.can_generate() or kind.__name__.endswith("Model")
    return is_bare and "decoder_input_ids" in signature(kind.forward).parameters


def _own_class(name: str) -> type[PreTrainedModel] | None:
    kind = getattr(transformers, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, PreTrainedModel) else None


def _without_ignored(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_ignored(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if key.lstrip("_") not in _IGNORED
    }


def _sections(settings: Settings) -> Iterator[Settings]:
    yield settings
    for key, value in settings.values.items():
        if isinstance(value, dict):
            yield from _sections(settings.section(key))


def _refuse_own_code(repository: Repository, config: Settings) -> None:
    """A model that has since joined transformers may still list its old code, and does not need it."""
    code = config.section("auto_map")
    for key in code.values:
        if key.startswith(("AutoConfig", "AutoModel")):
            module, _, name = code.text(key).rpartition(".")
            if not hasattr(transformers, name):
                raise CompileError(
                    f"{repository} needs code of its own, {name} in {module}.py, which is never run. "
                    "If you trust it, load the model with transformers and give it to pipeline.compile"
                )


def _refuse_other_sources(section: Settings) -> None:
    """timm and transformers would take a backbone from another repository, and timm weights from a pickle."""
    if section.values.get("model_type") in _WITH_HUB_KERNELS:
        section.refuse("model_type")
    for key in ("architecture", "backbone"):
        if {":", "/"} & set(str(section.values.get(key))) and not section.has("backbone_config"):
            section.refuse(key)
    section.expect("checkpoint_path", "")


def _require_timm(repository: Repository, config: Settings) -> None:
    types = (str(section.values.get("model_type")) for section in _sections(config))
    if any(name.startswith("timm_") for name in types) and not find_spec("timm"):
        raise UsageError(f"{repository} is built on timm, which is not installed: pip install timm")
