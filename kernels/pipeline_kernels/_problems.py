"""What there is to tune in a module."""

import dataclasses
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_kernels._analysis.ops import functions_by_name
from pipeline_kernels._analysis.records import KERNEL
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
                    choice.problem, name, list(map(dataclasses.asdict, choice.candidates()))
                )
    return list(problems.values())
