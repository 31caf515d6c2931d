"""What an artifact keeps of its tunable dispatches, so that it can be tuned without its model."""

from torch_mlir import ir

from pipeline._artifact.manifest import Manifest
from pipeline_kernels._analysis.ops import functions_by_name
from pipeline_kernels._dispatch.editing import call, define_function


def describe_problems(module: ir.Module, manifest: Manifest) -> str:
    """A module with one dispatch function for each problem, and a caller that takes its weights as inputs."""
    names: dict[str, str] = {}
    for dispatch in (dispatch for entry in manifest.entry_points for dispatch in entry.dispatches):
        if dispatch.problem:
            names.setdefault(dispatch.problem, dispatch.name)
    if not names:
        return ""
    functions = functions_by_name(module)
    with module.context, ir.Location.unknown():
        problems = ir.Module.create()
        with ir.InsertionPoint(problems.body):
            for name in names.values():
                _add_caller(name, functions[name].clone().operation)
        return str(problems.operation.get_asm(assume_verified=True))


def _add_caller(name: str, dispatch: ir.Operation) -> None:
    types = dispatch.attributes["function_type"].value.inputs
    define_function(f"call_{name}", types, lambda *operands: call(dispatch, list(operands)), "public")
