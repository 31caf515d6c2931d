"""`pipeline.compare`."""

import inspect
from dataclasses import replace
from typing import Any

from pipeline._driver.api import compile, options_of
from pipeline._driver.loading import REFERENCE
from pipeline._driver.options import Calibration, Options, Progress
from pipeline._driver.progress import reporter
from pipeline._tools.compare.one_model import compare_with_recipe
from pipeline._tools.compare.result import Comparison
from pipeline._tools.compare.running import is_artifact
from pipeline._tools.compare.two_models import compare_models
from pipeline.runtime import Device
from pipeline_errors import UsageError


def compare(
    source: Any,
    example_inputs: Any = None,
    *,
    quantized: Any = None,
    inputs: Calibration | None = None,
    device: int | str | Device | None = None,
    seed: int = 0,
    progress: bool | Progress = False,
    **keywords: Any,
) -> Comparison:
    """Runs a float model and a quantized one on a device, and ranks the layers by the error that each causes.

    Args:
        source: The float model, as for `compile`.
        quantized: A model or an artifact that was quantized elsewhere. Without it, `quantize`, `max_error`
            or `precision` says what to make of `source`.
        inputs: Samples, in any form that `calibration` takes. By default the calibration samples, the
            example inputs, or else made-up ones.
        device: As for `load`.
        seed: The seed of made-up inputs.
        keywords: Those of `compile`, such as `quantize`, `calibration` and `shapes`.
    """
    call = inspect.signature(compile).bind(source, example_inputs, **keywords)
    call.apply_defaults()
    options = options_of(call.arguments)
    with reporter(progress) as report:
        return run_comparison(source, quantized, replace(options, progress=report), device, inputs, seed)


def run_comparison(
    source: Any,
    quantized: Any,
    options: Options,
    choice: int | str | Device | None,
    inputs: Calibration | None,
    seed: int,
) -> Comparison:
    """`compare` describes the arguments."""
    _check_request(source, quantized, options)
    if choice == REFERENCE:
        raise UsageError("compare measures the kernels themselves, so it needs a Vulkan device")
    device = choice if isinstance(choice, Device) else Device(choice)
    if quantized is None:
        return compare_with_recipe(source, options, device, inputs, seed)
    return compare_models(source, quantized, options, device, inputs, seed)


def _check_request(source: Any, quantized: Any, options: Options) -> None:
    quantizes = options.quantize is not None or options.max_error is not None
    if quantized is not None:
        if quantizes or options.calibration is not None:
            raise UsageError(
                "the second model is quantized already, so it takes no --quantize, --max-error or "
                "--calibration. Give the samples with --inputs"
            )
    elif is_artifact(source):
        raise UsageError("an artifact cannot be quantized: give the float model, and the artifact after it")
    elif not quantizes and options.precision in (None, "f32"):
        raise UsageError(
            "there is nothing to compare the model with: give --quantize int8, --max-error, "
            "--precision f16, or a quantized model after it"
        )
