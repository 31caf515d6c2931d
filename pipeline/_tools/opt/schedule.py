"""A textual pipeline as a list of passes: the rewrites, the back end's and upstream's."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from dialect_passes import PASSES, Pass, QuantizeModel, Registry
from pipeline._frontends import import_mlir
from pipeline._frontends.mlir.torch_values import torch_name
from pipeline._tensor_ops.opaque import Claims, claiming
from pipeline._tools.opt.diagnostics import Diagnostic
from pipeline._tools.opt.flags import OptFlags
from pipeline_errors import UsageError
from pipeline_ir.context import importing
from pipeline_ir.custom_kernel import Kernels
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import is_used, nested_ops, producer
from pipeline_ir.verifier import verify_attributes

if TYPE_CHECKING:
    from pipeline._tools.opt.back_end import BackEnd

# Where a pass may have to be nested. mlir-opt finds this out for itself.
_ANCHORS = ("func.func", "gpu.module", "spirv.module")
_ELEMENT = re.compile(r"\s*(?P<name>[\w.-]+)\s*(\{(?P<options>.*)\}|\((?P<nested>.*)\))?\s*", re.DOTALL)
_IMPORT = "import-model"
_CAST = re.compile(r"quantize|^tosa\.rescale$|\.[qd]cast$", re.IGNORECASE)


@dataclass(frozen=True)
class ScheduledPass:
    name: str
    run: Callable[[ir.Module], list[Diagnostic]]
    # The names of the passes that a module has to go through first.
    prerequisites: Callable[[ir.Module], list[str]] = lambda module: []


def list_passes(registry: Registry) -> list[tuple[str, str]]:
    from pipeline_kernels import BACKEND_PASSES

    return [
        (_IMPORT, _import_model.__doc__ or ""),
        *((name, registry.describe(name)) for name in registry.names()),
        *((backend_pass.name, backend_pass.summary) for backend_pass in BACKEND_PASSES),
    ]


class Schedule:
    def __init__(self, pipelines: Sequence[str], flags: OptFlags, report: Callable[[object], None]) -> None:
        self._flags, self._report, self._registry = flags, report, Registry(flags.load_pass_plugin)
        self._passes = [scheduled for pipeline in pipelines for scheduled in self._parse(pipeline)]
        if flags.target:
            # A wrong one is an error even if no pass needs it.
            _ = self._back_end
        named = {scheduled.name for scheduled in self._passes}
        # A name to print the IR at must be some pass's.
        for name in {*flags.mlir_print_ir_before, *flags.mlir_print_ir_after} - named:
            list(self._parse(name))

    @cached_property
    def _back_end(self) -> "BackEnd":
        from pipeline._tools.opt.back_end import BackEnd

        return BackEnd(self._flags, Kernels(self._registry.kernels))

    def passes_for(self, module: ir.Module) -> Iterator[ScheduledPass]:
        """The caller runs each before it asks for the next, since the IR decides what must come first."""
        for scheduled in self._passes:
            if earlier := ", ".join(scheduled.prerequisites(module)):
                self._report(f"note: for the IR that {scheduled.name} needs, these run first: {earlier}")
                yield from self._parse(earlier)
            yield scheduled

    def _parse(self, pipeline: str, anchors: tuple[str, ...] = ()) -> Iterator[ScheduledPass]:
        for text in _elements(pipeline):
            element = _ELEMENT.fullmatch(text)
            if element is None:
                raise UsageError(f"cannot read '{text}' as a pass")
            name = element["name"]
            if element["nested"] is not None:
                yield from self._parse(element["nested"], (*anchors, name))
            elif name == QuantizeModel.name:
                yield ScheduledPass(name, partial(_run_ours, self._registry.create(text)), _to_linalg)
            elif name in self._registry:
                yield ScheduledPass(name, partial(_run_ours, self._registry.create(text)))
            elif scheduled := self._pass_of_a_compilation(name):
                if element["options"]:
                    raise UsageError(f"{name} has no options")
                yield scheduled
            else:
                yield ScheduledPass(
                    name, partial(_run_upstream, name, _upstream_manager(name, text, anchors))
                )

    def _pass_of_a_compilation(self, name: str) -> ScheduledPass | None:
        if name == _IMPORT:
            return ScheduledPass(name, partial(_run_and_verify, _import_model))
        from pipeline._tools.opt.back_end import BY_NAME

        if (backend_pass := BY_NAME.get(name)) is None:
            return None
        run = partial(_run_and_verify, partial(self._back_end.run, backend_pass))
        return ScheduledPass(name, run, partial(self._back_end.prepare, backend_pass))


def _to_linalg(module: ir.Module) -> list[str]:
    dialects = {op.name.partition(".")[0] for op in nested_ops(module.operation)}
    return [_IMPORT] if dialects & {"torch", "tosa", "stablehlo"} else []


def _elements(pipeline: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    elements, depth = [""], 0
    for character in pipeline:
        depth += (character in "({") - (character in ")}")
        if character == "," and not depth:
            elements.append("")
        else:
            elements[-1] += character
    return [element for element in elements if element.strip()]


def _upstream_manager(name: str, text: str, anchors: tuple[str, ...]) -> PassManager:
    if anchors[:1] != ("builtin.module",):
        anchors = ("builtin.module", *anchors)
    errors = []
    for nesting in (anchors, *((*anchors, anchor) for anchor in _ANCHORS)):
        try:
            return PassManager.parse("(".join((*nesting, text)) + ")" * len(nesting))
        except ValueError as error:
            errors.append(str(error).splitlines()[0].split("error: ")[-1])
    raise UsageError(f"cannot run '{name}': {errors[0]}. `pipeline opt --list-passes` lists ours")


def _run_ours(pass_: Pass, module: ir.Module) -> list[Diagnostic]:
    remarks = pass_.run(module.operation) or []
    module.operation.verify()
    verify_attributes(module)
    outcomes = [(remark, "fired" if remark.fired else "declined") for remark in remarks]
    found = [
        Diagnostic(x.location, "remark", f"{x.pass_name} {outcome}: {x.message}") for x, outcome in outcomes
    ]
    return found + _foreign_casts(module) if pass_.name in PASSES else found


def _foreign_casts(module: ir.Module) -> list[Diagnostic]:
    """A warning for the first of each kind of Q or DQ that our passes do not see."""
    places: dict[str, ir.Location] = {}
    for op in nested_ops(module.operation):
        if not op.name.startswith(("quant.", "linalg.")) and _CAST.search(name := torch_name(op) or op.name):
            places.setdefault(name if op.name == "torch.operator" else op.name, op.location)
    advice = "The passes rewrite only the quant dialect and linalg"
    return [
        Diagnostic(
            describe_location(place), "warning", f"{name} is left alone. {advice}: run --import-model first"
        )
        for name, place in places.items()
    ]


def _run_and_verify(run: Callable[[ir.Module], None], module: ir.Module) -> list[Diagnostic]:
    run(module)
    module.operation.verify()
    verify_attributes(module)
    return []


def _import_model(module: ir.Module) -> None:
    """Lower the torch dialect, TOSA and StableHLO to linalg, with Q/DQ as quant ops."""
    with claiming(Claims(is_open=module.context.allow_unregistered_dialects)), importing(module.context):
        import_mlir(module, (), may_stay_dynamic=True)


def _run_upstream(name: str, manager: PassManager, module: ir.Module) -> list[Diagnostic]:
    """Which passes fold is not declared anywhere, so this looks at which pairs a pass has left."""
    before = _pairs(module)
    manager.run(module.operation)
    left = {type_ for type_, _ in _pairs(module)} if before else set()
    harm = "lowers this quantize → dequantize pair without rounding or saturating"
    if name != "lower-quant-ops":
        harm = "folds this quantize → dequantize pair away"
    message = f"upstream's {name} {harm}, which changes results. Run --lower-quant before it"
    return [Diagnostic(location, "warning", message) for type_, location in before if type_ not in left]


def _pairs(module: ir.Module) -> list[tuple[ir.Type, str]]:
    """The type and the location of each live dequantize that undoes a quantize."""
    pairs = []
    for op in nested_ops(module.operation):
        if op.name == "quant.dcast" and is_used(op.result):
            value = op.operands[0]
            while cast := producer(value, "quant.scast"):
                value = cast.operands[0]
            if producer(value, "quant.qcast"):
                pairs.append((value.type, describe_location(op.location)))
    return pairs
