"""Loading onto a Vulkan device, or onto the CPU reference."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from pipeline import runtime
from pipeline._artifact import Artifact
from pipeline._hub import has_config, is_hub_name
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from dialect_passes import Pass
    from pipeline._reference.model import ReferenceModel
    from pipeline_ir.custom_kernel import Kernel

REFERENCE = "reference"
MODEL_SUFFIXES = (".mlir", ".mlirbc", ".pt2", ".onnx", ".tflite", ".gguf")
_Cache = bool | str | os.PathLike[str]
_Passes = Sequence["Pass | str"]


@overload
def load(
    source: Any, device: Literal["reference"], *, passes: _Passes = (), kernels: Sequence["Kernel"] = ()
) -> "ReferenceModel": ...
@overload
def load(
    source: Any, device: int | str | runtime.Device | None = None, *, cache: _Cache = True
) -> runtime.Model: ...
def load(
    source: Any,
    device: int | str | runtime.Device | None = None,
    *,
    cache: _Cache = True,
    passes: _Passes = (),
    kernels: Sequence["Kernel"] = (),
) -> Any:
    """Puts an artifact, or the file that holds one, on a Vulkan device. The result is called like a function.

    Args:
        source: An `Artifact` or its path. The reference takes a model's path or an `ir.Module` instead.
        device: An index or part of a name from `pipeline devices`, an open `Device`, or "reference" for
            the CPU. By default the best Vulkan device; it is an error if there is none.
        cache: The folder that keeps the driver's compiled kernels: by default the user's, or none if false.
        passes: For the reference, the passes of the plugins that know the model's opaque ops.
        kernels: For the reference, the kernels whose numpy functions compute such ops.
    """
    if device != REFERENCE:
        if passes or kernels:
            raise UsageError("an artifact is already compiled: give passes and kernels to pipeline.compile")
        if is_model_file(source) and not is_hub_name(source):
            raise UsageError(f"{source} is a model, not an artifact: pass it to pipeline.compile first")
        return runtime.load(source, device, cache=cache)
    check_reference_source(source)
    from dialect_passes import Registry
    from pipeline._driver.compilation import Compilation
    from pipeline._driver.options import Options
    from pipeline._reference.model import ReferenceModel
    from pipeline_ir.custom_kernel import Kernels

    options = Options(passes=Registry().resolve(passes), kernels=Kernels(kernels))
    return ReferenceModel(Compilation(source, options).imported_for_reference(), options.kernels)


def is_model_file(source: object) -> bool:
    """A Hugging Face folder or name counts as one."""
    return isinstance(source, str | os.PathLike) and (
        Path(source).suffix.lower() in MODEL_SUFFIXES or has_config(source) or is_hub_name(source)
    )


def check_reference_source(source: object) -> None:
    if isinstance(source, Artifact | str | os.PathLike) and not is_model_file(source):
        raise UsageError(
            f"the reference runs a model ({', '.join(MODEL_SUFFIXES)}), and {source} is not one. "
            "An artifact holds only shaders, so it needs a Vulkan device"
        )
