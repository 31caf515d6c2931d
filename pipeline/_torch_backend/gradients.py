"""A model computes no gradients. Inference works with autograd on, and whatever needs one is refused."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch
from torch.fx import Graph

from pipeline._torch_backend.results import Results
from pipeline._torch_backend.traced import traced_value
from pipeline_errors import UsageError

_REFUSAL = (
    'torch.compile(backend="pipeline") is for inference, and computes no gradients. '
    "Call the model under torch.no_grad(), or train with another backend"
)


class _Undifferentiable(torch.autograd.Function):  # type: ignore[misc]
    """Records, in place, that a tensor was computed from `sources`."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise UsageError(_REFUSAL)


class Gradients:
    def __init__(self, graph: Graph) -> None:
        arguments = list(map(traced_value, graph.find_nodes(op="placeholder")))
        results = list(map(traced_value, graph.output_node().args[0]))
        self._tracked = {at for at, fake in enumerate(arguments) if _is_tracked(fake)}
        self._records = any(map(_is_tracked, results))
        switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._final_mode = switches[-1].args[0] if switches else None

    def refuse_if_asked_for(self, arguments: Sequence[Any]) -> None:
        """Parameters require a gradient by default, so only another leaf shows that the caller wants one."""
        if self._records and any(
            source.is_leaf and not isinstance(source, torch.nn.Parameter) for source in _sources(arguments)
        ):
            raise UsageError(_REFUSAL)

    def around(
        self,
        results: Results,
        arguments: Sequence[Any],
        changed: Collection[int],
        computed: list[torch.Tensor],
    ) -> list[Any]:
        """The results, which like the changed arguments refuse a backward pass."""

        def track(tensor: torch.Tensor) -> torch.Tensor:
            with torch.enable_grad():
                return _Undifferentiable.apply(
                    tensor, *(source for source in _sources(arguments) if source is not tensor)
                )

        for at in self._tracked.intersection(changed):
            track(arguments[at])
        assembled = results.assemble(arguments, computed, track)
        if self._final_mode is not None:
            torch.set_grad_enabled(self._final_mode)
        return assembled


def _is_tracked(fake: Any) -> bool:
    return torch.is_tensor(fake) and fake.grad_fn is not None


def _sources(arguments: Sequence[Any]) -> list[torch.Tensor]:
    return [argument for argument in arguments if torch.is_tensor(argument) and argument.requires_grad]
