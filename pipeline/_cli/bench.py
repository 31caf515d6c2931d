"""`pipeline bench`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pipeline._cli import flags
from pipeline._cli.output import print_json, print_table, say
from pipeline._driver.progress import showing_progress
from pipeline._units import format_count, format_seconds

if TYPE_CHECKING:
    from pipeline._cli.calls import FinishedCall
    from pipeline._runtime.dispatch_times import Ceilings
    from pipeline._runtime.kernel_statistics import Statistics
    from pipeline._runtime.measure import Rewind
    from pipeline.runtime import Device, Model

# Drivers name their statistics as they like. The table shows those with one of these words; JSON has all.
_WORTH_A_COLUMN = ("gpr", "register", "spill", "occupancy", "wave", "per simd")

_Seconds = Annotated[float, Option("--seconds", min=0, max=3600, help="How long to repeat each measurement.")]
_Profile = Annotated[
    bool, Option("--profile", help="Also time each dispatch, against the device's ceilings.")
]


def bench(
    source: flags.ArtifactPath,
    inputs: flags.InputsFlag = None,
    device: flags.DeviceFlag = None,
    entry: flags.EntryFlag = None,
    seconds: _Seconds = 1.0,
    profile: _Profile = False,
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
    """Time each entry point of an artifact or a model.

    \b
    Examples:
      pipeline bench model.vkm
      pipeline bench model.vkm --inputs in.npz --profile
    """
    from pipeline._cli.calls import call
    from pipeline._cli.sources import open_artifact
    from pipeline._runtime.kernel_statistics import kernel_statistics
    from pipeline._runtime.measure import rewinder
    from pipeline._runtime.npz import read_npz
    from pipeline._tools.inputs import select_entries
    from pipeline.runtime import Device, load

    arrays = read_npz(inputs) if inputs else None
    opened = Device(device)
    shapes = flags.parse_shapes(shape, dim)
    artifact = open_artifact(
        source, opened, shapes, bound, keep, target, precision, plugins, enable, quantize, calibration
    )
    entries = select_entries(artifact.manifest.entry_points, entry)
    report: dict[str, Any] = {"device": opened.info.name, "driver": opened.info.driver, "entry_points": []}
    with showing_progress() as progress, load(artifact, opened) as model:
        if profile:
            progress("Measuring the device's ceilings", 0, 0)
            report["ceilings"] = _measure_ceilings(opened, seconds)
            statistics = kernel_statistics(artifact, opened)
        for candidates in [[selected] for selected in entries] if arrays is None else [entries]:
            progress("Timing", 0, 0)
            rewind = rewinder(model)
            first = call(model, candidates, arrays, seed)
            timed = _time(model, first, seconds, rewind)
            if profile:
                kinds = [kernel.kind for kernel in artifact.manifest.kernels]
                timed["dispatches"] = _profile(
                    model, first, seconds, rewind, report["ceilings"], kinds, statistics
                )
            report["entry_points"].append(timed)
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _time(model: "Model", first: "FinishedCall", seconds: float, rewind: "Rewind") -> dict[str, Any]:
    from pipeline._runtime.measure import time_calls, time_device

    name = first.entry.name
    function = model[name]
    return {
        "name": name,
        "host_to_host": time_calls(lambda: function(*first.inputs), seconds, rewind=rewind),
        "on_device": time_device(model, name, seconds, rewind=rewind),
    }


def _measure_ceilings(device: "Device", seconds: float) -> "Ceilings":
    from pipeline._driver.assemble import ceiling_artifact
    from pipeline._driver.options import Options
    from pipeline._driver.targets import kernel_options
    from pipeline._runtime.measure import measure_ceilings

    return measure_ceilings(
        ceiling_artifact(kernel_options(Options(target=device.info))), device, seconds / 2
    )


def _profile(
    model: "Model",
    first: "FinishedCall",
    seconds: float,
    rewind: "Rewind",
    ceilings: "Ceilings",
    kinds: list[str],
    statistics: list["Statistics"],
) -> list[dict[str, Any]]:
    from pipeline._runtime.measure import profile

    return [
        {
            "name": timed.dispatch.name,
            "kind": kinds[timed.dispatch.kernel],
            "description": timed.dispatch.description,
            "runs": timed.runs,
            "seconds": timed.seconds,
            "gflops": timed.gflops,
            "gbytes_per_second": timed.gbytes_per_second,
            "share_of_ceiling": timed.share_of(ceilings),
            "statistics": statistics[timed.dispatch.kernel],
        }
        for timed in profile(model, first.entry.name, seconds, rewind=rewind)
    ]


def _print_report(report: dict[str, Any]) -> None:
    say(f"Device: {report['device']}, {report['driver']}")
    if ceilings := report.get("ceilings"):
        say(f"Ceilings: {ceilings.gflops:.1f} GFLOP/s, {ceilings.gbytes_per_second:.1f} GB/s")
    for entry in report["entry_points"]:
        say(f"\n{entry['name']}", bold=True)
        for label, timing in (("host to host", entry["host_to_host"]), ("on the device", entry["on_device"])):
            median, best = format_seconds(timing.median), format_seconds(timing.minimum)
            say(f"  {label:14}{median:>10} median, {best} best, {format_count(timing.runs, 'run')}")
        if entry.get("dispatches"):
            say()
            _print_profile(entry["dispatches"])


def _print_profile(dispatches: list[dict[str, Any]]) -> None:
    total = sum(dispatch["seconds"] for dispatch in dispatches)
    figures = [
        name for name in dispatches[0]["statistics"] if any(word in name.lower() for word in _WORTH_A_COLUMN)
    ]
    header = ["Dispatch", "Kernel", ">Runs", ">Time", ">Share", ">GFLOP/s", ">GB/s", ">Of ceiling"]
    print_table(
        [*header, *(f">{name}" for name in figures), "Work"],
        (
            [
                dispatch["name"],
                dispatch["kind"],
                f"{dispatch['runs']:,}",
                format_seconds(dispatch["seconds"]),
                f"{dispatch['seconds'] / total:.1%}",
                f"{dispatch['gflops']:.2f}",
                f"{dispatch['gbytes_per_second']:.2f}",
                f"{dispatch['share_of_ceiling']:.0%}",
                *(dispatch["statistics"].get(name, "") for name in figures),
                dispatch["description"],
            ]
            for dispatch in dispatches
        ),
    )
    by_kind: dict[str, float] = {}
    for dispatch in dispatches:
        by_kind[dispatch["kind"]] = by_kind.get(dispatch["kind"], 0) + dispatch["seconds"]
    say()
    print_table(
        ["Kernel", ">Time", ">Share"],
        (
            [kind, format_seconds(seconds), f"{seconds / total:.1%}"]
            for kind, seconds in sorted(by_kind.items(), key=lambda item: -item[1])
        ),
    )
