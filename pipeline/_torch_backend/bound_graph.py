"""Dynamo's graph as a module that `pipeline.compile` takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pipeline._runtime.base_model import BaseModel
from pipeline._runtime.state import RANDOM_STATE
from pipeline._torch_backend.overlaps import Overlap
from pipeline._torch_backend.results import Results
from pipeline._torch_backend.traced import permuted
from pipeline_errors import CompileError

# An argument, and one of its axes.
Axis = tuple[int, int]
# For some arguments, the order in which a model takes their axes.
Orders = Mapping[int, Sequence[int]]


class BoundGraph(torch.nn.Module):  # type: ignore[misc]
    """It takes the arguments at `inputs`, and then the memory of each overlap. The others are bound."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        inputs: Orders,
        overlaps: Sequence[Overlap],
        sizes: Mapping[int, Axis],
        results: Results,
    ) -> None:
        super().__init__()
        self.graph, self.inputs, self.overlaps = graph, inputs, overlaps
        self.sizes, self.select = sizes, results.to_compute
        given = {*inputs, *sizes}.union(*(overlap.views for overlap in overlaps))
        self.bound = {f"argument{at}": at for at in range(len(arguments)) if at not in given}
        for name, at in self.bound.items():
            value = arguments[at]
            setattr(
                self, name, torch.nn.Parameter(value.detach(), False) if torch.is_tensor(value) else value
            )

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        arguments = {
            at: permuted(tensor, sorted(order, key=order.__getitem__))
            for (at, order), tensor in zip(self.inputs.items(), tensors, strict=False)
        }
        for overlap, memory in zip(self.overlaps, tensors[len(self.inputs) :], strict=True):
            arguments |= {at: memory.as_strided(*view) for at, view in overlap.views.items()}
        arguments |= {at: arguments[tensor].shape[axis] for at, (tensor, axis) in self.sizes.items()}
        arguments |= {at: getattr(self, name) for name, at in self.bound.items()}
        return self.select(self.graph(*(arguments[at] for at in sorted(arguments))))

    def changed_by(self, model: BaseModel) -> set[int]:
        """The arguments that the model of this module changes, apart from those that overlap."""
        state = model.state().keys() - {RANDOM_STATE}
        for name in state - self.bound.keys():
            raise CompileError(f"the graph changes {name}, which is not one of its inputs. Make it a buffer")
        positions = {change.input for change in model._entries[0].changes}
        return {
            *(at for position, at in enumerate(self.inputs) if position in positions),
            *(self.bound[name] for name in state),
        }
