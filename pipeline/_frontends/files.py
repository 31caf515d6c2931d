"""The files that a model's path stands for."""

from pathlib import Path

from pipeline._extras import require_extra
from pipeline._frontends.llm.sources import is_language_model, model_files


def companion_files(path: Path) -> list[Path]:
    """What is read with it: external data, the other parts of a GGUF file, or a folder's contents."""
    if is_language_model(path):
        return model_files(path)
    if path.suffix.lower() == ".onnx" and path.is_file():
        require_extra("onnx", "ONNX models")
        from pipeline._frontends.onnx.external import external_tensors, location_of
        from pipeline._frontends.onnx.model import read_model

        return [path.parent / location_of(tensor) for tensor in external_tensors(read_model(path).proto)]
    return []
