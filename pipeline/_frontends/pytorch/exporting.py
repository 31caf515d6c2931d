"""From a file, a module or an exported program, to a program for each set of shapes."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.utils import _pytree as pytree

from pipeline._frontends.emit.digits import is_ranged
from pipeline._frontends.emit.tensor import Shape
from pipeline._frontends.pytorch.archive import load_program
from pipeline._frontends.pytorch.arrays import to_tensor
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.shapes import ANONYMOUS, Shapes, fix_shapes
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.sizes import RangeError, describe, most, span

_ByTensor = Mapping[torch.Tensor, Shape]


class Sized(NamedTuple):
    """A program, and its inputs' shapes where any has a range."""

    program: ExportedProgram
    shapes: Mapping[str, Shape] = MappingProxyType({})


def sized_programs(source: Any, example_inputs: Any, shapes: Sequence[Shapes]) -> list[Sized]:
    """One program for each of `shapes`, or the only one where none are given."""
    if isinstance(source, torch.nn.Module):
        return [_export_module(source, example_inputs, each) for each in shapes or [{}]]
    program = load_program(Path(source)) if isinstance(source, str | os.PathLike) else source
    if not shapes and example_inputs is not None:
        tensors = [each for each in pytree.tree_leaves(example_inputs) if hasattr(each, "shape")]
        names = example_inputs if isinstance(example_inputs, Mapping) else _input_tensors(program)
        shapes = [{name: tuple(each.shape) for name, each in zip(names, tensors, strict=False)}]
    return [_specialize(program, each) for each in shapes or [{}]]


def _export(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: _ByTensor
) -> Sized:
    """Where `shapes` has a range, the trace keeps a symbol."""
    ranged = {tensor: shape for tensor, shape in shapes.items() if is_ranged(shape)}
    if not ranged:
        with torch.no_grad():
            return Sized(torch.export.export(module, tuple(args), dict(kwargs)))
    marks = torch.export.ShapesCollection()
    for tensor, shape in ranged.items():
        marks[tensor] = {axis: Dim.AUTO for axis, size in enumerate(shape) if is_ranged([size])}
    with torch.no_grad():
        program = torch.export.export(module, tuple(args), dict(kwargs), dynamic_shapes=marks)
    tensors = filter(torch.is_tensor, pytree.tree_leaves((args, kwargs)))
    pairs = zip(_input_tensors(program), tensors, strict=True)
    sized = Sized(program, {name: ranged.get(tensor, tuple(tensor.shape)) for name, tensor in pairs})
    _check_ranges_are_kept(sized)
    return sized


def _check_ranges_are_kept(sized: Sized) -> None:
    for name, tensor in _input_tensors(sized.program).items():
        for size, traced in zip(sized.shapes[name], tensor.shape, strict=True):
            if is_ranged([size]) and isinstance(fixed := _dimension(traced), int):
                raise RangeError(
                    f"{describe(size)}, but PyTorch's trace of the model needs a size of {fixed}. "
                    "A loop over a size fixes it, as in nn.LSTM, and so does taking it as a plain int"
                )


def _example(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    """Tracing learns of sizes that must be equal only where they are so, and takes 0 and 1 for fixed."""
    return torch.zeros([max(most(size), 2) if is_ranged([size]) else size for size in shape], dtype=dtype)


def _export_module(module: torch.nn.Module, example_inputs: Any, shapes: Shapes) -> Sized:
    if example_inputs is None:
        raise UsageError("an nn.Module needs example_inputs: a tuple of arguments, or a dict of them by name")
    if isinstance(example_inputs, Mapping):
        # The inputs keep the order in which they are given here, and may be passed by position.
        declared = [name for name in inspect.signature(module.forward).parameters if name in example_inputs]
        args, kwargs = [], dict.fromkeys(declared) | dict(example_inputs)
    else:
        args, kwargs = (
            list(example_inputs) if isinstance(example_inputs, tuple | list) else [example_inputs],
            {},
        )
    args, kwargs = pytree.tree_map_only(np.ndarray, to_tensor, (args, kwargs))
    # Export would take a tensor that is passed twice for one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (args, kwargs))
    with reported_as(ModelError, f"torch.export cannot trace {type(module).__name__}"):
        resized = _resized(module, args, kwargs, shapes) if shapes else (args, kwargs, {})
        with module.register_forward_hook(_check_outputs):
            return _export(module, *resized)


def _check_outputs(module: torch.nn.Module, _: Any, outputs: Any) -> None:
    for output in pytree.tree_leaves(outputs):
        if type(output).__name__.endswith("Cache"):
            raise ModelError(
                f"{type(module).__name__} returns a {type(output).__name__}, which is not made of tensors. "
                "Set model.config.use_cache = False. Or, to generate text, wrap the model in a module that "
                "keeps the keys and values in buffers, and returns only the logits"
            )


def _resized(
    module: torch.nn.Module, args: list[Any], kwargs: dict[str, Any], shapes: Shapes
) -> tuple[list[Any], dict[str, Any], _ByTensor]:
    """The example inputs, with zeros of the given shapes in place of those that `shapes` names."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD][: len(args)]
    names += [f"arr_{position}" for position in range(len(names), len(args))]
    inputs = dict(zip(names, args, strict=True)) | kwargs
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    declared = {
        name: [ANONYMOUS] * value.dim() if name in shapes or f"arr_{position}" in shapes else value.shape
        for position, (name, value) in enumerate(tensors.items())
    }
    fixed = fix_shapes(declared, shapes)
    inputs |= {name: _example(shape, tensors[name].dtype) for name, shape in fixed.items()}
    by_tensor = {inputs[name]: shape for name, shape in fixed.items()}
    return [inputs[name] for name in names], {name: inputs[name] for name in kwargs}, by_tensor


def _user_inputs(program: ExportedProgram) -> list[Any]:
    return [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]


def _input_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The fake tensors that stand for the inputs."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    for argument in _user_inputs(program):
        if not isinstance(argument, TensorArgument | ConstantArgument):
            raise CompileError(
                f"the input {argument.name} is not a tensor: pass it as a tensor of one element"
            )
    names = [each.name for each in _user_inputs(program) if isinstance(each, TensorArgument)]
    return {name: nodes[name].meta["val"] for name in names}


def _specialize(program: ExportedProgram, shapes: Shapes) -> Sized:
    """At fixed sizes it is traced again, which folds all of its shape arithmetic."""
    tensors = _input_tensors(program)
    declared = {name: [_dimension(size) for size in tensor.shape] for name, tensor in tensors.items()}
    ranges = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    # Export assumes sizes of at least 2 as it traces, and yet allows 0 and 1.
    bounded = {
        name: (max(int(x.lower), 1), int(x.upper))
        for name, x in ranges.items()
        if x.upper.is_Integer and x.lower.is_Integer
    }
    fixed = fix_shapes(declared, shapes, bounded)
    if not any(isinstance(size, str) for shape in declared.values() for size in shape):
        return Sized(program)
    for name, shape in fixed.items():
        for axis, (dimension, size) in enumerate(zip(declared[name], shape, strict=True)):
            low, high = (max(each, 2) for each in span(size))
            if (bounds := ranges.get(str(dimension))) and not (
                bounds.lower <= low and high <= max(bounds.upper, 2)
            ):
                raise UsageError(
                    f"--shape {name}: dimension {axis} is {'..'.join(map(str, dict.fromkeys(span(size))))}, "
                    f"but the model was exported for sizes from {bounds.lower} to {bounds.upper}"
                )
    # Only a trace of a saved program shows the guards that it keeps as text.
    if is_ranged(*fixed.values()) and not program._guards_code:
        return Sized(program, fixed)
    examples = {name: _example(shape, tensors[name].dtype) for name, shape in fixed.items()}
    flat = [examples[each.name] if each.name in fixed else each.value for each in _user_inputs(program)]
    args, kwargs = pytree.tree_unflatten(flat, program.call_spec.in_spec)
    with reported_as(UsageError, "the model was not exported for these shapes"):
        return _export(program.module(), args, kwargs, {examples[name]: fixed[name] for name in fixed})


def _dimension(size: int | torch.SymInt) -> int | str:
    return int(size) if str(size).isdigit() else str(size)
