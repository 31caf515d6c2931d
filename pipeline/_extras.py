"""The optional dependencies."""

from collections.abc import Sequence
from importlib.util import find_spec

from pipeline_errors import UsageError

_PACKAGES = {
    "torch": ("torch", "torchao"),
    "transformers": ("torch", "torchao", "transformers", "PIL"),
    "onnx": ("onnx",),
    "litert": ("ai_edge_litert", "flatbuffers"),
    "llm": ("gguf", "safetensors", "huggingface_hub", "tokenizers", "jinja2"),
}


def require_extra(extra: str, purpose: str, only: Sequence[str] = ()) -> None:
    """`only` names the packages of the extra that are needed, if not all are."""
    if not all(find_spec(package) for package in only or _PACKAGES[extra]):
        raise UsageError(f"{purpose} need the `{extra}` extra: pip install 'quant-pipeline[{extra}]'")
