"""`pipeline verify`."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from pipeline._cli import flags
from pipeline._cli.output import complain, print_json, print_table, say
from pipeline._driver.progress import showing_progress

if TYPE_CHECKING:
    from pipeline._tools.verify import Verification


def verify(
    model: flags.ModelPath,
    parts: flags.OtherParts = None,
    inputs: flags.InputsFlag = None,
    device: flags.DeviceOrReferenceFlag = None,
    entry: flags.EntryFlag = None,
    seed: flags.SeedFlag = 0,
    target: flags.TargetFlag = "auto",
    shape: flags.ShapeFlag = None,
    dim: flags.DimFlag = None,
    bound: flags.BoundFlag = None,
    state: flags.StateFlag = None,
    keep: flags.KeepFlag = None,
    precision: flags.PrecisionFlag = None,
    context: flags.ContextFlag = None,
    quantize: flags.QuantizeFlag = None,
    calibration: flags.CalibrationFlag = None,
    max_error: flags.MaxErrorFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    disable: flags.DisableFlag = None,
    tuning: flags.TuningFlag = None,
    no_tuning: flags.NoTuningFlag = False,
    as_json: flags.JsonFlag = False,
) -> None:
    """Find the first step that changes a model's results.

    Compares the imported model with PyTorch, ONNX Runtime or LiteRT. Then runs the CPU reference after each
    pass, each dispatch on the device from the reference's own inputs, and the whole model. It does so at the
    least, a middle and the largest size of each range, calls a model with state twice, and compares changed
    inputs. Where it has no framework to compare with, it says "Checked only in part".

    \b
    Examples:
      pipeline verify model.pt2 --inputs in.npz
      pipeline verify model.mlir --device reference    # only the import and the passes
    """
    from pipeline._runtime.npz import read_npz
    from pipeline._tools.verify.verifier import check_steps

    arrays = read_npz(inputs) if inputs else None
    with showing_progress() as progress:
        shapes, tuned = flags.parse_shapes(shape, dim), flags.parse_tuning(tuning, no_tuning)
        options = flags.compiler_options(
            progress, target, shapes, bound, keep, precision, enable, disable, tuned, plugins
        )
        options = replace(options, context=context, state=flags.parse_state(state))
        options = replace(options, quantize=quantize, calibration=calibration, max_error=max_error)
        result = check_steps([model, *parts] if parts else model, options, device, arrays, entry, seed)
    (_print_json if as_json else _print_text)(result)
    if not result.passed:
        complain(result)
        raise typer.Exit(1)


def _print_json(result: "Verification") -> None:
    # JSON has no infinity.
    fields = json.loads(json.dumps(result, default=vars), parse_constant=str)
    print_json({"passed": result.passed, "verified": result.verified, **fields})


def _print_text(result: "Verification") -> None:
    if result.steps:
        rows = ([step.entry_point, step.step, len(step.calls), step.outcome] for step in result.steps)
        print_table(["Entry", "Step", ">Calls", "Result"], rows)
    if result.passed:
        say(result)
