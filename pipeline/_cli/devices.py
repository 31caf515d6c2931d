"""`pipeline devices`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from pipeline._cli.flags import JsonFlag
from pipeline._cli.output import print_json, print_table, say
from pipeline._units import format_bytes

if TYPE_CHECKING:
    from pipeline.runtime import DeviceInfo


def devices(as_json: JsonFlag = False) -> None:
    """List the Vulkan devices, the best first, and the rules that correct what their drivers report.

    \b
    Examples:
      pipeline devices
      pipeline devices --json > phone.json    # on the device, for `compile --target phone.json`
    """
    from pipeline._runtime.adapter import find_adapters

    found = [adapter.info for adapter in find_adapters()]
    if as_json:
        print_json(found)
        return
    from pipeline_kernels import nearest_target

    print_table(
        [">Index", "Name", "Kind", "Driver", "Vulkan", ">Memory", "Target", "Features"],
        (
            [
                *(d.index, d.name, d.kind, d.driver, d.api_version, format_bytes(d.memory)),
                *(nearest_target(asdict(d)), " ".join(d.features)),
            ]
            for d in found
        ),
    )
    for device in found:
        if lines := corrections(device):
            say(f"\nDevice {device.index}:")
            say("\n".join(f"  {line}" for line in lines))


def corrections(device: "DeviceInfo") -> list[str]:
    """How the record differs from what the driver reports."""
    from pipeline._runtime.rules import reasons

    lines = [f"Rule {name}: {reason}" for name, reason in reasons(device).items()]
    listed = {"Turned off": device.disabled, "Not compiled for": device.avoided}
    return lines + [f"{heading}: {' '.join(names)}" for heading, names in listed.items() if names]
