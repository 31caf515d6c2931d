"""The framework that a model comes from, whose numbers its imported IR must give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pipeline_errors import PipelineError
from pipeline_ir.dtypes import Array

FRAMEWORKS = {".pt2": "PyTorch", ".onnx": "ONNX Runtime"}


class NoAnswerError(PipelineError):
    """The framework is absent, or cannot run the model. That says nothing about our import."""


@dataclass(frozen=True)
class Answer:
    outputs: list[Array]
    # A buffer after the call, by its name.
    state: Callable[[str], Array] = dict[str, Array]().__getitem__
    # Why the framework's own numbers may be wrong here, if they may.
    doubt: str = ""


def ask_framework(path: Path, inputs: Mapping[str, Array]) -> Answer:
    if path.suffix.lower() == ".pt2":
        from pipeline._tools.verify import pytorch

        return pytorch.run(path, inputs)
    if not find_spec("onnxruntime"):
        raise NoAnswerError("it is not installed: pip install onnxruntime")
    from pipeline._tools.verify import onnx_runtime

    return onnx_runtime.run(path, inputs)
