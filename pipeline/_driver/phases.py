"""The phases of a compilation, in order. This table drives `--emit`, IR dumps, timing, help and hooks.

Each phase imports what it needs as it runs, so that reading the table costs nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline._extras import require_extra
from pipeline_errors import UsageError

if TYPE_CHECKING:
    from torch_mlir import ir

    import pipeline_kernels
    from dialect_passes import Remark
    from pipeline._driver.options import Options, Precision


class Unit:
    """What the phases read and change: one model, and the options for it."""

    # From the `imported` phase on. Later phases change it in place.
    module: ir.Module
    # From the `optimized` phase on.
    remarks: list[Remark]
    # Only kernels need static shapes.
    may_stay_dynamic = False

    def __init__(self, source: Any, options: Options) -> None:
        self.source = source
        self.options = options
        # Files for the artifact to carry, such as a tokenizer.
        self.attachments: dict[str, bytes] = {}

    @cached_property
    def is_language_model(self) -> bool:
        from pipeline._frontends import is_language_model

        return is_language_model(self.source)

    @property
    def precision(self) -> Precision:
        return self.options.precision or ("f16" if self.is_language_model else "f32")

    @cached_property
    def kernel_options(self) -> pipeline_kernels.Options:
        from pipeline._driver.targets import kernel_options

        return kernel_options(replace(self.options, precision=self.precision))


class Phase(NamedTuple):
    name: str
    result: str
    activity: str
    run: Callable[[Unit], None]
    needs_target: bool = False


def _import(unit: Unit) -> None:
    from pipeline._frontends import import_model
    from pipeline._frontends.common.limits import check_tensor_sizes

    options = unit.options
    if unit.is_language_model:
        return _import_language_model(unit)
    if options.quantize:
        raise UsageError("--quantize is for a language model in GGUF or from Hugging Face")
    unit.module = import_model(
        unit.source,
        example_inputs=options.example_inputs,
        shapes=options.shapes,
        keep=options.keep,
        may_stay_dynamic=unit.may_stay_dynamic,
        cached_tokens=options.context,
    )
    check_tensor_sizes(unit.module)


def _import_language_model(unit: Unit) -> None:
    require_extra("llm", "Language models")
    from pipeline._frontends.common.limits import check_tensor_sizes
    from pipeline._frontends.llm.module import import_language_model

    options = unit.options
    if options.shapes or options.keep or options.example_inputs is not None:
        raise UsageError(
            "a language model takes no shapes, example inputs or ops to keep: --context sets its size"
        )
    unit.module, unit.attachments = import_language_model(
        unit.source,
        context=options.context,
        quantize=options.quantize,
        precision=unit.precision,
        target=None if unit.may_stay_dynamic else unit.kernel_options.target,
        progress=partial(options.progress, "Importing"),
    )
    check_tensor_sizes(unit.module)


def _optimize(unit: Unit) -> None:
    from dialect_passes import apply_passes

    options = unit.options
    unit.remarks = apply_passes(unit.module, options.passes, options.after_pass)


def _lower_quant(unit: Unit) -> None:
    from dialect_passes import lower_quant

    lower_quant(unit.module)


def _form_dispatches(unit: Unit) -> None:
    from pipeline_kernels import form_dispatches

    form_dispatches(unit.module, unit.kernel_options)


def _generate_kernels(unit: Unit) -> None:
    from pipeline_kernels import generate_kernels

    generate_kernels(unit.module, unit.kernel_options)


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
