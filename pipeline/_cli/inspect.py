"""`pipeline inspect`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pipeline._cli import flags
from pipeline._cli.destinations import check_destinations, model_inputs, with_checksum
from pipeline._cli.output import print_json, print_table, say, writing
from pipeline._units import format_bytes, format_count
from pipeline_errors import DeviceError, InputError, UsageError

if TYPE_CHECKING:
    from pipeline._artifact import Artifact
    from pipeline._artifact.manifest import EntryPoint, Manifest
    from pipeline._tools.report.page import Times

_Html = Annotated[
    bool,
    Option("--html", help="Write one offline page: dispatch graph, rewrites, memory plan and kernel times."),
]
_Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="OUT", help="Where the page goes. [default: the file's name with .html]"
    ),
]
_NoTimes = Annotated[bool, Option("--no-times", help="Do not run the model to time the page's kernels.")]


def inspect(
    source: flags.ArtifactPath,
    html: _Html = False,
    output: _Output = None,
    no_times: _NoTimes = False,
    device: flags.DeviceFlag = None,
    target: flags.TargetFlag = "auto",
    shape: flags.ShapeFlag = None,
    dim: flags.DimFlag = None,
    bound: flags.BoundFlag = None,
    keep: flags.KeepFlag = None,
    quantize: flags.QuantizeFlag = None,
    calibration: flags.CalibrationFlag = None,
    plugins: flags.PluginFlag = None,
    enable: flags.EnableFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Show an artifact's signature, dispatches and memory.

    \b
    Examples:
      pipeline inspect model.vkm
      pipeline inspect model.vkm --html -o report.html
    """
    from pipeline._artifact.schemes import layer_schemes
    from pipeline._cli.sources import open_artifact
    from pipeline._tools.report.page import render_page
    from pipeline._tools.report.summary import summarize

    if html and as_json:
        raise UsageError("choose one of --html and --json")
    if output and not html:
        raise UsageError("-o names the page that --html writes")
    default = Path(f"{source.stem}.html")
    check_destinations(
        [output],
        model_inputs(source, target, quantize, calibration, *(plugins or ())),
        [default] if html and not output else [],
    )
    shapes = flags.parse_shapes(shape, dim)
    artifact = open_artifact(
        source, None, shapes, bound, keep, target, None, plugins, enable, quantize, calibration
    )
    if html:
        page = render_page(source.name, artifact.manifest, None if no_times else _measure(artifact, device))
        with writing(output or default) as file:
            file.write(with_checksum(default, page.encode(errors="replace")))
        say(f"Wrote {output or default}", sys.stderr)
    elif as_json:
        schemes = layer_schemes(artifact.attachments)
        print_json(summarize(artifact.manifest) | ({"layers": schemes} if schemes else {}))
    else:
        _print_manifest(artifact.manifest, layer_schemes(artifact.attachments))


def _measure(artifact: "Artifact", device: str | None) -> "Times | None":
    from pipeline._cli.calls import call
    from pipeline._runtime.measure import profile, rewinder
    from pipeline._tools.report.page import Times
    from pipeline.runtime import load

    try:
        with load(artifact, device) as model:
            times = {}
            for entry in artifact.manifest.entry_points:
                rewind = rewinder(model)
                call(model, [entry], None, seed=0)
                times[entry.name] = profile(model, entry.name, rewind=rewind)
            return Times(model.device.info.name, times)
    except (DeviceError, InputError) as error:
        if device is not None:
            raise
        say(f"The page has no kernel times: {error}", sys.stderr)
        return None


def _print_manifest(manifest: "Manifest", schemes: dict[str, str]) -> None:
    from pipeline._runtime.signature import format_tensor
    from pipeline._tools.report.summary import memory_bytes

    say(
        f"Target:   {manifest.target}"
        + (f" (needs {', '.join(manifest.features)})" if manifest.features else "")
    )
    for label, size in zip(("Weights:", "Arena:", "State:"), memory_bytes(manifest).values(), strict=True):
        say(f"{label:9} {format_bytes(size)} ({size:,} bytes)" if size >= 1024 else f"{label:9} {size} bytes")
    if schemes:
        say(
            "Layers:   " + ", ".join(f"{n} {scheme}" for scheme, n in Counter(schemes.values()).most_common())
        )
    for tensor in manifest.state:
        say(f"  state  {tensor.name}: {format_tensor(tensor)}")
    for entry in manifest.entry_points:
        kinds = [manifest.kernels[dispatch.kernel].kind for dispatch in entry.dispatches]
        tally = ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common())
        say(
            f"\n{entry.name}: {format_count(len(kinds), 'dispatch')}" + (f" ({tally})" if tally else ""),
            bold=True,
        )
        roles = {"input": entry.inputs, "output": entry.outputs, "writes": entry.changed}
        for role, tensors in roles.items():
            for tensor in tensors:
                codes = f", scale {tensor.scale:.9g}, zero point {tensor.zero_point}" if tensor.scale else ""
                say(f"  {role:6} {tensor.name}: {format_tensor(tensor)}{codes}")
        say()
        print_table(["Dispatch", "Kernel", "Work", ">Grid", "Source"], _rows(entry, kinds))


def _rows(entry: "EntryPoint", kinds: list[str]) -> Iterator[list[str]]:
    from pipeline._tools.report.outline import outline

    for depth, step in outline(entry):
        if isinstance(step, int):
            dispatch = entry.dispatches[step]
            grid = "x".join(map(str, dispatch.grid))
            yield ["  " * depth + dispatch.name, kinds[step], dispatch.description, grid, dispatch.source]
        else:
            yield ["  " * depth + step.kind, "", str(step), "", ""]
