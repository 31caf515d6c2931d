"""The pretrained float models that are quantized, each with its samples."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import transformers

from benchmarks.problem import Array
from benchmarks.quantizers import data
from benchmarks.quantizers.results import Attempt, Result
from benchmarks.trial import relative_error

# An array for each input, with the samples along the batch axis.
Samples = dict[str, Array]

_TOKENS = 64
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def one_by_one(samples: Samples) -> Iterator[Samples]:
    for rows in zip(*samples.values(), strict=True):
        yield {name: row[None] for name, row in zip(samples, rows, strict=True)}


def tensors(samples: Samples) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, samples.values()))


class _Text(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    @staticmethod
    def samples(repository: str) -> list[Mapping[str, Array]]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        fit = {"padding": "max_length", "truncation": True, "max_length": _TOKENS}
        parts = (tokenizer(texts, **fit, return_tensors="np") for texts in data.passages())
        return [{name: part[name] for name in _TEXT_INPUTS} for part in parts]


class _Vision(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(repository)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixel_values).logits

    @staticmethod
    def samples(repository: str) -> list[Mapping[str, Array]]:
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
        return [processor(images, return_tensors="np") for images in data.photographs()]


class _Speech(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(repository).encoder

    def forward(self, input_features: torch.Tensor) -> torch.Tensor:
        return self.model(input_features).last_hidden_state

    @staticmethod
    def samples(repository: str) -> list[Mapping[str, Array]]:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
        return [
            extractor(clips, sampling_rate=data.SAMPLE_RATE, return_tensors="np")
            for clips in data.recordings()
        ]


@dataclass(frozen=True)
class Subject:
    """`counts` are how many samples it is calibrated on, and tested on."""

    name: str
    repository: str
    kind: type[_Text | _Vision | _Speech]
    counts: tuple[int, int]
    is_transformer: bool = True

    def network(self) -> torch.nn.Module:
        """A new copy, which a quantizer may change."""
        return self.kind(self.repository).eval().requires_grad_(False)

    @cached_property
    def _samples(self) -> list[Samples]:
        parts = zip(self.kind.samples(self.repository), self.counts, strict=True)
        return [{name: array[:count] for name, array in part.items()} for part, count in parts]

    @property
    def calibration(self) -> Samples:
        return self._samples[0]

    @property
    def test(self) -> Samples:
        return self._samples[1]

    @property
    def example(self) -> tuple[torch.Tensor, ...]:
        return tensors(next(one_by_one(self.test)))

    def outputs(self, call: Callable[[Samples], Array]) -> Array:
        return np.concatenate([call(sample) for sample in one_by_one(self.test)])

    @torch.no_grad()
    def outputs_of(self, network: torch.nn.Module) -> Array:
        return self.outputs(lambda sample: network(*tensors(sample)).numpy())

    @cached_property
    def expected(self) -> Array:
        return self.outputs_of(self.network())

    @cached_property
    def float_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.network().parameters())

    def result(self, quantizer: str, attempt: Attempt) -> Result:
        size, outputs = attempt.run()
        share, error = size / self.float_bytes, relative_error(outputs, self.expected)
        cosine = None
        if self.kind is _Text:
            embeddings, expected = self._embeddings(outputs), self._embeddings(self.expected)
            # They are an output too, and `--max-error` bounds the worst.
            error = max(error, relative_error(embeddings, expected))
            cosine = float((embeddings * expected).sum(1).min())
        return Result(quantizer, attempt.scheme, attempt.settings, share, error, cosine)

    def _embeddings(self, states: Array) -> Array:
        """Each sentence's mean over its tokens, at unit length."""
        sums = (states * self.test["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


SUBJECTS = {
    subject.name: subject
    for subject in (
        Subject("minilm", "sentence-transformers/all-MiniLM-L6-v2", _Text, (32, 16)),
        Subject("resnet18", "microsoft/resnet-18", _Vision, (16, 8), is_transformer=False),
        Subject("vit", "google/vit-base-patch16-224", _Vision, (8, 4)),
        Subject("whisper", "openai/whisper-tiny", _Speech, (4, 2)),
    )
}
