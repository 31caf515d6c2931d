"""`pipeline targets`."""

import json
from typing import Annotated

from typer import Argument

from pipeline._cli.output import print_table, say

_Named = Annotated[
    str | None, Argument(metavar="[TARGET]", help="Anything that --target takes: a name, auto or a file.")
]


def targets(target: _Named = None) -> None:
    """List the named targets, or print one as a JSON file to edit.

    \b
    Examples:
      pipeline targets
      pipeline targets mali > mine.json && pipeline compile model.onnx --target mine.json
    """
    from pipeline._driver.target_files import target_fields
    from pipeline._driver.targets import make_target
    from pipeline_kernels import CHIPS, PROFILES

    if target is None:
        profiles = [[name, "profile", ""] for name in PROFILES]
        chips = [[name, "chip", chip.sold_as] for name, chip in CHIPS.items()]
        print_table(["Target", "Kind", "Sold as"], profiles + chips)
        return
    fields = target_fields(make_target(target))
    say("{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items()) + "\n}")
