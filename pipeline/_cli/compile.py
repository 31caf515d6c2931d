"""`pipeline compile`."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from pipeline._cli import flags
from pipeline._cli.destinations import check_destinations, fill_folder, model_inputs, with_checksum
from pipeline._cli.output import STANDARD_OUTPUT, print_json, print_table, say, writing
from pipeline._cli.schemes import print_schemes, schemes_report
from pipeline._cli.tune import write_tuning_bundle
from pipeline._driver.phases import PHASES, Stage, all_stages, stages_through
from pipeline._driver.progress import showing_progress
from pipeline._units import format_bytes, format_count, format_seconds
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from torch_mlir import ir

    from pipeline._artifact import Artifact
    from pipeline._tools.explain import Report

# A dump is for reading, so it leaves out constants of more elements than this.
_LARGEST_DUMPED = 256

_Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="OUT", help="[default: MODEL's name with .vkm; standard output for --emit]"
    ),
]
_Emit = Annotated[
    str | None,
    Option(
        "--emit",
        metavar="PASS|PHASE",
        help="Write the MLIR after a phase: "
        + "; ".join(f"{phase.name} ({phase.result})" for phase in PHASES)
        + ". Or after a pass of the back end, as `pipeline opt --list-passes` names them. "
        "The text can be edited, and compiled on.",
        autocompletion=lambda: [name for stage in all_stages() for name in stage.names],
    ),
]
_Kernels = Annotated[
    Path | None,
    Option(
        "--spv-dir", metavar="DIR", help="Also write each kernel as a .spv file, with bindings and grids."
    ),
]
_Bundle = Annotated[
    Path | None,
    Option(
        "--tuning-bundle",
        metavar="FILE",
        help="Also write candidate kernels, without weights, which `pipeline tune` times with no compiler.",
    ),
]
_Explain = Annotated[bool, Option("--explain", help="Report each rewrite that fired or declined, and why.")]
_Timing = Annotated[bool, Option("--timing", help="Report the time of each pass.")]
_Dump = Annotated[
    Path | None, Option("--dump-ir", metavar="DIR", help="Write the IR after each pass, as NN-NAME.mlir.")
]


def compile(
    model: flags.ModelPath,
    parts: flags.OtherParts = None,
    output: _Output = None,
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
    save_recipe: flags.SaveRecipeFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    disable: flags.DisableFlag = None,
    tuning: flags.TuningFlag = None,
    no_tuning: flags.NoTuningFlag = False,
    tuning_bundle: _Bundle = None,
    emit: _Emit = None,
    spv_dir: _Kernels = None,
    explain: _Explain = False,
    timing: _Timing = False,
    dump_ir: _Dump = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Compile a model to an artifact, or stop after a pass or a phase.

    \b
    Examples:
      pipeline compile model.pt2 -o model.vkm
      pipeline compile model.onnx --shape input_ids=1x32 --shape input_ids=1x128
      pipeline compile vad.onnx --state state=stateN
      pipeline compile encoder_model.onnx decoder_model_merged.onnx --context 448 -o whisper.vkm
      pipeline compile model.gguf --context 8192
      pipeline compile model.mlir --emit optimized --explain
      pipeline compile model.mlir --target amd --emit fuse -o fused.mlir && pipeline compile fused.mlir
      pipeline compile model.mlir --target portable --emit spirv --spv-dir kernels
    """
    last = PHASES[-1].name if emit is None else emit
    stages = stages_through(last)
    if spv_dir and stages[-1].phase != PHASES[-1]:
        raise UsageError(f"--spv-dir needs the kernels, but --emit {emit} stops before them")
    if tuning_bundle and emit:
        raise UsageError("--tuning-bundle goes with an artifact, not with --emit")
    if explain and stages[-1].phase == PHASES[0]:
        raise UsageError(f"--explain reports on the rewrites, but --emit {emit} stops before them")
    from pipeline._frontends.llm.sources import is_checkpoint, is_language_model, short_name

    if save_recipe and (not (quantize or max_error is not None) or emit == "import-model"):
        raise UsageError("--save-recipe needs the choice that --quantize or --max-error makes")
    if save_recipe and is_language_model(model):
        raise UsageError("a language model has no recipe to save: --quantize gives all its layers one scheme")
    if output is None:
        name = short_name(model) if is_checkpoint(model) or model.is_dir() else model.stem
        output = Path("-" if emit else f"{name}.vkm")
    to_stdout = output == STANDARD_OUTPUT
    if to_stdout and (as_json or not emit):
        raise UsageError("name a file with -o: standard output takes only the text of --emit, without --json")
    if save_recipe == STANDARD_OUTPUT:
        raise UsageError("--save-recipe needs the name of a file")
    dumps = {stage.name: dump_ir / f"{stage.number:02}-{stage.name}.mlir" for stage in stages if dump_ir}
    others = [tuning, quantize, calibration, *(plugins or ())]
    inputs = chain(model_inputs(model, target, *others), *map(model_inputs, parts or ()))
    check_destinations([output, tuning_bundle, save_recipe], inputs, dumps.values())

    from pipeline._driver.compilation import Compilation
    from pipeline._driver.recipes import recipe_json
    from pipeline._tools.explain import Explainer
    from pipeline_ir.context import without_op_classes

    with showing_progress() as progress, nullcontext() if plugins or enable else without_op_classes():
        tuned = flags.parse_tuning(tuning, no_tuning)
        options = flags.compiler_options(
            progress,
            target,
            flags.parse_shapes(shape, dim),
            bound,
            keep,
            precision,
            enable,
            disable,
            tuned,
            plugins,
        )
        options = replace(options, context=context, state=flags.parse_state(state))
        options = replace(options, quantize=quantize, calibration=calibration, max_error=max_error)
        compilation = Compilation([model, *parts] if parts else model, options)
        compilation.stop_at(last)
        explainer = Explainer(compilation) if explain else None
        for stage in compilation.run_through(last, verify_each=bool(dump_ir)):
            if explainer:
                explainer.observe(stage.phase.name)
            # IR that the back end printed is read as what it is.
            if dump := dumps.get(compilation.last_pass or stage.name):
                dump.parent.mkdir(parents=True, exist_ok=True)
                with writing(dump) as file:
                    file.write(with_checksum(dump, _text_of(compilation.module, _LARGEST_DUMPED)))
        artifact = compilation.artifact() if spv_dir or not emit else None
        report: dict[str, Any] = {
            "output": str(output),
            "seconds": compilation.seconds,
            "passes": [_timing(stage, seconds) for stage, seconds in compilation.timings],
        }
        if explainer:
            report["explanation"] = explainer.finish()

    if artifact and spv_dir:
        _write_kernels(artifact, spv_dir)
    if emit:
        with writing(output) as file:
            file.write(_text_of(compilation.emit(emit)))
    elif artifact:
        artifact.save(output)
        report |= _summary(artifact)
        if compilation.is_pretrained:
            report |= {"notes": compilation.notes, "signatures": _signatures(artifact)}
        if tuning_bundle:
            report["tuning_bundle"] = write_tuning_bundle(artifact, target, tuning_bundle)
    if quantized := compilation.quantized:
        report |= schemes_report(quantized)
        if save_recipe:
            with writing(save_recipe) as file:
                file.write(recipe_json(quantized.recipe))
    if as_json:
        print_json(report)
    else:
        if quantized and not to_stdout:
            print_schemes(quantized, sys.stdout)
        _print_report(report, timing, sys.stderr if to_stdout else sys.stdout)


def _timing(stage: Stage, seconds: float) -> dict[str, Any]:
    return {"phase": stage.phase.name, "pass": stage.name, "seconds": seconds}


def _text_of(module: "ir.Module", largest: int | None = None) -> bytes:
    # An exception inside MLIR's printer would abort the process, so it must not be the one to write.
    return module.operation.get_asm(
        binary=True, large_elements_limit=largest, large_resource_limit=largest, assume_verified=True
    )


def _write_kernels(artifact: "Artifact", folder: Path) -> None:
    """The members of an artifact as loose files. The manifest names the others, so it comes last."""
    from pipeline._artifact.container import to_loose_files

    members = to_loose_files(artifact.manifest, artifact.shaders, artifact.data)
    fill_folder(folder, dict(reversed(members.items())))


def _summary(artifact: "Artifact") -> dict[str, Any]:
    from pipeline._tools.report.summary import memory_bytes

    manifest = artifact.manifest
    dispatches = sum(len(entry.dispatches) for entry in manifest.entry_points)
    return {"target": manifest.target, "dispatches": dispatches, **memory_bytes(manifest)}


def _signatures(artifact: "Artifact") -> dict[str, dict[str, dict[str, str]]]:
    from pipeline._runtime.signature import format_tensor

    return {
        entry.name: {
            "inputs": {tensor.name: format_tensor(tensor) for tensor in entry.inputs},
            "outputs": {tensor.name: format_tensor(tensor) for tensor in entry.produced},
        }
        for entry in artifact.manifest.entry_points
    }


def _print_explanation(report: "Report", file: TextIO) -> None:
    for rewrite in report.rewrites:
        outcome = "fired" if rewrite.fired else "declined"
        say(f"{rewrite.source}: {rewrite.pass_name}: {rewrite.pattern} {outcome}: {rewrite.message}", file)
    say("" if report.rewrites else "No rewrite applies.\n", file)
    before, after = vars(report.before), vars(report.after)
    rows = (
        [name.replace("_", " ").capitalize(), f"{before[name]:,}", f"{after[name]:,}"]
        for name in before
        if None not in (before[name], after[name])
    )
    print_table(["", ">Before", ">After"], rows, file)


def _print_report(report: dict[str, Any], timing: bool, file: TextIO) -> None:
    if "explanation" in report:
        _print_explanation(report["explanation"], file)
    if timing:
        rows = [(row["phase"], row["pass"], format_seconds(row["seconds"])) for row in report["passes"]]
        total = ("total", "", format_seconds(sum(report["seconds"].values())))
        print_table(["Phase", "Pass", ">Time"], [*rows, total], file)
    for note in report.get("notes", ()):
        say(note, file)
    for entry, signature in report.get("signatures", {}).items():
        say(f"{entry}:", file)
        for role, tensors in signature.items():
            for name, kind in tensors.items():
                say(f"  {role.removesuffix('s'):6} {name}: {kind}", file)
    if "target" in report:
        weights, arena = format_bytes(report["weight_bytes"]), format_bytes(report["arena_bytes"])
        contents = f"{format_count(report['dispatches'], 'dispatch')}, {weights} of weights, {arena} of arena"
        say(f"Wrote {report['output']} for {report['target']}: {contents}", file)
    if bundle := report.get("tuning_bundle"):
        counts = (
            f"{format_count(bundle['kernels'], 'kernel')} of {format_count(bundle['problems'], 'problem')}"
        )
        say(f"Wrote {bundle['output']}: {counts}, {format_bytes(bundle['bytes'])}", file)
