"""The phases of a compilation, in order. This table drives `--emit`, IR dumps, timing, help and hooks.

Each phase imports what it needs as it runs, so that reading the table costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pipeline_errors import UsageError

if TYPE_CHECKING:
    from pipeline._compilation import Compilation


class Phase(NamedTuple):
    name: str
    result: str
    activity: str
    run: Callable[[Compilation], None]
    needs_target: bool = False


def _import(compilation: Compilation) -> None:
    from pipeline._frontends import import_model
    from pipeline._limits import check_tensor_sizes

    options = compilation.options
    compilation.module = import_model(
        compilation.source, example_inputs=options.example_inputs, shapes=options.shapes, keep=options.keep
    )
    check_tensor_sizes(compilation.module)


def _optimize(compilation: Compilation) -> None:
    from dialect_passes import optimize

    options = compilation.options
    compilation.explanation = optimize(compilation.module, options.passes, options.after_pass)


def _lower_quant(compilation: Compilation) -> None:
    from dialect_passes import lower_quant

    lower_quant(compilation.module)


def _form_dispatches(compilation: Compilation) -> None:
    from pipeline_kernels import form_dispatches

    form_dispatches(compilation.module, compilation.kernel_options)


def _generate_kernels(compilation: Compilation) -> None:
    from pipeline_kernels import generate_kernels

    generate_kernels(compilation.module, compilation.kernel_options)


PHASES = (
    Phase("imported", "linalg, with Q/DQ as quant ops", "Importing", _import),
    Phase("optimized", "the same, after the rewrites", "Optimizing", _optimize),
    Phase("linalg", "plain upstream MLIR, for other toolchains", "Lowering", _lower_quant),
    Phase("dispatches", "one function per dispatch", "Forming dispatches", _form_dispatches, True),
    Phase("spirv", "the kernels as SPIR-V", "Generating kernels", _generate_kernels, True),
)


def phases_through(name: str) -> tuple[Phase, ...]:
    """The named phase, after all that come before it."""
    names = [phase.name for phase in PHASES]
    if name not in names:
        raise UsageError(f"there is no phase named {name!r}. The phases are {', '.join(names)}")
    return PHASES[: names.index(name) + 1]
