"""The `pipeline` backend of torch.compile, for inference.

Dynamo hands over weights as inputs, and reuses a graph for other shapes and other weights. An artifact holds
packed weights, so each graph keeps a model for each set that it meets. Its symbolic sizes become ranges,
which double when a call outgrows them. A graph that cannot take ranges gets a model for each shape.
"""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import pipeline
from pipeline._frontends.pytorch.arrays import to_array
from pipeline_errors import CompileError, InputError, ModelError, UsageError

_TENSOR, _SIZE = object(), object()
# A range without an upper bound reaches at least this far.
_LEAST_BOUND = 16

# An argument, and one of its axes.
_Axis = tuple[int, int]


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
    axes = {
        (at, axis): size
        for at, fake in enumerate(traced)
        if isinstance(fake, torch.Tensor) and at not in weights
        for axis, size in enumerate(fake.shape)
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
    places = {size.node.expr: place for place, size in axes.items()}
    sizes = {
        at: places[x.node.expr]
        for at, x in enumerate(traced)
        if isinstance(x, torch.SymInt) and x.node.expr in places
    }
    bounds = {place: size.node.shape_env.bound_sympy(size.node.expr) for place, size in axes.items()}
    ranges = {
        place: (int(max(x.lower, 1)), int(x.upper) if x.upper.is_Integer else None)
        for place, x in bounds.items()
    }
    return _CompiledGraph(graph, weights, mutated, dict(options or {}), ranges, sizes)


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
        sizes: Mapping[int, _Axis],
        record: Callable[[list[Any]], None],
    ) -> None:
        super().__init__()
        self.record, self.sizes = record, sizes
        self.graph, self.inputs, self.mutated, self.count = graph, inputs, mutated, len(arguments)
        for at, value in enumerate(arguments):
            if at not in inputs:
                is_tensor = isinstance(value, torch.Tensor)
                setattr(self, f"bound{at}", torch.nn.Parameter(value.detach(), False) if is_tensor else value)

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        given = dict(zip(self.inputs, tensors, strict=True))
        given |= {at: given[tensor].shape[axis] for at, (tensor, axis) in self.sizes.items()}
        arguments = [given[at] if at in given else getattr(self, f"bound{at}") for at in range(self.count)]
        results = [*self.graph(*arguments), *(arguments[at].clone() for at in self.mutated)]
        kinds = [
            _TENSOR if torch.is_tensor(x) else _SIZE if isinstance(x, torch.SymInt) else x for x in results
        ]
        self.record(kinds)
        return [each for each, kind in zip(results, kinds, strict=True) if kind is _TENSOR or kind is _SIZE]


@dataclass(frozen=True)
class _Variant:
    model: Callable[..., Any]
    # For each result: what it always is at these shapes, or `_TENSOR` or `_SIZE` for the model's next one.
    numbers: list[Any]
    # Held so that no other tensor takes the identity of one of them.
    weights: list[torch.Tensor]
    versions: list[Hashable]
    # The most that it takes along each axis with a range.
    bounds: Mapping[_Axis, int]


@dataclass
class _CompiledGraph:
    graph: torch.fx.GraphModule
    weights: list[int]
    mutated: list[int]
    options: dict[str, Any]
    # The least size of each symbolic axis, and the most if it has one.
    ranges: dict[_Axis, tuple[int, int | None]]
    # The arguments that are the size of such an axis.
    sizes: dict[int, _Axis]
    variants: dict[Hashable, _Variant] = field(default_factory=dict)

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        inputs = [at for at, each in enumerate(arguments) if torch.is_tensor(each) and at not in self.weights]
        try:
            variant = self._variant(arguments, inputs)
            returned = variant.model(*(arguments[at].detach() for at in inputs))
        except (CompileError, InputError, ModelError, UsageError):
            if not self.ranges:
                raise
            # At fixed sizes it either works, or fails with the error that is the user's own.
            self.ranges, self.sizes = {}, {}
            return self(*arguments)
        tensors = (
            torch.as_tensor(each) for each in (returned if isinstance(returned, tuple) else [returned])
        )
        results = [
            next(tensors) if x is _TENSOR else int(next(tensors)) if x is _SIZE else x
            for x in variant.numbers
        ]
        with torch.no_grad():
            for at in reversed(self.mutated):
                arguments[at].copy_(results.pop())
        return results

    def _variant(self, arguments: Sequence[Any], inputs: list[int]) -> _Variant:
        def identity(at: int, argument: Any) -> Hashable:
            if at in inputs:
                return argument.dtype, *(
                    None if (at, n) in self.ranges else x for n, x in enumerate(argument.shape)
                )
            return id(argument) if at in self.weights else None if at in self.sizes else argument

        key = tuple(map(identity, range(len(arguments)), arguments))
        versions = [_version(arguments[at], self.options.get("frozen", False)) for at in self.weights]
        known, bounds = self.variants.get(key), dict[_Axis, int]()
        for (at, axis), (_, most) in self.ranges.items():
            doubled = 1 << (arguments[at].shape[axis] - 1).bit_length()
            bounds[at, axis] = most or max(doubled, known.bounds[at, axis] if known else _LEAST_BOUND)
        if known is None or (known.versions, known.bounds) != (versions, bounds):
            self.variants[key] = self._compile(arguments, inputs, versions, bounds)
        return self.variants[key]

    def _compile(
        self,
        arguments: Sequence[Any],
        inputs: list[int],
        versions: list[Hashable],
        bounds: Mapping[_Axis, int],
    ) -> _Variant:
        options = dict(self.options)
        device = options.pop("device", None)
        options.pop("frozen", None)
        numbers: list[Any] = []
        frozen = _Frozen(self.graph, arguments, inputs, self.mutated, self.sizes, numbers.extend)
        examples = tuple(arguments[at].detach() for at in inputs)
        ranges = {place: (self.ranges[place][0], most) for place, most in bounds.items()}
        shapes = {
            f"arr_{n}": [ranges.get((at, axis), size) for axis, size in enumerate(arguments[at].shape)]
            for n, at in enumerate(inputs)
            if ranges
        }
        source = (
            pipeline.lower(frozen, "linalg", examples, shapes=shapes)
            if device == "reference"
            else pipeline.compile(frozen, examples, shapes=shapes, **options)
        )
        weights = [arguments[at] for at in self.weights]
        return _Variant(pipeline.load(source, device), numbers, weights, versions, bounds)


def _version(weight: torch.Tensor, is_frozen: bool) -> Hashable:
    """Changes with a weight's values. PyTorch counts no write through `.data` or numpy, so they are read."""
    if is_traceable_wrapper_subclass(weight):
        return tuple(_version(getattr(weight, name), is_frozen) for name in weight.__tensor_flatten__()[0])
    if is_frozen:
        return (weight.data_ptr(), None if weight.is_inference() else weight._version)
    return zlib.crc32(to_array(weight).reshape(-1).view("u1").data)
