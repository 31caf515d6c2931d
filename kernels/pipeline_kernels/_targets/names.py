"""A target by name: a profile or a chip, and then any features to do without, as in `mali,no-int8_dot`."""

from dataclasses import replace

from pipeline_errors import UsageError
from pipeline_ir.spelling import no_such
from pipeline_kernels._targets.chips import CHIPS
from pipeline_kernels._targets.profiles import PROFILES
from pipeline_kernels._targets.target import Target
from pipeline_kernels._targets.validation import FEATURES

NAMED = PROFILES | {name: chip.target(name) for name, chip in CHIPS.items()}
_OFF = "no-"


def named_target(name: str) -> Target:
    base, *switches = name.split(",")
    if base not in NAMED:
        chips = ", ".join(f"{name} ({chip.sold_as})" for name, chip in CHIPS.items())
        raise UsageError(
            f"unknown target {base!r}: the profiles are {', '.join(PROFILES)}, and the chips are {chips}"
        )
    for switch in switches:
        if not switch.startswith(_OFF):
            raise UsageError(f"the target {name!r} has {switch!r} where it needs {_OFF}FEATURE")
        if (feature := switch.removeprefix(_OFF)) not in FEATURES:
            raise UsageError(f"in the target {name}, {no_such('feature', feature, sorted(FEATURES))}")
    lacking = frozenset(switch.removeprefix(_OFF) for switch in switches)
    return replace(NAMED[base].without(lacking), name=name)


def name_without(name: str, features: frozenset[str]) -> str:
    return ",".join([name, *(_OFF + feature for feature in sorted(features))])
