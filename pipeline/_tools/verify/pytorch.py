"""What PyTorch itself makes of a model, with none of our rewriting. An `nn.Module` runs eagerly."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch import TRACING
from pipeline._frontends.pytorch.archive import load_program
from pipeline._frontends.pytorch.arrays import to_array, to_tensor
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.exporting import arguments_of
from pipeline._frontends.pytorch.missing_ops import missing_ops
from pipeline._frontends.pytorch.quiet import quietly
from pipeline._frontends.pytorch.tracing.restoring import restored
from pipeline._frontends.pytorch.tracing.snapshot import Snapshot
from pipeline._tools.verify.framework import Answer, Exchange, LayeredCall, NoAnswerError
from pipeline._tools.verify.pytorch_layers import TorchLayers
from pipeline._tools.verify.trials import EntryCall, Trial
from pipeline_ir.dtypes import Array


@dataclass(frozen=True)
class _Model:
    module: torch.nn.Module
    # The leaves of `(args, kwargs)`. A call's inputs take the places of the tensors.
    leaves: Sequence[Any]
    tree: Any

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        remaining = iter(tensors)
        return pytree.tree_unflatten(
            [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in self.leaves], self.tree
        )

    def buffers(self, states: Collection[str]) -> dict[str, torch.Tensor]:
        """A state's name has the prefix `KEY.` where two models have a buffer of one name."""
        tensors = Snapshot(self.module).tensors() if states else {}
        found = {name: tensors.get(name, tensors.get(name.partition(".")[2])) for name in states}
        return {name: tensor for name, tensor in found.items() if tensor is not None}


class PyTorch:
    """`key_of` gives the key of an entry point's model."""

    def __init__(
        self, sources: Mapping[str, Any], examples: Mapping[str, Any], key_of: Callable[[str], str]
    ) -> None:
        with _running():
            self._models = {key: _model(source, examples.get(key)) for key, source in sources.items()}
        self._saved = [key for key, source in sources.items() if isinstance(source, str | os.PathLike)]
        self._key_of = key_of

    def run(self, trial: Trial) -> Answer:
        with self._before(trial) as model, _running():
            args, kwargs = model.arguments(tensors := _tensors(trial.call))
            return _answer(trial, model, model.module(*args, **kwargs), tensors)

    @contextmanager
    def layered(self, trial: Trial) -> Iterator[LayeredCall]:
        def run(exchange: Exchange) -> Answer:
            with _running():
                return _answer(trial, model, layers.run(pytree.tree_leaves(arguments), exchange), tensors)

        with self._before(trial) as model:
            with _running():
                for name, buffer in model.buffers(trial.call.interface.initial_state).items():
                    buffer.copy_(to_tensor(trial.state[name]))
                arguments = model.arguments(tensors := _tensors(trial.call))
                layers = TorchLayers(torch.export.export(model.module, *arguments))
            inputs = dict(zip(layers.input_names, trial.call.inputs, strict=True))
            yield LayeredCall(layers.layers(), layers.exposed, inputs, run)

    @contextmanager
    def _before(self, trial: Trial) -> Iterator[_Model]:
        """The trial's model after the earlier calls. Then all the models are put back as they were."""
        keys = [self._key_of(call.entry.name) for call in trial.calls]
        with TRACING, ExitStack() as restoring:
            for key in dict.fromkeys(keys):
                restoring.enter_context(restored(Snapshot(self._models[key].module)))
            with _running():
                # A .pt2 does not record which tensors are one object, so share those that we share.
                shared: dict[str, torch.Tensor] = {}
                for key, call in zip(keys, trial.calls, strict=True):
                    states = call.interface.initial_state if key in self._saved else ()
                    for name, buffer in self._models[key].buffers(states).items():
                        buffer.data = shared.setdefault(name, buffer).data
                for key, call in zip(keys, trial.earlier, strict=False):
                    args, kwargs = self._models[key].arguments(_tensors(call))
                    self._models[key].module(*args, **kwargs)
            yield self._models[keys[-1]]


def example_arrays(source: Any, example_inputs: Any) -> dict[str, Array]:
    """By position. Only an `nn.Module` is traced with them: for a program they give sizes."""
    leaves = (
        pytree.tree_leaves(arguments_of(source, example_inputs))
        if isinstance(source, torch.nn.Module)
        else []
    )
    return {
        f"arr_{position}": to_array(tensor) for position, tensor in enumerate(filter(torch.is_tensor, leaves))
    }


@contextmanager
def _running() -> Iterator[None]:
    with (
        TRACING,
        quietly(),
        missing_ops(),
        torch.no_grad(),
        reported_as(NoAnswerError, "it cannot run the model"),
    ):
        yield


def _model(source: Any, example_inputs: Any) -> _Model:
    if isinstance(source, torch.nn.Module):
        args, kwargs = arguments_of(source, example_inputs)
        return _Model(source, *pytree.tree_flatten((tuple(args), kwargs)))
    program = load_program(Path(source)) if isinstance(source, str | os.PathLike) else source
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    leaves = [
        torch.empty(0) if isinstance(argument, TensorArgument) else argument.value for argument in inputs
    ]
    return _Model(program.module(), leaves, program.call_spec.in_spec)


def _tensors(call: EntryCall) -> list[torch.Tensor]:
    return list(map(to_tensor, call.inputs))


def _answer(trial: Trial, model: _Model, outputs: Any, inputs: Sequence[torch.Tensor]) -> Answer:
    leaves = [leaf for leaf in pytree.tree_leaves(outputs) if leaf is not None]
    return Answer(
        [to_array(leaf).copy() if torch.is_tensor(leaf) else np.array(leaf) for leaf in leaves],
        {name: to_array(buffer).copy() for name, buffer in model.buffers(trial.expected.state).items()},
        list(map(to_array, inputs)),
    )
