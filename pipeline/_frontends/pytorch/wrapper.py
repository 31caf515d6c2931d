"""A module of ours around a model."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from torch import nn

from pipeline._frontends.common.shapes import Bounds, Declared


class Wrapper(nn.Module):  # type: ignore[misc]
    """It holds the model's layers and tensors as its own, so that they keep their names."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.__dict__.update(wrapped=model, _parameters=model._parameters, _buffers=model._buffers)
        self._non_persistent_buffers_set = model._non_persistent_buffers_set
        self._modules.update(model._modules)
        self.training = model.training
        # The inputs whose dimensions have names, and the range of each name that the user gives no other.
        self.declared: Declared = {}
        self.defaults: Mapping[str, Bounds] = {}


def taking(names: Iterable[str], function: Callable[..., Any]) -> Callable[..., Any]:
    """As a `forward`. torch.export takes no ranges for `**inputs`, so the signature names each."""
    forward = partial(function)
    vars(forward)["__signature__"] = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])
    return forward
