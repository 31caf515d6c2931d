"""Buffers that programs change. They become state, which entry points share where it is the same tensor."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from pipeline._frontends.pytorch.arrays import to_array
from pipeline._frontends.pytorch.nodes import inputs_of, op_name, outputs_of, storage_of, written_by
from pipeline._runtime.changes import share_memory
from pipeline_errors import ModelError

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_KEEP_ONE = "Keep one tensor, and take views of it in forward"


class _Use(NamedTuple):
    """A stored tensor, as one entry point knows it."""

    entry: str
    target: str
    tensor: torch.Tensor
    is_read: bool
    is_changed: bool


def stored_tensors(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Parameters, buffers and constants, by the model's names for them."""
    stored = {**program.state_dict, **program.constants}
    kinds = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    specs = program.graph_signature.input_specs
    return {spec.target: stored[spec.target] for spec in specs if spec.kind in kinds and spec.target}


def find_state(
    programs: Mapping[str, ExportedProgram], sources: Mapping[str, object]
) -> dict[str, dict[str, str]]:
    """For each program, its buffers that any program changes, and the name of that state.

    `sources` holds what each program was made from.
    """
    state: dict[str, dict[str, str]] = {entry: {} for entry in programs}
    groups = _same_tensors(programs, sources)
    changes = [([use for use in uses if use.is_changed], uses) for uses in groups]
    writers = [(changed[0], uses) for changed, uses in changes if changed]
    namesakes = Counter(writer.target for writer, _ in writers)
    for writer, uses in writers:
        name = writer.target if namesakes[writer.target] == 1 else f"{writer.entry}.{writer.target}"
        _refuse_overlap(writer, [use for others in groups if others is not uses for use in others])
        for use in uses:
            if (use.tensor.shape, use.tensor.dtype) != (writer.tensor.shape, writer.tensor.dtype):
                raise ModelError(f"the entry points share the buffer {name}, but differ on its shape or type")
            state[use.entry][use.target] = name
    return state


def refuse_changes_to_shared_storage(program: ExportedProgram) -> None:
    """PyTorch cannot make such a program functional, and does not say why."""
    sharers: dict[int, list[str]] = {}
    for node, spec in inputs_of(program).items():
        if storage := storage_of(node):
            sharers.setdefault(storage, []).append(spec.target or node.name)
    for node in program.graph.nodes:
        for names in (sharers.get(storage_of(written), ()) for written in written_by(node)):
            if len(names) > 1:
                raise ModelError(
                    f"the model changes one of {' and '.join(names)}, which share memory. {_KEEP_ONE}"
                )


def _same_tensors(programs: Mapping[str, ExportedProgram], sources: Mapping[str, object]) -> list[list[_Use]]:
    """Two uses are of one tensor if they view the same memory, or have the same name in the same model."""
    models: dict[str, str] = {}
    views: dict[tuple[str, str], Hashable] = {}
    groups: dict[Hashable, list[_Use]] = {}
    for entry, program in programs.items():
        models[entry] = next((old for old in models if _is_one_model(old, entry, programs, sources)), entry)
        for use in _uses(entry, program):
            view = views.setdefault((models[entry], use.target), _view(use.tensor))
            groups.setdefault(view, []).append(use)
    return list(groups.values())


def _uses(entry: str, program: ExportedProgram) -> list[_Use]:
    changed = _changed_targets(program)
    read = {spec.target for node, spec in inputs_of(program).items() if node.users}
    return [
        _Use(entry, target, tensor, target in read, target in changed)
        for target, tensor in stored_tensors(program).items()
    ]


def _changed_targets(program: ExportedProgram) -> set[str]:
    buffers = program.graph_signature.inputs_to_buffers
    return {
        spec.target
        for new, spec in outputs_of(program)
        if spec.kind in _MUTATIONS and spec.target and buffers.get(_copied(new).name) != spec.target
    }


def _copied(node: Node) -> Node:
    """What a value is only a copy of. A buffer that is given its own value does not change."""
    while op_name(node) == "clone":
        node = node.args[0]
    return node


def _view(tensor: torch.Tensor) -> Hashable:
    address = tensor.data_ptr()
    return (address, tensor.dtype, tensor.shape, tensor.stride()) if address else id(tensor)


def _is_one_model(
    first: str, second: str, programs: Mapping[str, ExportedProgram], sources: Mapping[str, object]
) -> bool:
    """Files keep no tensor's identity. They hold one module if they agree on its class and its tensors."""
    if sources[first] is sources[second]:
        return True
    if not all(isinstance(sources[entry], str | os.PathLike) for entry in (first, second)):
        return False
    one, other = programs[first], programs[second]
    ours, theirs = stored_tensors(one), stored_tensors(other)
    common = (ours.keys() & theirs.keys()) - {*one.graph_signature.lifted_tensor_constants}
    state = sorted(common & (_changed_targets(one) | _changed_targets(other)))
    if not state or not all(_are_equal(ours[target], theirs[target]) for target in common):
        return False
    if _module_class(one) == _module_class(other):
        return True
    if common.intersection(one.graph_signature.parameters):
        raise ModelError(
            f"{first} and {second} were saved from different classes with the same weights, so their files "
            f"do not tell whether {state[0]} is one buffer or two. Pass the modules or their exported "
            "programs instead: those share a buffer where they hold the same tensor"
        )
    return False


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    if (type(one), one.shape, one.dtype) != (type(other), other.shape, other.dtype):
        return False
    if is_traceable_wrapper_subclass(one):
        parts, _ = one.__tensor_flatten__()
        return all(_are_equal(getattr(one, part), getattr(other, part)) for part in parts)
    return to_array(one).tobytes() == to_array(other).tobytes()


def _module_class(program: ExportedProgram) -> str | None:
    stacks = (node.meta.get("nn_module_stack", {}) for node in program.graph.nodes)
    return next((kind for stack in stacks for path, kind in stack.values() if not path), None)


def _refuse_overlap(writer: _Use, others: list[_Use]) -> None:
    for other in others:
        is_near = (other.is_read or other.is_changed) and torch._C._is_alias_of(writer.tensor, other.tensor)
        if is_near and share_memory(writer.tensor, other.tensor):
            raise ModelError(
                f"the model changes {writer.target}, which shares memory with {other.target}. {_KEEP_ONE}"
            )
