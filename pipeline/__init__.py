"""Compile quantized models to SPIR-V, and run them on Vulkan.

artifact = pipeline.compile("model.onnx")
artifact.save("model.vkm")
y = pipeline.load("model.vkm")(x)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pipeline_errors import (
    ArtifactError,
    CompileError,
    DeviceError,
    InputError,
    ModelError,
    PipelineError,
    UsageError,
)

if TYPE_CHECKING:
    from pipeline._artifact import Artifact
    from pipeline._driver.api import compile, lower
    from pipeline._driver.loading import load
    from pipeline._driver.recipes import Recipe
    from pipeline._driver.targets import make_target
    from pipeline._text.language_model import LanguageModel
    from pipeline._text.reply import Reply
    from pipeline._tools.compare import Comparison, RankedLayer, compare
    from pipeline._tools.verify import Finding, Verification, verify
    from pipeline.runtime import Model
    from pipeline_ir.custom_kernel import Kernel, OpaqueOp
    from pipeline_kernels import Target

__version__ = "0.2.0"
__all__ = [
    "Artifact",
    "ArtifactError",
    "Comparison",
    "CompileError",
    "DeviceError",
    "Finding",
    "InputError",
    "Kernel",
    "LanguageModel",
    "Model",
    "ModelError",
    "OpaqueOp",
    "PipelineError",
    "RankedLayer",
    "Recipe",
    "Reply",
    "Target",
    "UsageError",
    "Verification",
    "compare",
    "compile",
    "load",
    "lower",
    "make_target",
    "verify",
]

# Imported on first use, so that a device needs no MLIR and `--help` needs no numpy.
_HOMES = {
    "Artifact": "pipeline._artifact",
    "Comparison": "pipeline._tools.compare",
    "Finding": "pipeline._tools.verify",
    "Kernel": "pipeline_ir.custom_kernel",
    "LanguageModel": "pipeline._text.language_model",
    "Model": "pipeline.runtime",
    "OpaqueOp": "pipeline_ir.custom_kernel",
    "RankedLayer": "pipeline._tools.compare",
    "Recipe": "pipeline._driver.recipes",
    "Reply": "pipeline._text.reply",
    "Target": "pipeline_kernels",
    "Verification": "pipeline._tools.verify",
    "compare": "pipeline._tools.compare",
    "compile": "pipeline._driver.api",
    "load": "pipeline._driver.loading",
    "lower": "pipeline._driver.api",
    "make_target": "pipeline._driver.targets",
    "verify": "pipeline._tools.verify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "runtime":
            return import_module("pipeline.runtime")
        if name not in _HOMES:
            raise AttributeError(f"module 'pipeline' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "runtime"]
