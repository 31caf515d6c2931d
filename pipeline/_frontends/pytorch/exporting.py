"""From a file, a module or an exported program, to what is traced for each set of shapes."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.utils import _pytree as pytree

from pipeline._frontends.common.shapes import ANONYMOUS, Shapes, fix_shapes
from pipeline._frontends.pytorch.archive import load_program
from pipeline._frontends.pytorch.arrays import to_tensor
from pipeline._frontends.pytorch.draws import check_layers_do_not_draw
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.nodes import graphs_of, inputs_of, value_of
from pipeline._frontends.pytorch.tracing import Trace, trace
from pipeline._frontends.pytorch.tracing.control_flow import TRACED_INLINE
from pipeline._frontends.pytorch.tracing.python_state import Written
from pipeline._frontends.pytorch.tracing.recurrent import RECURRENT_OPS
from pipeline._frontends.pytorch.wrapper import Wrapper
from pipeline._tensor_ops.tensor import Shape
from pipeline_errors import CompileError, ModelError, PipelineError, UsageError
from pipeline_ir.sizes import span
from pipeline_ir.sizes.sets import Point, value_at

# What a failure to trace is, and how its message starts.
_Failure = tuple[type[PipelineError], str]
_CANNOT_TRACE = ModelError, "torch.export cannot trace the program's loops and branches"


@dataclass(frozen=True)
class Traceable:
    """A module with example arguments, and a shape for each tensor among them."""

    module: torch.nn.Module
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    shapes: Sequence[Shape]
    failure: _Failure

    def trace(self, guards: Guards, point: Point, shared: Written) -> Trace:
        """With examples of the sizes at `point`."""
        shapes = iter([tuple(value_at(size, point) for size in shape) for shape in guards.shapes])

        def example(tensor: torch.Tensor) -> torch.Tensor:
            if (shape := next(shapes)) != tensor.shape:
                return torch.zeros(shape, dtype=tensor.dtype)
            # Export would take a tensor that is passed twice for one input.
            return tensor.detach().clone()

        args, kwargs = pytree.tree_map_only(torch.Tensor, example, (self.args, self.kwargs))
        with reported_as(*self.failure):
            return trace(self.module, args, kwargs, guards, shared)


def at_each_shape(
    source: Any, example_inputs: Any, shapes: Sequence[Shapes]
) -> list[Traceable | ExportedProgram]:
    """One for each of `shapes`, or the only one where none are given. A program is one of fixed sizes."""
    if isinstance(source, torch.nn.Module):
        return [_of_module(source, example_inputs, given) for given in shapes or [{}]]
    program = load_program(Path(source)) if isinstance(source, str | os.PathLike) else source
    check_layers_do_not_draw(program)
    if not shapes and example_inputs is not None:
        tensors = [leaf for leaf in pytree.tree_leaves(example_inputs) if hasattr(leaf, "shape")]
        names = example_inputs if isinstance(example_inputs, Mapping) else input_tensors(program)
        shapes = [{name: tuple(tensor.shape) for name, tensor in zip(names, tensors, strict=False)}]
    return [_of_program(program, given) for given in shapes or [{}]]


def input_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The fake tensors that stand for the inputs."""
    tensors = {}
    for node, argument in _user_inputs(program).items():
        if isinstance(argument, TensorArgument):
            tensors[node.name] = value_of(node)
        elif not isinstance(argument, ConstantArgument):
            raise CompileError(f"the input {node.name} is not a tensor: pass it as a tensor of one element")
    return tensors


def arguments_of(module: torch.nn.Module, example_inputs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and keywords of a call with these examples."""
    if example_inputs is None:
        raise UsageError("an nn.Module needs example_inputs: a tuple of arguments, or a dict of them by name")
    if isinstance(example_inputs, Mapping):
        # The inputs keep the order in which they are given here, and may be passed by position.
        declared = [name for name in inspect.signature(module.forward).parameters if name in example_inputs]
        args, kwargs = [], dict.fromkeys(declared) | dict(example_inputs)
    else:
        args = list(example_inputs) if isinstance(example_inputs, tuple | list) else [example_inputs]
        kwargs = {}
    args, kwargs = pytree.tree_map_only(np.ndarray, to_tensor, (args, kwargs))
    return args, kwargs


def _of_module(module: torch.nn.Module, example_inputs: Any, shapes: Shapes) -> Traceable:
    args, kwargs = arguments_of(module, example_inputs)
    model = module.wrapped if isinstance(module, Wrapper) else module
    failure = ModelError, f"torch.export cannot trace {type(model).__name__}"
    return Traceable(module, args, kwargs, _shapes_of(module, args, kwargs, shapes), failure)


def _shapes_of(
    module: torch.nn.Module, args: list[Any], kwargs: dict[str, Any], shapes: Shapes
) -> list[Shape]:
    """Those of the examples, but for the arguments that `shapes` names."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [given.name for given in parameters if given.kind == given.POSITIONAL_OR_KEYWORD][: len(args)]
    names += [f"arr_{position}" for position in range(len(names), len(args))]
    inputs = [*zip(names, args, strict=True), *kwargs.items()]
    tensors = {name: value for name, value in inputs if isinstance(value, torch.Tensor)}
    declared = {
        name: [ANONYMOUS] * value.dim() if name in shapes or f"arr_{position}" in shapes else value.shape
        for position, (name, value) in enumerate(tensors.items())
    }
    named, defaults = (module.declared, module.defaults) if isinstance(module, Wrapper) else ({}, {})
    fixed = fix_shapes({**declared, **named}, shapes, defaults)
    return [
        fixed.get(name, tuple(leaf.shape))
        for name, value in inputs
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, torch.Tensor)
    ]


def _user_inputs(program: ExportedProgram) -> dict[torch.fx.Node, Any]:
    return {node: spec.arg for node, spec in inputs_of(program).items() if spec.kind == InputKind.USER_INPUT}


def _of_program(program: ExportedProgram, shapes: Shapes) -> Traceable | ExportedProgram:
    """One with dynamic sizes is traced again. Its own sizes hold only from 2 on, and its guards are text.

    So is one with control flow, whose bodies must become regions, and whose recurrent layers must stay whole.
    """
    tensors = input_tensors(program)
    declared = {name: [_dimension(size) for size in tensor.shape] for name, tensor in tensors.items()}
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    bounded = {
        name: (max(int(allowed.lower), 1), int(allowed.upper))
        for name, allowed in ranges.items()
        if allowed.upper.is_Integer and allowed.lower.is_Integer
    }
    fixed = fix_shapes(declared, shapes, bounded)
    if not any(isinstance(size, str) for shape in declared.values() for size in shape):
        return _traceable(program, fixed, _CANNOT_TRACE) if _has_control_flow(program) else program
    for name, shape in fixed.items():
        for axis, (dimension, size) in enumerate(zip(declared[name], shape, strict=True)):
            if bounds := ranges.get(str(dimension)):
                _check_bounds(f"--shape {name}: dimension {axis}", span(size), bounds)
    return _traceable(program, fixed, (UsageError, "the model was not exported for these shapes"))


def _has_control_flow(program: ExportedProgram) -> bool:
    return any(
        node.target in (*TRACED_INLINE, *RECURRENT_OPS)
        for graph in graphs_of(program)
        for node in graph.nodes
    )


def _traceable(program: ExportedProgram, fixed: Mapping[str, Shape], failure: _Failure) -> Traceable:
    flat = [
        torch.empty(0, dtype=value_of(node).dtype) if argument.name in fixed else argument.value
        for node, argument in _user_inputs(program).items()
    ]
    args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    with reported_as(*failure):
        return Traceable(program.module(), args, kwargs, list(fixed.values()), failure)


def _check_bounds(what: str, wanted: tuple[int, int], bounds: Any) -> None:
    if wanted[0] < bounds.lower or wanted[1] > bounds.upper:
        # That is where Dim.AUTO and Dim.DYNAMIC start.
        advice = (
            ". It has no trace of what the model does under 2. Compile the nn.Module itself, or, if it "
            f"treats those sizes like any other, export it with Dim(name, min={wanted[0]})"
        )
        raise UsageError(
            f"{what} is {'..'.join(map(str, dict.fromkeys(wanted)))}, but the model was exported for sizes "
            f"from {bounds.lower} to {bounds.upper}{advice if wanted[0] < bounds.lower == 2 else ''}"
        )


def _dimension(size: int | torch.SymInt) -> int | str:
    return int(size) if str(size).isdigit() else str(size)
