"""torch.export of a module, with what it would miss: branches on sizes, and state that Python keeps."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.export import Dim, ExportedProgram
from torch.export._unlift import _check_input_constraints_pre_hook
from torch.export.graph_signature import InputKind
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.draws import marked_generator, refuse_training_mode
from pipeline._frontends.pytorch.errors import FAILURES
from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.tracing.contiguity import Aliases
from pipeline._frontends.pytorch.tracing.control_flow import interpreted
from pipeline._frontends.pytorch.tracing.first_call import FirstOrLater
from pipeline._frontends.pytorch.tracing.input_containers import refuse_lost_items
from pipeline._frontends.pytorch.tracing.interception import (
    TYPE_TESTS,
    Perform,
    intercepted,
    sizes_as_numbers,
)
from pipeline._frontends.pytorch.tracing.python_state import Effects, FirstCallError, PythonState, Written
from pipeline._frontends.pytorch.tracing.recording import (
    DivergedError,
    Recording,
    Replay,
    returned,
    tensors_in,
)
from pipeline._frontends.pytorch.tracing.restoring import restored
from pipeline._frontends.pytorch.tracing.snapshot import Snapshot, VariableChange, are_same
from pipeline._frontends.pytorch.unbacked import without_shortcuts
from pipeline_errors import ModelError
from pipeline_ir.sizes import is_ranged

Trace = tuple[ExportedProgram, Effects]


def trace(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], guards: Guards, shared: Written
) -> Trace:
    """The inputs have a symbol wherever `guards` has a range. The module is left as it was."""
    marks = torch.export.ShapesCollection()
    for tensor, shape in zip(_tensors(args, kwargs), guards.shapes, strict=True):
        marks[tensor] = {axis: Dim.AUTO for axis, size in enumerate(shape) if is_ranged([size])}
    original, dynamic_shapes = Snapshot(module), marks if is_ranged(*guards.shapes) else None

    def exported(call: _ModelCall) -> Trace:
        # Export swaps only registered tensors for fake ones. On any other, `add_(1)` really runs.
        with (
            restored(original, _registered(module).values()),
            torch.no_grad(),
            guards.watching(),
            marked_generator(),
            without_shortcuts(lambda: guards.is_in_model),
        ):
            program = torch.export.export(
                call.as_module(), tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes
            )
        if call.changes_tensors:
            _make_buffers(program, original.tensors() | call.added)
        return program, call.effects

    try:
        return exported(_ModelCall(module, guards, shared, None))
    except FirstCallError as error:
        first_call = error
    return exported(_ModelCall(module, guards, shared, first_call))


class _ModelCall:
    """What export traces: one call of the model, followed by the replays that check it."""

    def __init__(
        self, module: torch.nn.Module, guards: Guards, shared: Written, first_call: FirstCallError | None
    ) -> None:
        self._module, self._guards, self._shared = module, guards, shared
        self._real, self._plan = _registered(module), first_call and first_call.plan
        self.effects = first_call.effects if first_call else Effects({}, frozenset())
        # State that the module has no tensor for.
        self.added = dict(self._plan.state) if self._plan else {}
        self.changes_tensors = bool(self.added)

    def as_module(self) -> torch.nn.Module:
        """A module whose `forward` is `_trace`. It shares the model's tensors and children, by name."""
        wrapper = torch.nn.Module()
        names = (name for name in vars(self._module) if "hook" not in name and name != "_compiled_call_impl")
        vars(wrapper).update({name: vars(self._module)[name] for name in names})
        wrapper.forward = functools.wraps(self._module.forward)(functools.partial(self._trace))
        return wrapper

    def _trace(self, *args: Any, **kwargs: Any) -> Any:
        inputs, traced = _tensors(args, kwargs), _registered(self._module)
        self._guards.start(inputs)
        stand_ins = {id(real): traced[name] for name, real in self._real.items()}
        recording = Recording(inputs)
        state = PythonState(self._module, recording, self._shared)
        namespaces = state.before.globals_naming({*TYPE_TESTS}) if is_ranged(*self._guards.shapes) else []

        def run(perform: Perform) -> Any:
            with intercepted(perform, stand_ins, self._guards) as calls:
                with sizes_as_numbers(namespaces):
                    outputs = _called(self._module, *(copies := _copied(args, kwargs)))
                refuse_lost_items(self._module, (args, kwargs), copies, outputs)
                outputs = state.write_back(calls, outputs)
            leaves, structure = pytree.tree_flatten(outputs)
            return pytree.tree_unflatten(perform(returned, (leaves, str(structure)), {}), structure)

        def replays(replay: Replay) -> bool:
            try:
                with self._guards.replaying():
                    run(replay.perform)
            except (DivergedError, *FAILURES):
                return False
            return not replay.has_diverged

        def starts_alike() -> bool:
            state.before.restore()
            has_same_ops = replays(replay := Replay(recording)) and replay.keeps_constants()
            return has_same_ops and _are_same(state.before.changes(), changes) and aliases.are_as_traced()

        def is_alike_in_eval() -> bool:
            state.before.restore()
            for layer in self._module.modules():
                layer.training = False
            return replays(Replay(recording))

        if self._plan:
            outputs = run((merged := FirstOrLater(self._plan, recording)).perform)
            Aliases(recording, self._guards).check()
            merged.finish()
            self._guards.explore(lambda: False)
        else:
            outputs = run(recording.perform)
            _check_outputs(self._module, outputs)
            (aliases := Aliases(recording, self._guards)).check()
            changes = state.before.changes()
            self.changes_tensors = any(call.changed for call in recording.calls)
            with _without_tracing(inputs):
                self.effects = state.check(replays)
                self._guards.explore(starts_alike)
                if recording.draws and self._module.training and not is_alike_in_eval():
                    refuse_training_mode(next(iter(recording.draws.values())))
        state.before.restore()
        return outputs


def _called(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not isinstance(module, torch.fx.GraphModule):
        return module(*args, **kwargs)
    if _check_input_constraints_pre_hook in module._forward_pre_hooks.values():
        _check_input_constraints_pre_hook(module, args, kwargs)
    return interpreted(module, *args, *kwargs.values())


def _copied(*values: Any) -> Any:
    return pytree.tree_map(lambda leaf: leaf, values)


def _tensors(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    return tensors_in(pytree.tree_leaves((args, kwargs)))


def _registered(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


@contextmanager
def _without_tracing(inputs: Sequence[torch.Tensor]) -> Iterator[None]:
    environment = torch._guards.detect_fake_mode(inputs).shape_env
    with (
        proxy_tensor.disable_proxy_modes_tracing(),
        proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
        patch.object(torch.nn.Module, "__call__", torch.nn.Module._wrapped_call_impl),
        environment.ignore_fresh_unbacked_symbols(),
    ):
        yield


def _are_same(first: list[VariableChange], second: list[VariableChange]) -> bool:
    old, new = ({change.variable.identity: change.new for change in changes} for changes in (first, second))
    return old.keys() == new.keys() and all(are_same(old[variable], new[variable]) for variable in old)


def _check_outputs(module: torch.nn.Module, outputs: Any) -> None:
    for output in pytree.tree_leaves(outputs):
        if type(output).__name__.endswith("Cache"):
            raise ModelError(
                f"{type(module).__name__} returns a {type(output).__name__}, which is not made of tensors. "
                "Set model.config.use_cache = False. To generate text, give an encoder-decoder a context, "
                "or wrap the model in a module that keeps a StaticCache and returns only the logits"
            )


def _make_buffers(program: ExportedProgram, held: Mapping[str, torch.Tensor]) -> None:
    """Export treats an unregistered tensor as a constant, and lets no op change it. Make it a buffer."""
    paths = {id(tensor): path for path, tensor in reversed([*held.items()])}
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.CONSTANT_TENSOR and (path := paths.get(id(program.constants[spec.target]))):
            if path not in program.constants and path not in program.state_dict:
                program.constants[path], spec.target = program.constants.pop(spec.target), path
            spec.kind, spec.persistent = InputKind.BUFFER, False
