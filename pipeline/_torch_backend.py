"""The `pipeline` backend of torch.compile, for inference.

Dynamo hands over weights as inputs, and reuses a graph for other shapes and other weights. An artifact holds
fixed shapes and packed weights, so each graph keeps one model for each of those that it meets.
"""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import pipeline
from pipeline._frontends.pytorch.arrays import to_array

_TENSOR = object()


def compile_graph(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Sequence[Any]]:
    """`options` are `device`, as for `pipeline.load`, `frozen`, and the keywords of `pipeline.compile`."""
    nodes = graph.graph.find_nodes(op="placeholder")
    traced = [node.meta.get("example_value") for node in nodes]
    mutated = [at for at, fake in enumerate(traced) if isinstance(fake, torch.Tensor) and fake._version]
    weights = [
        at for at, node in enumerate(nodes) if at not in mutated and _is_weight(node, example_inputs[at])
    ]
    return _CompiledGraph(graph, weights, mutated, dict(options or {}))


def _is_weight(node: torch.fx.Node, example: Any) -> bool:
    is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.nn.Parameter) or bool(is_buffer)


class _Frozen(torch.nn.Module):  # type: ignore[misc]
    """The graph with all but its `inputs` bound. It returns its tensors, and the inputs that it changes."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        inputs: list[int],
        mutated: list[int],
        record: Callable[[list[Any]], None],
    ) -> None:
        super().__init__()
        self.record = record
        self.graph, self.inputs, self.mutated, self.count = graph, inputs, mutated, len(arguments)
        for at, value in enumerate(arguments):
            if at not in inputs:
                is_tensor = isinstance(value, torch.Tensor)
                setattr(self, f"bound{at}", torch.nn.Parameter(value.detach(), False) if is_tensor else value)

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given = dict(zip(self.inputs, tensors, strict=True))
        arguments = [given[at] if at in given else getattr(self, f"bound{at}") for at in range(self.count)]
        results = [*self.graph(*arguments), *(arguments[at].clone() for at in self.mutated)]
        self.record([_TENSOR if torch.is_tensor(each) else each for each in results])
        return list(filter(torch.is_tensor, results))


@dataclass(frozen=True)
class _Variant:
    model: Callable[..., Any]
    # For each result: what it always is at these shapes, or `_TENSOR` for the model's next tensor.
    numbers: list[Any]
    # Held so that no other tensor takes the identity of one of them.
    weights: list[torch.Tensor]
    versions: list[Hashable]


@dataclass
class _CompiledGraph:
    graph: torch.fx.GraphModule
    weights: list[int]
    mutated: list[int]
    options: dict[str, Any]
    variants: dict[Hashable, _Variant] = field(default_factory=dict)

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        inputs = [at for at, each in enumerate(arguments) if torch.is_tensor(each) and at not in self.weights]
        key = tuple(
            (each.shape, each.dtype) if at in inputs else id(each) if at in self.weights else each
            for at, each in enumerate(arguments)
        )
        versions = [_version(arguments[at], self.options.get("frozen", False)) for at in self.weights]
        if key not in self.variants or self.variants[key].versions != versions:
            self.variants[key] = self._compile(arguments, inputs, versions)
        variant = self.variants[key]
        returned = variant.model(*(arguments[at].detach() for at in inputs))
        tensors = iter(returned if isinstance(returned, tuple) else [returned])
        results = [torch.as_tensor(next(tensors)) if each is _TENSOR else each for each in variant.numbers]
        with torch.no_grad():
            for at in reversed(self.mutated):
                arguments[at].copy_(results.pop())
        return results

    def _compile(self, arguments: Sequence[Any], inputs: list[int], versions: list[Hashable]) -> _Variant:
        options = dict(self.options)
        device = options.pop("device", None)
        options.pop("frozen", None)
        numbers: list[Any] = []
        frozen = _Frozen(self.graph, arguments, inputs, self.mutated, numbers.extend)
        with torch.no_grad():
            program = torch.export.export(frozen, tuple(arguments[at].detach().clone() for at in inputs))
        source = (
            pipeline.lower(program, "linalg")
            if device == "reference"
            else pipeline.compile(program, **options)
        )
        return _Variant(
            pipeline.load(source, device), numbers, [arguments[at] for at in self.weights], versions
        )


def _version(weight: torch.Tensor, is_frozen: bool) -> Hashable:
    """Changes with a weight's values. PyTorch counts no write through `.data` or numpy, so they are read."""
    if is_traceable_wrapper_subclass(weight):
        return tuple(_version(getattr(weight, name), is_frozen) for name in weight.__tensor_flatten__()[0])
    if is_frozen:
        return (weight.data_ptr(), None if weight.is_inference() else weight._version)
    return zlib.crc32(to_array(weight).reshape(-1).view("u1").data)
