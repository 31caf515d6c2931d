"""What there is to tune in a module."""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.traversal import functions_by_name
from pipeline_kernels._kernels.selection import choose
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.merged import separate_calls


@dataclass(frozen=True)
class Problem:
    """`dispatch` names the first function that poses it. Each candidate is a tuning file's entry."""

    key: str
    dispatch: str
    candidates: list[dict[str, object]]
    # The sizes of the call to time, where the dispatch has ranges.
    sample: tuple[int, ...]


def tuning_problems(module: ir.Module, options: KernelOptions) -> list[Problem]:
    """For a module in the `dispatches` phase. Each problem's first candidate is its default."""
    problems: dict[str, Problem] = {}
    with module.context, ir.Location.unknown():
        separate = separate_calls(module)
        for name, function in functions_by_name(module).items():
            for choice in choose(function, options)[1] if name in separate else ():
                if choice.problem and choice.problem not in problems:
                    candidates = [candidate.fields() for candidate in choice.candidates(options)]
                    problems[choice.problem] = Problem(choice.problem, name, candidates, choice.sample)
    return list(problems.values())
