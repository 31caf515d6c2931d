"""A textual pipeline as a list of steps, each one of our passes or one of upstream's."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from dialect_passes import PASSES, Remark, lower_quant
from pipeline._frontends.legality import check_legal
from pipeline._tools.opt.diagnostics import Diagnostic
from pipeline_errors import UsageError
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import is_used, nested_ops, producer

_ASSIGN_LAYOUTS = "assign-layouts"
# Where a pass may have to be nested. mlir-opt finds this out for itself.
_ANCHORS = ("func.func", "gpu.module", "spirv.module")
_ELEMENT = re.compile(r"\s*(?P<name>[\w.-]+)\s*(\{(?P<options>.*)\}|\((?P<nested>.*)\))?\s*", re.DOTALL)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[ir.Module], list[Diagnostic]]


def list_passes() -> list[tuple[str, str]]:
    rows = [(name, each.__doc__ or "") for name, each in PASSES.items()]
    return [
        *rows,
        (
            _ASSIGN_LAYOUTS,
            "Form dispatches for the portable target, and give each tensor a layout and a place.",
        ),
    ]


def parse_steps(pipelines: Sequence[str]) -> list[Step]:
    return [step for pipeline in pipelines for step in _parse(pipeline, ())]


def _parse(pipeline: str, anchors: tuple[str, ...]) -> Iterator[Step]:
    for text in _elements(pipeline):
        element = _ELEMENT.fullmatch(text)
        if element is None:
            raise UsageError(f"cannot read '{text}' as a pass")
        name, options = element["name"], element["options"] or ""
        if element["nested"] is not None:
            yield from _parse(element["nested"], (*anchors, name))
        elif name in PASSES:
            yield Step(name, partial(_run_ours, PASSES[name](**_options(name, PASSES[name], options)).run))
        elif name == _ASSIGN_LAYOUTS and not options:
            yield Step(name, partial(_run_ours, _assign_layouts))
        else:
            yield Step(name, partial(_run_upstream, name, _upstream_manager(name, text, anchors)))


def _elements(pipeline: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    elements, depth = [""], 0
    for character in pipeline:
        depth += (character in "({") - (character in ")}")
        if character == "," and not depth:
            elements.append("")
        else:
            elements[-1] += character
    return [each for each in elements if each.strip()]


def _options(name: str, kind: Any, text: str) -> dict[str, Any]:
    fields = {field.name.replace("_", "-"): field for field in dataclasses.fields(kind)}
    options = {}
    for key, _, value in (each.partition("=") for each in text.split()):
        if key not in fields:
            raise UsageError(f"{name} has no option '{key}'. Its options: {', '.join(fields) or 'none'}")
        if value not in _BOOLEANS:
            raise UsageError(f"the option '{key}' of {name} is true or false, not '{value}'")
        options[fields[key].name] = _BOOLEANS[value]
    return options


def _upstream_manager(name: str, text: str, anchors: tuple[str, ...]) -> PassManager:
    if anchors[:1] != ("builtin.module",):
        anchors = ("builtin.module", *anchors)
    errors = []
    for nesting in (anchors, *((*anchors, each) for each in _ANCHORS)):
        try:
            return PassManager.parse("(".join((*nesting, text)) + ")" * len(nesting))
        except ValueError as error:
            errors.append(str(error).splitlines()[0].split("error: ")[-1])
    raise UsageError(f"cannot run '{name}': {errors[0]}. `pipeline opt --list-passes` lists ours")


def _run_ours(run: Callable[[ir.Module], list[Remark]], module: ir.Module) -> list[Diagnostic]:
    remarks = run(module)
    module.operation.verify()
    return [
        Diagnostic(
            each.location,
            "remark",
            f"{each.pass_name} {'fired' if each.fired else 'declined'}: {each.message}",
        )
        for each in remarks
    ]


def _assign_layouts(module: ir.Module) -> list[Remark]:
    """Layouts are chosen among kernels, so this is the whole `dispatches` phase."""
    import pipeline_kernels

    check_legal(module)
    lower_quant(module)
    pipeline_kernels.form_dispatches(
        module, pipeline_kernels.Options(pipeline_kernels.resolve_target("portable"))
    )
    return []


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
