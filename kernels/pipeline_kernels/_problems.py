"""What there is to tune in a module."""

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.build import call, define_function
from pipeline_ir.editing import before
from pipeline_ir.traversal import functions_by_name, integers, symbol_name, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.index import Index, flatten, unflatten, variables
from pipeline_kernels._analysis.ops import UPDATES, apply_index
from pipeline_kernels._analysis.records import KERNEL, WORK, Work, from_attribute
from pipeline_kernels._analysis.variants import variants_of
from pipeline_kernels._kernels.selection import choose
from pipeline_kernels._options import KernelOptions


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
        for name, function in functions_by_name(module).items():
            for choice in choose(function, options)[1] if KERNEL in function.attributes else ():
                if choice.problem and choice.problem not in problems:
                    candidates = [each.fields() for each in choice.candidates(options)]
                    problems[choice.problem] = Problem(choice.problem, name, candidates, choice.sample)
    return list(problems.values())


def describe_problems(module: ir.Module) -> str:
    """A module with one dispatch function for each problem, and a caller that takes its weights as inputs."""
    posing: dict[str, ir.Operation] = {}
    for function in functions_by_name(module).values():
        for variant in variants_of(function) if WORK in function.attributes else ():
            if key := from_attribute(Work, variant.work).problem:
                posing.setdefault(key, function)
    problems = ir.Module.create()
    with ir.InsertionPoint(problems.body):
        for function in dict.fromkeys(posing.values()):
            dispatch = function.clone().operation
            _fix_places(dispatch)
            _show_every_key(dispatch)
            _add_caller(dispatch)
    return str(problems.operation.get_asm(assume_verified=True)) if posing else ""


def _fix_places(dispatch: ir.Operation) -> None:
    """Gives updates indices of their own. Made-up inputs would collide, and then no two runs agree."""
    for op in (op for op in top_level_ops(dispatch) if op.name in UPDATES):
        with before(op):
            for n in range(2, len(op.operands)):
                op.operands[n] = _first_places(op) if op.name == "tensor.scatter" else build.index(0)


def _first_places(scatter: ir.Operation) -> ir.Value:
    _, destination, indices = scatter.operands
    batch = shape_of(indices)[:-1]
    extents = [shape_of(destination)[axis] for axis in integers(scatter, "scatter_dims")]
    place = unflatten(flatten(space := variables("place", batch), batch), extents)

    def coordinate(index: Index) -> ir.Value:
        return build.generate(
            [*batch, 1],
            type_of(indices),
            lambda _: build.convert(apply_index(index, space), type_of(indices)),
        )

    return tensors.concat([coordinate(index) for index in place], len(batch))


def _show_every_key(dispatch: ir.Operation) -> None:
    """Attention stops where an input says, and made-up inputs would leave it nothing to time."""
    attention = Attention.find(dispatch)
    if attention and (n := attention.extent) is not None:
        logits = attention.logits.op
        with before(logits):
            logits.operands[n] = build.generate(
                shape_of(logits.operands[n]), "i32", lambda _: build.scalar(attention.keys, "i32")
            )


def _add_caller(dispatch: ir.Operation) -> None:
    name, types = f"call_{symbol_name(dispatch)}", dispatch.attributes["function_type"].value.inputs
    define_function(name, types, lambda *operands: call(dispatch, list(operands)), "public")
