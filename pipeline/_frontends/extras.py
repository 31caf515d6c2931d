"""The optional dependencies of the front ends."""

from importlib.util import find_spec

from pipeline_errors import UsageError

_PACKAGES = {"torch": ("torch", "torchao"), "onnx": ("onnx",)}


def require_extra(extra: str, purpose: str) -> None:
    if not all(find_spec(package) for package in _PACKAGES[extra]):
        raise UsageError(f"{purpose} need the `{extra}` extra: pip install 'quant-pipeline[{extra}]'")
