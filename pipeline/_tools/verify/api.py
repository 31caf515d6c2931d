"""`pipeline.verify`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dialect_passes import DEFAULT_PASSES, Pass
from pipeline._driver.api import options_of
from pipeline._driver.options import (
    AnyTarget,
    Bounds,
    Calibration,
    Hook,
    Precision,
    Progress,
    Quantize,
    Shapes,
    SizeOrRange,
    StatePairs,
)
from pipeline._driver.progress import reporter
from pipeline._tools.verify.findings import Verification
from pipeline._tools.verify.verifier import check_steps
from pipeline.runtime import Device
from pipeline_ir.custom_kernel import Kernel


def verify(
    source: Any,
    example_inputs: Any = None,
    target: AnyTarget = "auto",
    *,
    inputs: Any = None,
    device: int | str | Device | None = None,
    entry: str | None = None,
    seed: int = 0,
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
) -> Verification:
    """Compiles a model as `compile` does, and finds the first step that changes its results.

    A step that departs is no exception: the result is then false, and names it. `source` is left as it was.

    Args:
        inputs: The arrays of a call, as a tuple or a dict by name. By default the example inputs, or else
            made-up ones. They are cut or repeated for the other sizes of a range.
        device: As for `load`. With "reference", only the import and the passes are checked.
        entry: The entry point. By default the one that `inputs` fit, or else all.
        seed: The seed of made-up inputs.
    """
    options = options_of(locals())
    with reporter(progress) as report:
        return check_steps(source, replace(options, progress=report), device, inputs, entry, seed)
