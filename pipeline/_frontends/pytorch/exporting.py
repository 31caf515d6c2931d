"""From a file, a module or an exported program, to programs of static shapes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
import torchao  # noqa: F401  A saved program names its ops and tensor classes.
from torch.export import ExportedProgram

from pipeline._frontends.shapes import Shapes


def static_programs(source: Any, example_inputs: Any, shapes: Sequence[Shapes]) -> list[ExportedProgram]:
    if isinstance(source, str | os.PathLike):
        return [torch.export.load(Path(source))]
    if isinstance(source, ExportedProgram):
        return [source]
    return [torch.export.export(source, tuple(example_inputs))]
