"""The `pipeline` backend of torch.compile, for inference.

Dynamo hands over weights as inputs, and reuses a graph for other shapes and other weights. An artifact holds
packed weights, so each graph keeps a model for each set of weights that it meets. Its symbolic sizes become
ranges, which double when a call outgrows them. A graph that cannot take ranges gets a model for each shape.
"""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import pipeline
from pipeline._frontends.pytorch.arrays import to_array
from pipeline._runtime.arrays import to_torch
from pipeline._runtime.base_model import BaseModel, as_list
from pipeline._runtime.state import RANDOM_STATE
from pipeline._tensor_ops.kept import UnmatchedKeepError
from pipeline._torch_backend.bound_graph import Axis, BoundGraph, Orders
from pipeline._torch_backend.gradients import Gradients
from pipeline._torch_backend.overlaps import Overlap, find_overlaps
from pipeline._torch_backend.results import Results
from pipeline._torch_backend.traced import memory_order, permuted, prepare_for_export, traced_value
from pipeline_errors import CompileError, InputError, ModelError, UsageError

# A range without an upper bound reaches at least this far.
_LEAST_BOUND = 16


def compile_graph(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Sequence[Any]]:
    """`options` are `device`, as for `pipeline.load`, `frozen`, and the keywords of `pipeline.compile`."""
    prepare_for_export(graph)
    return _CompiledGraph(graph, example_inputs, options or {})


@dataclass(frozen=True)
class _Specialization:
    model: BaseModel
    # Held so that no other tensor takes the identity of one of them.
    weights: list[torch.Tensor]
    versions: list[Hashable]
    # The upper bound of each axis with a range.
    bounds: Mapping[Axis, int]


class _CompiledGraph:
    """Its sets and dicts are keyed by an argument's position."""

    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self._graph, self._options = graph, dict(options)
        self._device, self._is_frozen = self._options.pop("device", None), self._options.pop("frozen", False)
        self._results, self._gradients = Results(graph.graph), Gradients(graph.graph)
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = list(map(traced_value, nodes))
        # For each tensor, the order of its axes in memory. The model takes it permuted to that order.
        self._tensors = {at: memory_order(fake) for at, fake in enumerate(traced) if torch.is_tensor(fake)}
        # PyTorch's version counters miss some writes, so compiling may add to this set.
        self._changed = {at for at in self._tensors if traced[at]._version}
        self._weights = {at for at in self._tensors if _is_weight(nodes[at], examples[at])} - self._changed
        axes = {
            (at, axis): size
            for at in self._tensors
            if at not in self._weights
            for axis, size in enumerate(traced[at].shape)
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        self._ranges = {place: _range_of(size) for place, size in axes.items()}
        places = {size.node.expr: place for place, size in axes.items()}
        # The arguments that are the size of an axis with a range.
        self._sizes = {
            at: places[fake.node.expr]
            for at, fake in enumerate(traced)
            if isinstance(fake, torch.SymInt) and fake.node.expr in places
        }
        self._numbers = [at for at, node in enumerate(nodes) if at not in self._tensors and node.users]
        self._attributes = [*graph.parameters(), *graph.buffers()]
        self._specializations: dict[Hashable, _Specialization] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        self._gradients.refuse_if_asked_for(arguments)
        try:
            computed = self._compute(arguments)
        except (CompileError, InputError, ModelError, UsageError):
            if not self._ranges:
                raise
            # At fixed sizes it either works, or fails with the error that is the user's own.
            self._ranges, self._sizes = {}, {}
            computed = self._compute(arguments)
        return self._gradients.around(self._results, arguments, self._changed, computed)

    def _compute(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """The model itself writes to the arguments that change."""
        known_changes = len(self._changed)
        overlaps = find_overlaps(arguments, self._changed)
        others = self._weights.union(*(overlap.views for overlap in overlaps))
        inputs = {at: order for at, order in self._tensors.items() if at not in others}
        model = self._specialization(arguments, inputs, overlaps).model
        if len(self._changed) > known_changes:
            return self._compute(arguments)
        if RANDOM_STATE in model._pieces:
            # So `torch.manual_seed` decides, and no two graphs draw the same numbers.
            model.seed(int(torch.randint(1 << 62, ())))
        computed = as_list(model(*_model_inputs(arguments, inputs, overlaps)))
        return [tensor if torch.is_tensor(tensor) else to_torch(tensor) for tensor in computed]

    def _specialization(
        self, arguments: Sequence[Any], inputs: Orders, overlaps: tuple[Overlap, ...]
    ) -> _Specialization:
        ranges, sizes = ({}, {}) if overlaps else (self._ranges, self._sizes)
        weights = [arguments[at] for at in sorted(self._weights)]
        key = (
            *(
                None if (at, axis) in ranges else size
                for at in inputs
                for axis, size in enumerate(arguments[at].shape)
            ),
            *(arguments[at] for at in self._numbers if at not in sizes),
            tuple(map(id, weights)),
            overlaps,
        )
        versions = [_version(tensor, self._is_frozen) for tensor in (*weights, *self._attributes)]
        known, bounds = self._specializations.get(key), dict[Axis, int]()
        for (at, axis), (_, most) in ranges.items():
            doubled = 1 << (arguments[at].shape[axis] - 1).bit_length()
            bounds[at, axis] = most or max(doubled, known.bounds[at, axis] if known else _LEAST_BOUND)
        if known is None or (known.versions, known.bounds) != (versions, bounds):
            bound = BoundGraph(self._graph, arguments, inputs, overlaps, sizes, self._results)
            shapes = {
                f"arr_{position}": [
                    (ranges[at, axis][0], bounds[at, axis])
                    if (at, axis) in ranges
                    else arguments[at].shape[axis]
                    for axis in inputs[at]
                ]
                for position, at in enumerate(inputs)
                if ranges
            }
            model = self._load(bound, _model_inputs(arguments, inputs, overlaps), shapes)
            self._changed |= bound.changed_by(model)
            self._weights -= self._changed
            self._specializations[key] = _Specialization(model, weights, versions, bounds)
        return self._specializations[key]

    def _load(self, bound: BoundGraph, examples: list[torch.Tensor], shapes: Mapping[str, Any]) -> BaseModel:
        try:
            return self._compile(bound, examples, shapes)
        except UnmatchedKeepError as error:
            # This graph may be only a part of the model.
            self._options["keep"] = error.matched
            return self._compile(bound, examples, shapes)

    def _compile(
        self, bound: BoundGraph, examples: list[torch.Tensor], shapes: Mapping[str, Any]
    ) -> BaseModel:
        if self._device == "reference":
            plugins = {key: self._options[key] for key in ("keep", "passes") if key in self._options}
            module = pipeline.lower(bound, "linalg", examples, shapes=shapes, **plugins)
            return pipeline.load(module, "reference", passes=plugins.get("passes", ()))
        model: BaseModel = pipeline.load(
            pipeline.compile(bound, examples, shapes=shapes, **self._options), self._device
        )
        return model


def _is_weight(node: torch.fx.Node, example: Any) -> bool:
    is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.nn.Parameter) or bool(is_buffer)


def _range_of(size: torch.SymInt) -> tuple[int, int | None]:
    """The least, and the most if there is one."""
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return int(max(bounds.lower, 1)), int(bounds.upper) if bounds.upper.is_Integer else None


def _model_inputs(
    arguments: Sequence[Any], inputs: Orders, overlaps: Sequence[Overlap]
) -> list[torch.Tensor]:
    tensors = (permuted(arguments[at].detach(), order) for at, order in inputs.items())
    return [*tensors, *(overlap.memory(arguments) for overlap in overlaps)]


def _version(weight: torch.Tensor, is_frozen: bool) -> Hashable:
    """Changes with a weight's values: a checksum, since `_version` misses writes through `.data` or numpy."""
    if is_traceable_wrapper_subclass(weight):
        return tuple(_version(getattr(weight, name), is_frozen) for name in weight.__tensor_flatten__()[0])
    # It also misses writes to an inference tensor, and batch norm's to its statistics.
    if (
        is_frozen
        and not weight.is_inference()
        and (weight.dim() > 1 or isinstance(weight, torch.nn.Parameter))
    ):
        return weight.data_ptr(), weight._version
    return zlib.crc32(to_array(weight).reshape(-1).view("u1").data)
