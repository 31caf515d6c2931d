"""`pipeline check-device`."""

from typing import TYPE_CHECKING

import typer

from pipeline._cli.devices import corrections
from pipeline._cli.flags import DeviceFlag, JsonFlag
from pipeline._cli.output import complain, print_json, print_table, say
from pipeline._driver.progress import showing_progress

if TYPE_CHECKING:
    from pipeline._tools.device_check.report import Report, Result


def check_device(device: DeviceFlag = None, as_json: JsonFlag = False) -> None:
    """Check every family of kernels on a device against numpy, and print a report to send us.

    Where a kernel fails, it finds which feature to turn off. The report names no user, machine or file.

    \b
    Examples:
      pipeline check-device
      pipeline check-device --device 1 --json > report.json
    """
    from pipeline._runtime.adapter import choose_adapter
    from pipeline._runtime.rules import reasons
    from pipeline._tools.device_check.report import check_device

    with showing_progress() as progress:
        report = check_device(choose_adapter(device).info, progress)
    if as_json:
        verdict = {"passed": not report.failures, "disable": report.disable, "families": report.families}
        print_json({**verdict, "rules": reasons(report.device), **vars(report)})
    else:
        _print_text(report)
    if report.failures:
        complain(_advice(report))
        raise typer.Exit(1)


def _print_text(report: "Report") -> None:
    device = report.device
    say(f"pipeline {report.version} on {report.system}")
    say(f"Device: {device.name} ({device.kind}, vendor {device.vendor_id:#x})")
    say(f"Driver: {device.driver}, Vulkan {device.api_version}")
    say(f"Subgroups: {device.subgroup_size}, at least {device.min_subgroup_size}")
    say("\n".join([f"Features: {' '.join(device.features)}", *corrections(device), ""]))
    rows = ([result.name, " ".join(result.families), _verdict(result)] for result in report.results)
    print_table(["Check", "Families", "Result"], rows)
    say()
    for outcome in ("passed", "failed", "unused"):
        if names := [family for family, own in report.families.items() if own == outcome]:
            say(f"Families {outcome}: {' '.join(names)}")


def _verdict(result: "Result") -> str:
    if not result.fault:
        return "passed"
    cure = f"It passes without {' and '.join(result.disable)}" if result.disable else "No feature is to blame"
    return f"FAILED: {result.fault}. {cure}"


def _advice(report: "Report") -> str:
    from pipeline._runtime.disabling import VARIABLE, unwanted_features

    lines = [f"{report.device.name} failed {len(report.failures)} of the checks. Please send us this report."]
    if report.disable:
        names = ",".join(sorted(unwanted_features(report.disable)))
        lines.append(f"Set {VARIABLE}={names}, and compile your models again.")
    if not all(failure.disable for failure in report.failures):
        lines.append("Turning features off does not mend every failure, so try another driver.")
    return "\n".join(lines)
