"""The compiler's public functions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Pass, Registry
from pipeline._artifact import Artifact
from pipeline._driver.compilation import Compilation
from pipeline._driver.disabling import without_passes
from pipeline._driver.options import (
    AnyTarget,
    Bounds,
    Calibration,
    Hook,
    Options,
    Precision,
    Progress,
    Quantize,
    Shapes,
    SizeOrRange,
    StatePairs,
)
from pipeline._driver.progress import reporter
from pipeline._frontends.common.shapes import Dimension
from pipeline_ir.custom_kernel import Kernel, Kernels

_AS_GIVEN = (
    *("example_inputs", "target", "keep", "precision", "context"),
    *("quantize", "calibration", "max_error", "tuning"),
)


def compile(
    source: Any,
    example_inputs: Any = None,
    target: AnyTarget = "auto",
    *,
    shapes: Shapes | Sequence[Shapes] | None = None,
    dims: Mapping[str, SizeOrRange] | None = None,
    bounds: Bounds | None = None,
    state: StatePairs | None = None,
    keep: Sequence[str] = (),
    precision: Precision | None = None,
    context: int | None = None,
    quantize: Quantize | None = None,
    calibration: Calibration | None = None,
    max_error: float | None = None,
    tuning: bool | str | os.PathLike[str] = True,
    passes: Sequence[Pass | str] = DEFAULT_PASSES,
    kernels: Sequence[Kernel] = (),
    disable: Sequence[str] = (),
    hooks: Mapping[str, Hook] | None = None,
    progress: bool | Progress = False,
) -> Artifact:
    """Compiles a model for a Vulkan device. `source` is left as it was.

    Args:
        source: The path of a `.mlir`, `.mlirbc`, `.pt2`, `.onnx` or `.tflite` file, an `nn.Module`, an
            `ExportedProgram`, an ONNX `ModelProto`, a LiteRT model's bytes or an `ir.Module`; or a dict of
            them by entry point. Or a `.gguf` file, or a Hugging Face folder or name, of any kind of model.
        example_inputs: What to trace an `nn.Module` with.
        target: "auto" (this machine's best device, else "portable"), the name of a chip or a profile, a
            `DeviceInfo`, a `Target`, or the path of a JSON file that holds either.
        shapes: Sizes for dynamic dimensions, as `{input name: shape}`. A list gives an entry point for each.
            A size may be a pair `(least, most)`, and each call then brings its own. In a dict of
            models, each takes those that fit its inputs, and those under its own key.
        dims: The same by the model's own names for dimensions, as `{"batch_size": (1, 8)}`.
        bounds: The most that a size which depends on the data can be, as `{name: N}`, or one number for each
            that has no bound of its own. The error for a missing bound gives its name.
        state: Inputs to keep on the device, each with the name or position of the output that is its next
            value, as `{"h": "next_h"}`. Both leave the signature, and the state starts as zeros.
        keep: Ops to leave whole, or to a plugin that knows them, such as "softmax" or "aten.gelu".
        precision: "f16" stores float weights in f16, and lets products round operands to it. Sums are f32.
            "int8" also rounds the input of each quantized linear to int8, in blocks of 32.
            That is the default for a language model, whose cache it halves; for others it is "f32".
        context: The most tokens that a language model takes in: by default its own length, up to 4096.
            With it, an ONNX decoder keeps its past on the device. So does an encoder-decoder, as the entry
            points `encode` and `decode`: a transformers model, or Optimum's folder or a list of its files.
        quantize: "int8" or "int4" rounds a float model's weights, and "w8a8" or "w4a8" its activations too.
            A `Recipe`, or the path of a saved one, gives each layer its own scheme.
        calibration: Real inputs: an iterable with those of one call in each item, or the path of an `.npz`.
            They fix the activations' scales, which each call would otherwise compute.
        max_error: Finds a small mix of schemes that keeps each output's relative error within this, on
            samples held out from `calibration`.
        tuning: The file that `pipeline tune` wrote: by default the user's own, or none if false.
        passes: The passes of the `optimized` phase, or their names, as in "fold-qdq{requantize=false}".
        kernels: Kernels of your own, for opaque ops.
        disable: The names of rewrites, or of optional passes of the back end, to leave out.
        hooks: By pass or phase, a function that is given the module after it, and may change it in place.
        progress: True shows progress on standard error. A function is instead called with what is being
            done, and with how many of how many steps are done, where the total is 0 if it is not known.
    """
    options = options_of(locals())
    with reporter(progress) as report:
        return Compilation(source, replace(options, progress=report)).artifact()


def lower(
    source: Any,
    phase: str,
    example_inputs: Any = None,
    target: AnyTarget = "auto",
    *,
    shapes: Shapes | Sequence[Shapes] | None = None,
    dims: Mapping[str, SizeOrRange] | None = None,
    bounds: Bounds | None = None,
    state: StatePairs | None = None,
    keep: Sequence[str] = (),
    precision: Precision | None = None,
    context: int | None = None,
    quantize: Quantize | None = None,
    calibration: Calibration | None = None,
    max_error: float | None = None,
    tuning: bool | str | os.PathLike[str] = True,
    passes: Sequence[Pass | str] = DEFAULT_PASSES,
    kernels: Sequence[Kernel] = (),
    disable: Sequence[str] = (),
    hooks: Mapping[str, Hook] | None = None,
    progress: bool | Progress = False,
) -> ir.Module:
    """Like `compile`, but stops after a phase or a pass, and returns IR that `compile` can go on with.

    The phases are "imported", "optimized", "linalg", "dispatches" and "spirv". The passes are those of
    `pipeline compile --timing`, such as "fuse".
    """
    options = options_of(locals())
    with reporter(progress) as report:
        return Compilation(source, replace(options, progress=report)).emit(phase)


def options_of(arguments: Mapping[str, Any]) -> Options:
    """From the arguments of `compile`, by name. Any others are ignored."""
    shapes, state = arguments["shapes"], arguments["state"]
    options = Options(
        **{name: arguments[name] for name in _AS_GIVEN},
        shapes=_listed(() if shapes is None else shapes, arguments["dims"] or {}),
        bounds=_by_name(arguments["bounds"]),
        state={} if state is None else state,
        passes=Registry().resolve(arguments["passes"]),
        kernels=Kernels(arguments["kernels"]),
        hooks=arguments["hooks"] or {},
    )
    return without_passes(options, arguments["disable"])


def _by_name(bounds: Bounds | None) -> Mapping[Any, int]:
    return {} if bounds is None else bounds if isinstance(bounds, Mapping) else {None: bounds}


def _listed(
    shapes: Shapes | Sequence[Shapes], dims: Mapping[str, SizeOrRange]
) -> Sequence[Mapping[Any, Any]]:
    named = {Dimension(name): size for name, size in dims.items()}
    listed = [shapes] if isinstance(shapes, Mapping) else shapes
    return [{**by_input, **named} for by_input in listed or [{}]] if named else listed
