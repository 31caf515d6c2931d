"""A Hugging Face folder or name, as a module to trace. Only transformers' own code runs, never the folder's.

`config` picks the class, `inputs` asks the preprocessor what that takes, and `weights` loads it. Whatever
can be refused is refused before the weights are downloaded. `network` calls the model and names its outputs,
among which `sentences` computes a sentence embedding.
"""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline._extras import require_extra
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch import TRACING
from pipeline._frontends.pytorch.quiet import quietly
from pipeline._hub import Repository
from pipeline_ir.progress import report

if TYPE_CHECKING:
    from pipeline._frontends.pytorch.pretrained.loading import Pretrained


def load_pretrained(
    repository: Repository, example_inputs: Any, shapes: Sequence[Shapes], *, with_decoder: bool
) -> "Pretrained":
    """Without `with_decoder`, an encoder-decoder gives its encoder."""
    require_extra("transformers", "Hugging Face models other than language models")
    with TRACING, quietly():
        report("starting transformers")
        from pipeline._frontends.pytorch.pretrained.loading import load_encoder_decoder, load_network

        if with_decoder:
            return load_encoder_decoder(repository, example_inputs)
        pretrained = load_network(repository, example_inputs, shapes)
    for warning in pretrained.warnings:
        warnings.warn(warning, stacklevel=1)
    return pretrained
