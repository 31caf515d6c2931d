"""The compiler's public functions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Pass
from pipeline._artifact import Artifact
from pipeline._driver.compilation import Compilation
from pipeline._driver.options import Hook, Options, Precision, Quantize, Shapes, Target


def compile(
    source: Any,
    example_inputs: Any = None,
    target: Target = "auto",
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    keep: Sequence[str] = (),
    precision: Precision | None = None,
    context: int | None = None,
    quantize: Quantize | None = None,
    tuning: bool | str | os.PathLike[str] = True,
    passes: Sequence[Pass] = DEFAULT_PASSES,
    hooks: Mapping[str, Hook] | None = None,
) -> Artifact:
    """Compiles a model for a Vulkan device. `source` is left as it was.

    Args:
        source: The path of a `.mlir`, `.mlirbc`, `.pt2` or `.onnx` file, an `nn.Module`, an
            `ExportedProgram`, an ONNX `ModelProto` or an `ir.Module`; or a dict of them by entry point.
            A language model is a `.gguf` file, or a Hugging Face folder or name.
        example_inputs: What to trace an `nn.Module` with.
        target: "auto" (this machine's best device, else "portable"), a profile's name, a `DeviceInfo`, or
            the path of the JSON that `pipeline devices --json` wrote.
        shapes: Sizes for dynamic dimensions, as `{input name: shape}`. A list gives an entry point for each.
        keep: Ops to leave whole, such as "softmax".
        precision: "f16" lets kernels round the operands of a product to f16. They accumulate in f32.
            That is the default for a language model, whose cache it halves; for others it is "f32".
        context: The most tokens that a language model takes in: by default its own length, up to 4096.
        quantize: "int4" or "int8" rounds a language model's float weights.
        tuning: The file that `pipeline tune` wrote: by default the user's own, or none if false.
        passes: The passes of the `optimized` phase.
        hooks: By phase, a function that is given the module after that phase, and may change it in place.
    """
    options = Options(
        example_inputs,
        target,
        _listed(shapes),
        keep,
        precision,
        tuning,
        passes,
        hooks or {},
        context=context,
        quantize=quantize,
    )
    return Compilation(source, options).artifact()


def lower(
    source: Any,
    phase: str,
    example_inputs: Any = None,
    target: Target = "auto",
    *,
    shapes: Shapes | Sequence[Shapes] = (),
    keep: Sequence[str] = (),
    precision: Precision | None = None,
    context: int | None = None,
    quantize: Quantize | None = None,
    tuning: bool | str | os.PathLike[str] = True,
    passes: Sequence[Pass] = DEFAULT_PASSES,
    hooks: Mapping[str, Hook] | None = None,
) -> ir.Module:
    """Like `compile`, but stops after a phase and returns its IR.

    The phases are "imported", "optimized", "linalg", "dispatches" and "spirv".
    """
    options = Options(
        example_inputs,
        target,
        _listed(shapes),
        keep,
        precision,
        tuning,
        passes,
        hooks or {},
        context=context,
        quantize=quantize,
    )
    return Compilation(source, options).emit(phase)


def _listed(shapes: Shapes | Sequence[Shapes]) -> Sequence[Shapes]:
    return [shapes] if isinstance(shapes, Mapping) else shapes
