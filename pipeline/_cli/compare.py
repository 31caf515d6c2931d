"""`pipeline compare`."""

import json
import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipeline._cli import flags
from pipeline._cli.destinations import check_destinations, model_inputs
from pipeline._cli.output import STANDARD_OUTPUT, print_json, print_table, say, writing
from pipeline._driver.progress import showing_progress
from pipeline._units import format_count
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from pipeline._tools.compare import Comparison

_LAYERS_SHOWN = 20

_Quantized = Annotated[
    Path | None,
    Argument(
        metavar="[QUANTIZED]",
        parser=flags.model_path,
        help="A model or an artifact that was quantized elsewhere, in place of --quantize.",
    ),
]
_Inputs = Annotated[
    Path | None,
    Option(
        "--inputs",
        "-i",
        metavar="IN.npz",
        help="Samples, along each array's first axis. "
        "[default: those of --calibration, or made up from --seed]",
    ),
]
_Html = Annotated[
    Path | None,
    Option("--html", metavar="FILE", help="Also write one offline page, with a plot of the costs."),
]


def compare(
    model: flags.ModelPath,
    quantized: _Quantized = None,
    quantize: flags.QuantizeFlag = None,
    calibration: flags.CalibrationFlag = None,
    max_error: flags.MaxErrorFlag = None,
    precision: flags.PrecisionFlag = None,
    inputs: _Inputs = None,
    seed: flags.SeedFlag = 0,
    device: flags.DeviceFlag = None,
    shape: flags.ShapeFlag = None,
    dim: flags.DimFlag = None,
    bound: flags.BoundFlag = None,
    state: flags.StateFlag = None,
    keep: flags.KeepFlag = None,
    context: flags.ContextFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    disable: flags.DisableFlag = None,
    tuning: flags.TuningFlag = None,
    no_tuning: flags.NoTuningFlag = False,
    html: _Html = None,
    save_recipe: flags.SaveRecipeFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Show what quantizing costs, and in which layers.

    Runs the float and the quantized model on the device. It gives each output's relative error, and ranks the
    layers by the error that each causes when it alone is quantized.

    \b
    Examples:
      pipeline compare model.onnx --quantize int4 --inputs test.npz
      pipeline compare model.pt2 --quantize w8a8 --calibration train.npz -i test.npz --html costs.html
      pipeline compare model.onnx model_qdq.onnx --inputs test.npz
    """
    if save_recipe and not (quantize or max_error is not None):
        raise UsageError("--save-recipe needs the choice that --quantize or --max-error makes")
    if STANDARD_OUTPUT in (html, save_recipe):
        raise UsageError("--html and --save-recipe need the name of a file")
    others = [inputs, calibration, tuning, Path(quantize) if quantize else None, *(plugins or ())]
    read = chain(model_inputs(model, "auto", *others), model_inputs(quantized) if quantized else ())
    check_destinations([html, save_recipe], read)

    from pipeline._tools.compare.api import run_comparison

    with showing_progress() as progress:
        shapes, tuned = flags.parse_shapes(shape, dim), flags.parse_tuning(tuning, no_tuning)
        options = flags.compiler_options(
            progress, "auto", shapes, bound, keep, precision, enable, disable, tuned, plugins
        )
        options = replace(options, context=context, state=flags.parse_state(state))
        options = replace(options, quantize=quantize, calibration=calibration, max_error=max_error)
        comparison = run_comparison(model, quantized, options, device, inputs, seed)
    (_print_json if as_json else _print_text)(comparison)
    if save_recipe and comparison.recipe:
        comparison.recipe.save(save_recipe)
        say(f"Wrote {save_recipe}", sys.stderr)
    if html:
        other = (
            quantized.name if quantized else Path(quantize or precision or f"--max-error {max_error}").name
        )
        with writing(html) as file:
            file.write(comparison.html(f"{model.name} against {other}").encode(errors="replace"))
        say(f"Wrote {html}", sys.stderr)


def _print_json(comparison: "Comparison") -> None:
    # JSON has no infinity.
    fields = json.dumps({"error": comparison.error, **vars(comparison)}, default=vars)
    print_json(json.loads(fields, parse_constant=lambda _: None))


def _print_text(comparison: "Comparison") -> None:
    from pipeline._tools.compare.tables import LAYER_HEADINGS, OUTPUT_HEADINGS, layer_rows, output_rows

    print_table(OUTPUT_HEADINGS, output_rows(comparison))
    if rows := layer_rows(comparison):
        say()
        print_table(LAYER_HEADINGS, rows[:_LAYERS_SHOWN])
    if hidden := len(rows[_LAYERS_SHOWN:]):
        say(f"  and {format_count(hidden, 'cheaper layer')}, which --json and --html list")
    say("\n".join(["", str(comparison), *comparison.notes]))
