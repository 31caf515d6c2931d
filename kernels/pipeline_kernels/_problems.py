"""What there is to tune in a module."""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.build import call, define_function
from pipeline_ir.traversal import functions_by_name, symbol_name
from pipeline_kernels._analysis.records import KERNEL, WORK, Work, from_attribute
from pipeline_kernels._kernels.selection import choose
from pipeline_kernels._options import Options


@dataclass(frozen=True)
class Problem:
    """`dispatch` names the first function that poses it. Each candidate is a value for `Options.tuning`."""

    key: str
    dispatch: str
    candidates: list[dict[str, object]]


def tuning_problems(module: ir.Module, options: Options) -> list[Problem]:
    """For a module in the `dispatches` phase. Each problem's first candidate is its default."""
    problems: dict[str, Problem] = {}
    with module.context, ir.Location.unknown():
        for name, function in functions_by_name(module).items():
            choice = choose(function, options) if KERNEL in function.attributes else None
            if choice and choice.problem and choice.problem not in problems:
                problems[choice.problem] = Problem(
                    choice.problem, name, [each.fields() for each in choice.candidates(options)]
                )
    return list(problems.values())


def describe_problems(module: ir.Module) -> str:
    """A module with one dispatch function for each problem, and a caller that takes its weights as inputs."""
    posing: dict[str, ir.Operation] = {}
    for function in functions_by_name(module).values():
        if WORK in function.attributes and (key := from_attribute(Work, function.attributes[WORK]).problem):
            posing.setdefault(key, function)
    problems = ir.Module.create()
    with ir.InsertionPoint(problems.body):
        for function in posing.values():
            _add_caller(function.clone().operation)
    return str(problems.operation.get_asm(assume_verified=True)) if posing else ""


def _add_caller(dispatch: ir.Operation) -> None:
    name, types = f"call_{symbol_name(dispatch)}", dispatch.attributes["function_type"].value.inputs
    define_function(name, types, lambda *operands: call(dispatch, list(operands)), "public")
