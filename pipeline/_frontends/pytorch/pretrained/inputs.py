"""What a model takes: whatever its tokenizer or its processor returns, over a range of sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import numpy as np
import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from pipeline._frontends.common.encoder_decoder import BATCH, MASK, TOKENS
from pipeline._frontends.common.shapes import Bounds, Shapes, fix_shapes
from pipeline._frontends.pytorch.pretrained.errors import reading
from pipeline._hub import Repository
from pipeline_errors import CompileError, UsageError
from pipeline_ir.sizes import span

LENGTH = "sequence_length"
_PIXELS, _SAMPLES, _FEATURES = "pixel_values", "input_values", "input_features"
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
# What a tokenizer without a tokenizer.json is made from.
_VOCABULARY_FILES = ("vocab.*", "merges.txt", "*.model", "*.spm", "*.codes")

# Memory is reserved for the largest call, so the default ranges stop at these.
_MOST_BATCH = 8
_MOST_TOKENS = 2048
_SECONDS = (0.1, 30)
_MOST_PIXELS = 8 * 256 * 256
# For a batch. One text may have twice as many.
_MOST_LOGITS = 1 << 26
# Where the model states nothing.
_USUAL_TOKENS, _USUAL_SIDE, _USUAL_RATE = 512, 224, 16_000
# A processor that keeps an image's proportions shows its range on these.
_IMAGE_SIZES = ((512, 512), (64, 512), (512, 64))

_Arrays = Mapping[str, Any]


@dataclass
class Inputs:
    declared: dict[str, list[int | str]] = field(default_factory=dict)
    defaults: dict[str, Bounds] = field(default_factory=dict)
    dtypes: dict[str, torch.dtype] = field(default_factory=dict)

    def add(self, samples: Sequence[_Arrays], name: str, dimensions: Sequence[str | None]) -> None:
        """An input like that of the samples. A dimension with a name ranges over their sizes."""
        arrays = [np.asarray(sample[name]) for sample in samples]
        self.declared[name] = [own or size for own, size in zip(dimensions, arrays[0].shape, strict=True)]
        # A call may give int32 for int64.
        self.dtypes[name] = torch.float32 if arrays[0].dtype.kind == "f" else torch.int64
        for dimension, sizes in zip(dimensions, zip(*(x.shape for x in arrays), strict=True), strict=True):
            if dimension:
                self.defaults.setdefault(dimension, (min(sizes), max(sizes)))

    def examples(self, shapes: Shapes, *, largest: bool = False) -> dict[str, torch.Tensor]:
        """At the least sizes, or at the largest. Tracing sees no values, so a mask of ones fixes nothing."""
        return {
            name: torch.ones([span(size)[largest] for size in shape], dtype=self.dtypes[name])
            for name, shape in fix_shapes(self.declared, shapes, self.defaults).items()
        }


def read_inputs(repository: Repository, config: PreTrainedConfig, kind: type[PreTrainedModel]) -> Inputs:
    inputs, parameters = Inputs(), signature(kind.forward).parameters
    if TOKENS in parameters:
        _add_text(inputs, repository, config, kind)
    # Beside text, images and sounds have a count of their own, as in CLIP.
    if _PIXELS in parameters:
        _add_images(inputs, repository, config, f"image_{BATCH}" if inputs.declared else BATCH)
    if main := next((name for name in (_SAMPLES, _FEATURES) if name in parameters), None):
        _add_audio(inputs, repository, config, main, "audio_" if inputs.declared else "")
    if not inputs.declared:
        raise CompileError(
            f"{repository}: {kind.__name__} takes no text, images or audio. "
            "Give example_inputs to pipeline.compile"
        )
    return inputs


def fit_positions(inputs: Inputs, model: PreTrainedModel, shapes: Sequence[Shapes]) -> None:
    """Keeps the tokens within the model's table of positions. RoBERTa's starts after its padding."""
    for name, table in model.named_modules() if TOKENS in inputs.declared else ():
        if name.endswith("embeddings.position_embeddings") and isinstance(table, torch.nn.Embedding):
            limit = table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)
            inputs.defaults[LENGTH] = 1, min(inputs.defaults[LENGTH][1], limit)
            for given in shapes:
                if (most := span(fix_shapes(inputs.declared, given, inputs.defaults)[TOKENS][1])[1]) > limit:
                    raise UsageError(f"the model has positions for {limit} tokens, not for {most}")


def _add_text(
    inputs: Inputs, repository: Repository, config: PreTrainedConfig, kind: type[PreTrainedModel]
) -> None:
    text = config.get_text_config()
    limits = [getattr(text, "max_position_embeddings", None)]
    if _fetch(repository, _TOKENIZER_FILES):
        if not (repository.folder / _TOKENIZER_FILES[0]).exists():
            repository.fetch(*_VOCABULARY_FILES)
        with reading(f"the tokenizer of {repository}"):
            tokenizer = _load(transformers.AutoTokenizer, repository, config)
            names = list(tokenizer("a"))
        limits.append(tokenizer.model_max_length)
    else:
        names = [TOKENS, MASK, *["token_type_ids"] * (getattr(text, "type_vocab_size", 0) > 1)]
    # No limit is written as -1, or as 1e30.
    stated = [limit for limit in limits if type(limit) is int and 0 < limit < 1e9]
    batch, longest = _MOST_BATCH, min(min(stated, default=_USUAL_TOKENS), _MOST_TOKENS)
    if kind.__name__.endswith(("ForMaskedLM", "ForPreTraining")):
        # Each token has a logit for every word.
        longest = min(longest, 2 * _MOST_LOGITS // text.vocab_size)
        batch = _MOST_LOGITS // (longest * text.vocab_size)
    elif kind.__name__.endswith("ForSequenceClassification") and getattr(text, "pad_token_id", 0) is None:
        # It could not find where each text of a batch ends.
        batch = 1
    inputs.defaults |= {BATCH: _batch(batch), LENGTH: (1, longest)}
    for name in names:
        inputs.declared[name], inputs.dtypes[name] = [BATCH, LENGTH], torch.int64


def _add_images(inputs: Inputs, repository: Repository, config: PreTrainedConfig, batch: str) -> None:
    if _fetch(repository, _PROCESSOR_FILES):
        with reading(f"the image processor of {repository}"):
            processor = _load(transformers.AutoImageProcessor, repository, config)
            images = (np.zeros((*size, 3), np.uint8) for size in _IMAGE_SIZES)
            samples = [processor(image, return_tensors="pt") for image in images]
    else:
        samples = [{_PIXELS: np.zeros((1, *_image_shape(config)), np.float32)}]
    size = samples[0][_PIXELS].shape[-2:]
    pixels = max(int(np.prod(sample[_PIXELS].shape[-2:])) for sample in samples)
    inputs.defaults[batch] = _batch(_MOST_PIXELS // pixels)
    for name, array in samples[0].items():
        sides = ["height", "width"] if np.ndim(array) > 2 and array.shape[-2:] == size else []
        inputs.add(samples, name, [batch, *[None] * (np.ndim(array) - len(sides) - 1), *sides])


def _image_shape(config: PreTrainedConfig) -> Sequence[int]:
    if timm_shape := getattr(config, "pretrained_cfg", {}).get("input_size"):
        return timm_shape
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(vision, "image_size", None) or _USUAL_SIDE
    return getattr(vision, "num_channels", 3), *([size] * 2 if isinstance(size, int) else size)


def _add_audio(
    inputs: Inputs, repository: Repository, config: PreTrainedConfig, main: str, prefix: str
) -> None:
    if _fetch(repository, _PROCESSOR_FILES):
        with reading(f"the feature extractor of {repository}"):
            extractor = _load(transformers.AutoFeatureExtractor, repository, config)
            rate = extractor.sampling_rate
            samples = [extractor(sound, sampling_rate=rate, return_tensors="np") for sound in _sounds(rate)]
    elif config.model_type == "whisper":
        samples = [{main: np.zeros((1, config.num_mel_bins, 2 * config.max_source_positions), np.float32)}]
    elif hasattr(config, "conv_stride"):
        samples = [{main: sound[None]} for sound in _sounds(_USUAL_RATE)]
    else:
        raise CompileError(f"{repository} has no {_PROCESSOR_FILES[0]}, which tells the shape of {main}")
    # The first layers on raw samples take hundreds of megabytes for one recording.
    is_raw = np.ndim(samples[0][main]) == 2
    inputs.defaults[prefix + BATCH] = _batch(1 if is_raw else _MOST_BATCH // 2)
    for name in samples[0]:
        sizes = list(zip(*(np.shape(sample[name]) for sample in samples), strict=True))[1:]
        lengths = (prefix + LENGTH if len(set(own)) > 1 else None for own in sizes)
        inputs.add(samples, name, [prefix + BATCH, *lengths])


def _sounds(rate: int) -> list[Any]:
    return [np.zeros(round(seconds * rate), np.float32) for seconds in _SECONDS]


def _batch(most: int) -> Bounds:
    return 1, min(max(most, 1), _MOST_BATCH)


def _fetch(repository: Repository, names: Sequence[str]) -> bool:
    """Whether the repository has any of them."""
    repository.fetch(*names)
    return any((repository.folder / name).exists() for name in names)


def _load(auto_class: Any, repository: Repository, config: PreTrainedConfig) -> Any:
    return auto_class.from_pretrained(repository.folder, config=config, trust_remote_code=False)
