"""`pipeline devices`."""

from pipeline._cli.flags import JsonFlag
from pipeline._cli.output import print_json, print_table
from pipeline._units import format_bytes


def devices(as_json: JsonFlag = False) -> None:
    """List the Vulkan devices, the best first.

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
    print_table(
        [">Index", "Name", "Kind", "Driver", "Vulkan", ">Memory", "Features"],
        (
            [d.index, d.name, d.kind, d.driver, d.api_version, format_bytes(d.memory), " ".join(d.features)]
            for d in found
        ),
    )
