"""The passes of a compilation, in order and by phase. They drive `--emit`, `--dump-ir`, `--timing` and hooks.

Each phase imports what it needs as it runs, so that reading the table costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pipeline_errors import UsageError

if TYPE_CHECKING:
    from pipeline._driver.unit import Unit
    from pipeline_kernels import BackendPass


class Action(NamedTuple):
    run: Callable[[Unit], None]
    # It changes no op inside a dispatch.
    keeps_bodies: bool = False


class Phase(NamedTuple):
    """A run of passes, named for the IR that the last of them leaves."""

    name: str
    result: str
    activity: str
    passes: Callable[[], dict[str, Action]]
    needs_target: bool = False


class Stage(NamedTuple):
    """A pass at its place in the table."""

    number: int
    name: str
    action: Action
    phase: Phase
    ends_phase: bool
    # Whether progress names it beside its phase.
    is_shown: bool

    @property
    def names(self) -> Sequence[str]:
        """What a user may call the IR that it leaves."""
        return (self.name, self.phase.name) if self.ends_phase else (self.name,)


def _import(unit: Unit) -> None:
    unit.import_model()


def _quantize(unit: Unit) -> None:
    unit.quantize_model()


def _optimize(unit: Unit) -> None:
    unit.optimize()


def _lower_quant(unit: Unit) -> None:
    from dialect_passes import lower_quant

    lower_quant(unit.module)


def _back_end(start: int | None, stop: int | None) -> dict[str, Action]:
    from pipeline_kernels import BACKEND_PASSES, run_pass

    def run(backend_pass: BackendPass, unit: Unit) -> None:
        run_pass(backend_pass, unit.module, unit.kernel_options)

    return {
        backend_pass.name: Action(partial(run, backend_pass), backend_pass.keeps_bodies)
        for backend_pass in BACKEND_PASSES[start:stop]
    }


PHASES = (
    Phase(
        "imported",
        "linalg, with Q/DQ as quant ops",
        "Importing",
        lambda: {"import-model": Action(_import), "quantize-model": Action(_quantize)},
    ),
    Phase("optimized", "the same, after the rewrites", "Optimizing", lambda: {"optimize": Action(_optimize)}),
    Phase(
        "linalg",
        "plain upstream MLIR, for other toolchains",
        "Lowering",
        lambda: {"lower-quant": Action(_lower_quant)},
    ),
    Phase(
        "dispatches", "one function per dispatch", "Forming dispatches", partial(_back_end, None, -1), True
    ),
    Phase("spirv", "the kernels as SPIR-V", "Generating kernels", partial(_back_end, -1, None), True),
)


def all_stages() -> Iterator[Stage]:
    number = 0
    for phase in PHASES:
        passes = phase.passes()
        is_shown = phase.needs_target and len(passes) > 1
        for position, (name, action) in enumerate(passes.items(), 1):
            yield Stage(number + position, name, action, phase, position == len(passes), is_shown)
        number += len(passes)


def stages_through(name: str) -> list[Stage]:
    """The named pass, or the last of the named phase, after all that come before it."""
    from dialect_passes import DEFAULT_PASSES

    stages = []
    for stage in all_stages():
        stages.append(stage)
        if name in stage.names:
            return stages
    if any(name == rewrite.name for rewrite in DEFAULT_PASSES):
        raise UsageError(
            f"{name} takes turns with the other rewrites inside `optimize`, so a compilation cannot stop "
            f"after it. Name `optimize`, or run it alone with `pipeline opt --{name}`"
        )
    phases, passes = ", ".join(phase.name for phase in PHASES), ", ".join(stage.name for stage in stages)
    raise UsageError(
        f"there is no phase or pass named {name!r}. The phases are {phases}. The passes are {passes}"
    )
