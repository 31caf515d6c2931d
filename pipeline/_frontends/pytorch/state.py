"""Buffers that programs change, which become state that their entry points share."""

from collections.abc import Mapping

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from pipeline._frontends.pytorch.nodes import op_name
from pipeline_errors import ModelError

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def stored_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Parameters, buffers and constants, by the model's names for them."""
    stored = {**program.state_dict, **program.constants}
    kinds = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    specs = program.graph_signature.input_specs
    return {spec.target: stored[spec.target] for spec in specs if spec.kind in kinds and spec.target}


def find_state(programs: Mapping[str, ExportedProgram]) -> dict[str, dict[str, str]]:
    """For each program, its buffers that are state, and the name of that state.

    A buffer is state if any program changes it. Programs mean the same buffer when they hold the same tensor,
    or else, as separately saved programs do, when they give it the same name.
    """
    stored = {entry: stored_tensors(program) for entry, program in programs.items()}
    by_memory: dict[tuple[int, ...], str] = {}
    by_name: dict[str, torch.Tensor] = {}
    for entry, program in programs.items():
        buffers = program.graph_signature.inputs_to_buffers
        outputs = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
        for spec, new in outputs:
            if spec.kind in _MUTATIONS and spec.target and buffers.get(_copied(new).name) != spec.target:
                tensor = stored[entry][spec.target]
                by_name.setdefault(by_memory.setdefault(_memory(tensor), spec.target), tensor)
    state: dict[str, dict[str, str]] = {entry: {} for entry in programs}
    for entry, tensors in stored.items():
        for target, tensor in tensors.items():
            name = by_memory.get(_memory(tensor), target)
            if name not in by_name:
                continue
            if (tensor.shape, tensor.dtype) != (by_name[name].shape, by_name[name].dtype):
                raise ModelError(f"the entry points share the buffer {name}, but differ on its shape or type")
            state[entry][target] = name
    return state


def _copied(node: Node) -> Node:
    """What a value is only a copy of. A buffer that is given its own value does not change."""
    while op_name(node) == "clone":
        node = node.args[0]
    return node


def _memory(tensor: torch.Tensor) -> tuple[int, ...]:
    return (tensor.data_ptr(), tensor.dtype.itemsize, *tensor.shape)
