"""What the passes read and change: one model, and the options for it."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Recipe, Remark, apply_passes, store_halves
from pipeline._driver.options import Options, Precision
from pipeline._driver.plugins import claims_of, import_naming_all, legalize, lowered_copy, may_have_changed
from pipeline._extras import require_extra
from pipeline._frontends import import_model, is_from_transformers, is_language_model, opened
from pipeline._frontends.common.limits import check_tensor_sizes
from pipeline._hub import Repository
from pipeline._tensor_ops.kept import keeping
from pipeline._tensor_ops.measured import bounding, step_bound
from pipeline._tensor_ops.opaque import Claims, claiming
from pipeline_errors import UsageError
from pipeline_ir.attachments import set_attachments
from pipeline_ir.attributes import AFTER, INT8, INT8_IF_FASTER, MOST_STEPS, PRECISION, TARGET
from pipeline_ir.control import DEFAULT_MOST_STEPS, STEPS, graph_ops
from pipeline_ir.signature import entry_points

if TYPE_CHECKING:
    import pipeline_kernels
    from pipeline._driver.quantizing.runner import Runner, Variant
    from pipeline._driver.quantizing.summary import Summary
    from pipeline.runtime import DeviceInfo


def settled_precision(module: ir.Module, asked: Precision | None) -> Precision | None:
    """The one that is asked for, or else the module's. Once the back end has begun, they must agree."""
    recorded = PRECISION.get(module.operation)
    if asked and recorded not in (None, asked) and AFTER.is_on(module.operation):
        raise UsageError(f"this IR is already compiled in part at the precision {recorded}, not {asked}")
    return asked or recorded


class Unit(ABC):
    # Once it is imported. Later passes change it in place.
    module: ir.Module
    # Only kernels need static shapes.
    may_stay_dynamic = False
    had_opaque_ops = False
    # What `quantize-model` made of each layer.
    quantized: Summary | None = None

    def __init__(self, source: Any, options: Options) -> None:
        self.source = opened(source)
        self.options = options
        self.is_language_model = is_language_model(self.source)
        self.precision: Precision = options.precision or ("f16" if self.is_language_model else "f32")
        self.remarks: list[Remark] = []
        # Whether the signature is of our choosing, and what else to tell the user about that choice.
        self.is_pretrained = isinstance(self.source, Repository) and not self.is_language_model
        self.notes: list[str] = []

    @cached_property
    def kernel_options(self) -> pipeline_kernels.KernelOptions:
        from pipeline._driver.targets import kernel_options

        return kernel_options(replace(self.options, precision=self.precision))

    @cached_property
    def runner(self) -> Runner:
        from pipeline._driver.quantizing.runner import Runner

        device = self.options.device
        return Runner(self.variant, device.index if device else None, self.options.progress)

    @abstractmethod
    def variant(self, module: ir.Module, device: DeviceInfo, is_exact: bool = False) -> Variant:
        """A copy of a variant of the imported module, to compile for a device as the module will be.

        An exact one computes in f32, whatever the precision.
        """

    @property
    def recipe(self) -> Recipe | None:
        return self.quantized.recipe if self.quantized else None

    @property
    def keys(self) -> list[str]:
        """Those of a dict of models."""
        return list(self.source) if isinstance(self.source, Mapping) else []

    @property
    def last_pass(self) -> str:
        """The last of the back end's passes that the module has been through, if any."""
        return AFTER.get(self.module.operation) or ""

    def resume(self, skipped: Sequence[str]) -> None:
        """Goes on with IR that the back end printed, for the target that it records."""
        from pipeline._driver.targets import kernel_options
        from pipeline_kernels import recorded_target

        with self.module.context:
            target = recorded_target(self.module)
        self.kernel_options = kernel_options(replace(self.options, precision=self.precision), target)
        options = self.options
        idle = {
            "shapes": options.shapes,
            "state": options.state,
            "ops to keep": options.keep,
            "quantizing": options.quantize or options.max_error is not None,
            "rewrites": tuple(options.passes) != DEFAULT_PASSES,
            **{f"the hook on {name}": name in skipped for name in options.hooks},
            **{f"disabling {name}": name in (*skipped, self.last_pass) for name in sorted(options.disabled)},
        }
        if names := ", ".join(filter(idle.get, idle)):
            warnings.warn(f"this IR is past {self.last_pass}, so these have no effect: {names}", stacklevel=1)
        self.accept_edits()

    def accept_edits(self) -> None:
        if self.last_pass:
            from pipeline_kernels import accept_edits

            accept_edits(self.module, self.kernel_options)
        elif self.had_opaque_ops:
            legalize(self.module, self.options, may_stay_dynamic=self.may_stay_dynamic)

    def for_reference(self) -> ir.Module:
        """The module as it is now, or a copy in which the plugins have lowered its opaque ops."""
        return lowered_copy(self.module, self.options) if self.had_opaque_ops else self.module

    def import_model(self) -> None:
        claims = claims_of(self.options, self.remarks, is_emitted=self.may_stay_dynamic)
        import_naming_all(self._import, claims)
        self.had_opaque_ops = bool(claims.admitted)
        if claims.admitted or claims.names or self.last_pass:
            self.module.context.allow_unregistered_dialects = True
        if self.options.state != {} and not self.last_pass:
            from pipeline._frontends.pairing import pair_state

            pair_state(self.module, self.options.state, self.keys)
        check_tensor_sizes(self.module)
        # A module carries its precision, so that its text compiles on to the same kernels.
        precision = settled_precision(self.module, self.options.precision) or self.precision
        if precision != self.precision:
            self.precision = precision
            self.kernel_options = replace(self.kernel_options, precision=precision)
        if self.options.precision and not self.last_pass:
            _forget_wishes(self.module)
        if self.precision != "f32" or PRECISION.is_on(self.module.operation):
            with self.module.context:
                PRECISION.set(self.module.operation, self.precision)
        if TARGET.is_on(self.module.operation) and not self.last_pass:
            self._take_stated_target()

    def _take_stated_target(self) -> None:
        """A module may name its own target, which stands in for `auto`."""
        from pipeline._driver.targets import kernel_options
        from pipeline_kernels import recorded_target

        with self.module.context:
            stated = recorded_target(self.module)
        if stated and self.options.target == "auto":
            options = replace(self.options, target=stated, precision=self.precision)
            self.kernel_options = kernel_options(options)

    def quantize_model(self) -> None:
        # A language model's weights are rounded as they are read.
        if self.is_language_model:
            return
        if self.options.quantize or self.options.max_error:
            from pipeline._driver.quantizing import quantize

            self.quantized = quantize(self.module, self.options, self.runner, self.remarks)
        self.store_halves()

    def store_halves(self) -> None:
        if self.precision != "f32":
            self.remarks += store_halves(self.module)

    def optimize(self) -> None:
        """What a plugin builds is checked as a model's ops are, and then gets the rewrites too."""
        rewrite = partial(apply_passes, self.module, self.options.passes, self.options.after_pass)
        remarks = rewrite()
        if may_have_changed(self.options, remarks) and (self.had_opaque_ops or not self.may_stay_dynamic):
            legalize(self.module, self.options, may_stay_dynamic=self.may_stay_dynamic)
            remarks = [*(remark for remark in remarks if remark.fired), *rewrite()]
        self.remarks += remarks

    def _import(self, claims: Claims) -> None:
        with bounding(self.options.bounds), claiming(claims):
            if self.is_language_model:
                self._import_language_model()
            else:
                with keeping(self.options.keep):
                    self._import_other_model()
            if STEPS in self.options.bounds or step_bound() > DEFAULT_MOST_STEPS:
                with self.module.context:
                    MOST_STEPS.set(self.module.operation, step_bound())

    def _load_pretrained(self) -> None:
        from pipeline._frontends.pytorch.pretrained import load_pretrained

        options = self.options
        loaded = load_pretrained(
            self.source, options.example_inputs, options.shapes, with_decoder=bool(options.context)
        )
        self.source, self.notes = loaded.module, loaded.notes
        self.options = replace(options, example_inputs=loaded.example_inputs)

    def _import_other_model(self) -> None:
        if isinstance(self.source, Repository):
            self._load_pretrained()
        options = self.options
        if options.context and is_from_transformers(self.source):
            from pipeline._frontends.pytorch.static_cache import with_static_cache

            self.source, examples, shapes = with_static_cache(
                self.source, options.example_inputs, options.shapes, options.context
            )
            self.options = options = replace(options, example_inputs=examples, shapes=shapes, context=None)
        self.module = import_model(
            self.source,
            example_inputs=options.example_inputs,
            shapes=options.shapes,
            may_stay_dynamic=self.may_stay_dynamic,
            cached_tokens=options.context,
        )

    def _import_language_model(self) -> None:
        require_extra("llm", "Language models")
        from pipeline._frontends.llm.module import import_language_model

        options = self.options
        if options.shapes or options.keep or options.example_inputs is not None:
            raise UsageError(
                "a language model takes no shapes, example inputs or ops to keep: --context sets its size"
            )
        if options.state:
            raise UsageError("a language model takes no --state: its cache is state already")
        is_measured = options.calibration is not None or options.max_error is not None
        if is_measured or options.quantize not in (None, "int4", "int8"):
            raise UsageError(
                "a language model takes --quantize int4 or int8, with no calibration. "
                "For int8 activations, add --precision int8"
            )
        self.module, attachments = import_language_model(
            self.source,
            context=options.context,
            quantize=None if options.quantize is None else str(options.quantize),
            precision=self.precision,
            target=self.kernel_options.target,
            progress=partial(options.progress, "Importing"),
        )
        set_attachments(self.module, attachments)
        with self.module.context:
            INT8_IF_FASTER.set(self.module.operation, True)


def _forget_wishes(module: ir.Module) -> None:
    """A precision that the caller names overrides what the model asks for."""
    INT8_IF_FASTER.remove(module.operation)
    for entry in entry_points(module):
        for op in graph_ops(entry):
            INT8.remove(op)
