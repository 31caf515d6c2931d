"""`pipeline tune`."""

import math
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipeline._cli import flags
from pipeline._cli.destinations import check_destinations
from pipeline._cli.output import print_json, say
from pipeline._driver.progress import showing_progress
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from pipeline._artifact import Artifact
    from pipeline._driver.options import AnyTarget
    from pipeline._tools.tuning.case import Case

_Source = Annotated[
    Path,
    Argument(
        metavar="ARTIFACT|MODEL|BUNDLE",
        parser=flags.model_path,
        help="What to tune. A bundle, from `pipeline compile --tuning-bundle`, needs no compiler.",
    ),
]
_Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The tuning file to extend. [default: the user's own, which `pipeline compile` reads]",
    ),
]
_Budget = Annotated[
    float | None,
    Option(
        "--budget", metavar="SECONDS", min=0, help="Start no candidate after this long. [default: try all]"
    ),
]


def tune(
    source: _Source,
    output: _Output = None,
    budget: _Budget = None,
    device: flags.DeviceFlag = None,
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
    """Time candidate kernels on the device, and record the winners for later compiles.

    Each candidate's result is checked. Run it again to go on after an interrupt or a spent budget.

    \b
    Examples:
      pipeline tune model.vkm --budget 120
      pipeline compile model.onnx --target phone.json --tuning-bundle model.vkb
      pipeline tune model.vkb -o tuning.json
      pipeline compile model.onnx --target phone.json --tuning tuning.json
    """
    from pipeline._cli.sources import open_artifact
    from pipeline._driver.loading import is_model_file
    from pipeline._runtime.tuning_file import default_path, results_so_far
    from pipeline._tools.tuning.bundle import is_bundle, read_bundle
    from pipeline._tools.tuning.summary import summary
    from pipeline._tools.tuning.tuner import Tuner
    from pipeline.runtime import Device

    check_destinations(
        [output], [source, Path(quantize) if quantize else None, calibration, *(plugins or ())]
    )
    path, opened = output or default_path(), Device(device)
    # A file that is not ours is refused before any long work.
    results_so_far(path)
    if is_model_file(source) or not is_bundle(source):
        shapes = flags.parse_shapes(shape, dim)
        artifact = open_artifact(
            source, opened, shapes, bound, keep, "auto", precision, plugins, enable, quantize, calibration
        )
        cases = compile_cases(artifact, opened.info)
    elif any(
        (shape, dim, bound, keep, plugins, enable, quantize, calibration, precision not in (None, "f32"))
    ):
        raise UsageError(
            "plugins, --shape, --dim, --bound, --keep, --quantize and --precision are for a model, "
            f"and {source} is a bundle"
        )
    else:
        cases = read_bundle(source)
    with showing_progress() as progress:
        tuner = Tuner(cases, opened, path, partial(progress, "Timing candidates"))
        tuner.run(math.inf if budget is None else budget)
    if as_json:
        print_json({"output": str(path), "untried": tuner.untried, "results": list(tuner.results.values())})
    else:
        say("\n".join(summary(tuner, path)))


def compile_cases(artifact: "Artifact", target: "AnyTarget") -> list["Case"]:
    from pipeline._driver.options import Options
    from pipeline._driver.targets import kernel_options
    from pipeline._tools.tuning.candidates import tuning_cases

    cases, refusals = tuning_cases(artifact.manifest, kernel_options(Options(target=target, tuning=False)))
    for refusal in refusals:
        say(refusal, sys.stderr)
    return cases


def write_tuning_bundle(artifact: "Artifact", target: "AnyTarget", path: Path) -> dict[str, object]:
    from pipeline._tools.tuning.bundle import write_bundle

    cases = compile_cases(artifact, target)
    with showing_progress() as progress:
        kept = write_bundle(cases, path, partial(progress, "Compiling candidates"))
    return {"output": str(path), "problems": len(cases), "kernels": kept, "bytes": path.stat().st_size}
