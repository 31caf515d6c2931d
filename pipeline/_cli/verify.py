"""`pipeline verify`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from pipeline._cli import flags
from pipeline._cli.output import complain, print_json, print_table, say
from pipeline._driver.progress import showing_progress
from pipeline._units import format_count

if TYPE_CHECKING:
    from pipeline._tools.verify import Finding


def verify(
    model: flags.ModelPath,
    inputs: flags.InputsFlag = None,
    device: flags.DeviceOrReferenceFlag = None,
    entry: flags.EntryFlag = None,
    seed: flags.SeedFlag = 0,
    target: flags.TargetFlag = "auto",
    shape: flags.ShapeFlag = None,
    dim: flags.DimFlag = None,
    keep: flags.KeepFlag = None,
    precision: flags.PrecisionFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    disable: flags.DisableFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Find the first step that changes a model's results.

    Compares the imported model with PyTorch or ONNX Runtime. Then runs the CPU reference after each pass,
    each dispatch on the device from the reference's own inputs, and the whole model.

    \b
    Examples:
      pipeline verify model.pt2 --inputs in.npz
      pipeline verify model.mlir --device reference    # only the import and the passes
    """
    from pipeline._cli.npz import read_npz
    from pipeline._driver.loading import REFERENCE
    from pipeline._tools import verify as verifier
    from pipeline.runtime import Device

    arrays = read_npz(inputs) if inputs else None
    opened = None if device == REFERENCE else Device(device)
    with showing_progress() as progress:
        chosen = opened.info if opened and target == "auto" else target
        options = flags.compiler_options(
            progress,
            chosen,
            flags.parse_shapes(shape, dim),
            keep,
            precision,
            enable,
            disable,
            plugins=plugins,
        )
        findings = verifier.verify(model, options, opened, arrays, entry, seed)

    passed = all(finding.difference.within_bounds for finding in findings)
    place = opened.info.name if opened else REFERENCE
    if as_json:
        # JSON has no infinity.
        steps = json.loads(json.dumps(findings, default=vars), parse_constant=str)
        print_json({"passed": passed, "device": place, "steps": steps})
    else:
        _print_findings(findings, passed, place)
    if not passed:
        complain(_departure(findings[-1]))
        raise typer.Exit(1)


def _print_findings(findings: Sequence["Finding"], passed: bool, place: str) -> None:
    if findings:
        print_table(
            ["Entry", "Step", "Result"],
            ([each.entry_point, _step(each), _outcome(each)] for each in findings),
        )
    if passed:
        counts = [
            format_count(sum(each.stage == stage for each in findings), stage)
            for stage in ("pass", "dispatch")
        ]
        say(f"Verified on {place}: {' and '.join(counts)} agree with the reference{_origin(findings)}")


def _origin(findings: Sequence["Finding"]) -> str:
    imports = [each for each in findings if each.stage == "import"]
    if skipped := next((each for each in imports if each.skipped), None):
        return f". The import was not compared with {skipped.name}: {skipped.skipped}"
    return f", and the reference with {imports[0].name}" if imports else ""


def _step(finding: "Finding") -> str:
    if finding.stage == "import":
        return f"the import, against {finding.name}"
    if finding.stage == "model":
        return "the whole model"
    if finding.stage == "dispatch":
        return f"{finding.name} ({finding.kind})"
    return f"{finding.stage} {finding.name}"


def _outcome(finding: "Finding") -> str:
    difference = finding.difference
    if finding.skipped:
        return "not compared"
    if finding.failure:
        return f"fails: {finding.failure}"
    if not difference.elements:
        return "exact" if difference.within_bounds else "the results have other shapes or types"
    return (
        f"{difference.elements:,} of {difference.of:,} elements differ, by at most {difference.largest:.3g}; "
        f"relative error {difference.relative_error:.2g}"
    )


def _departure(finding: "Finding") -> str:
    place = f"{finding.source}: " if finding.source else ""
    step, standard = (
        ("the import", finding.name) if finding.stage == "import" else (_step(finding), "the reference")
    )
    return (
        f"{place}{step} departs from {standard}, in result {finding.difference.result}: {_outcome(finding)}"
    )
