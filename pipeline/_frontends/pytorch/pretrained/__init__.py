"""A Hugging Face folder or name, as a module to trace. Only transformers' own code runs, never the folder's.

`config` picks the class, `inputs` asks the preprocessor what that takes, and `weights` loads it. Whatever
can be refused is refused before the weights are downloaded. `network` calls the model and names its outputs,
among which `sentences` computes a sentence embedding.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline._extras import require_extra
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch import TRACING
from pipeline._frontends.pytorch.quiet import quietly
from pipeline._hub import Repository
from pipeline_ir.progress import report


@dataclass
class Pretrained:
    module: Any
    example_inputs: Any
    # What was chosen for the user, and what they may expect but do not get.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def load_pretrained(
    repository: Repository, example_inputs: Any, shapes: Sequence[Shapes], *, with_decoder: bool
) -> Pretrained:
    """`with_decoder` gives an encoder-decoder as transformers has it, for `with_static_cache`."""
    require_extra("transformers", "Hugging Face models other than language models")
    with TRACING, quietly():
        report("starting transformers")
        from pipeline._frontends.pytorch.pretrained.loading import load

        pretrained = Pretrained(*load(repository, example_inputs, shapes, with_decoder))
    for warning in pretrained.warnings:
        warnings.warn(warning, stacklevel=1)
    return pretrained
