"""`pipeline run`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pipeline._cli import flags
from pipeline._cli.destinations import check_destinations, model_inputs
from pipeline._cli.output import print_json, say
from pipeline._driver.progress import showing_progress
from pipeline._units import format_type

if TYPE_CHECKING:
    from pipeline._cli.calls import FinishedCall
    from pipeline._runtime.arrays import Array

_Outputs = Annotated[
    Path | None,
    Option(
        "--outputs",
        "-o",
        metavar="OUT.npz",
        help="Where the results go, in order, and then any inputs that the model changes. "
        "[default: print them]",
    ),
]


def run(
    source: flags.ArtifactPath,
    inputs: flags.InputsFlag = None,
    outputs: _Outputs = None,
    device: flags.DeviceOrReferenceFlag = None,
    entry: flags.EntryFlag = None,
    seed: flags.SeedFlag = 0,
    target: flags.TargetFlag = "auto",
    shape: flags.ShapeFlag = None,
    dim: flags.DimFlag = None,
    bound: flags.BoundFlag = None,
    keep: flags.KeepFlag = None,
    precision: flags.PrecisionFlag = None,
    quantize: flags.QuantizeFlag = None,
    calibration: flags.CalibrationFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Run an artifact or a model once.

    \b
    Examples:
      pipeline run model.vkm --inputs in.npz --outputs out.npz
      pipeline run model.mlir --device reference
    """
    from pipeline._cli.calls import call
    from pipeline._cli.npz import write_npz
    from pipeline._cli.sources import open_artifact
    from pipeline._driver.loading import REFERENCE, check_reference_source
    from pipeline._runtime.npz import read_npz
    from pipeline._tools.inputs import select_entries
    from pipeline.runtime import Device, load

    check_destinations(
        [outputs], model_inputs(source, target, inputs, quantize, calibration, *(plugins or ()))
    )
    arrays = read_npz(inputs) if inputs else None
    shapes = flags.parse_shapes(shape, dim)
    if device == REFERENCE:
        check_reference_source(source)
        from pipeline._driver.compilation import Compilation
        from pipeline._reference.model import ReferenceModel

        with showing_progress() as progress:
            options = flags.compiler_options(
                progress, target, shapes, bound, keep, enable=enable, plugins=plugins
            )
            options = replace(options, quantize=quantize, calibration=calibration)
            module = Compilation(source, options).imported_for_reference()
            progress("Running the reference", 0, 0)
            reference = ReferenceModel(module, options.kernels)
            done = call(reference, select_entries(reference._entries, entry), arrays, seed)
    else:
        opened = Device(device)
        artifact = open_artifact(
            source, opened, shapes, bound, keep, target, precision, plugins, enable, quantize, calibration
        )
        entries = select_entries(artifact.manifest.entry_points, entry)
        with load(artifact, opened) as model:
            done = call(model, entries, arrays, seed)
        device = opened.info.name

    results = _by_name(done)
    if outputs:
        write_npz(outputs, results)
    if as_json:
        described = [_describe(name, array, values=not outputs) for name, array in results.items()]
        count = len(done.outputs)
        tensors = {"outputs": described[:count], "changed_inputs": described[count:]}
        print_json({"device": device, "entry_point": done.entry.name, **tensors})
    elif outputs and not inputs and done.inputs:
        say(f"{outputs} has the results of {done.entry.name} for inputs made up from seed {seed}", sys.stderr)
    elif not outputs:
        say(f"Ran {done.entry.name} on {device}" + ("" if inputs else f", with inputs from seed {seed}"))
        _print_results(results, len(done.outputs))


def _by_name(done: "FinishedCall") -> dict[str, "Array"]:
    names = [tensor.name for tensor in done.entry.produced]
    if len(set(names)) < len(names):
        names = [f"arr_{position}" for position in range(len(names))]
    changed = (done.inputs[change.input] for change in done.entry.changes)
    return dict(zip(names, (*done.outputs, *changed), strict=True))


def _describe(name: str, array: "Array", values: bool) -> dict[str, object]:
    import numpy as np

    description: dict[str, object] = {"name": name, "dtype": array.dtype.name, "shape": array.shape}
    if values and "float" in array.dtype.name:
        # JSON has no infinity and no NaN, so those are strings.
        wide = array.astype(np.float64)
        description["values"] = np.where(np.isfinite(wide), wide.astype(object), wide.astype(str)).tolist()
    elif values:
        description["values"] = array.tolist()
    return description


def _print_results(results: dict[str, "Array"], output_count: int) -> None:
    import numpy as np

    for position, (name, array) in enumerate(results.items()):
        role = "" if position < output_count else " (changed input)"
        say(f"{name}: {format_type(array.dtype, array.shape)}{role}", bold=True)
        say(np.array2string(array, max_line_width=110, threshold=256))
