"""Sees each torch function that a model calls, and mends those that torch.export gets wrong."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from types import GenericAlias
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, statically_known_true
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from pipeline._frontends.pytorch.guards import Guards
from pipeline._frontends.pytorch.locations import place_in_model
from pipeline._frontends.pytorch.nodes import aten
from pipeline._frontends.pytorch.symbols import follows_from_inputs
from pipeline._frontends.pytorch.tracing.contiguity import has_ranged_layout, is_contiguous
from pipeline._frontends.pytorch.tracing.control_flow import inline_bodies
from pipeline._frontends.pytorch.tracing.measured_ops import for_measured_sizes
from pipeline._frontends.pytorch.tracing.recording import tensors_in
from pipeline._frontends.pytorch.tracing.recurrent import kept_whole
from pipeline._frontends.pytorch.unbacked import for_reading, for_writing, masked_select
from pipeline_errors import CompileError

# Is given a torch function with its arguments and keywords, and returns its result.
Perform = Callable[[Any, Any, Mapping[str, Any]], Any]


class Interception(TorchFunctionMode):  # type: ignore[misc]
    """`stand_ins` has the traced tensor for each real parameter and buffer, by its id.

    Export swaps them only where they are registered, and would take any other reference for a constant.
    """

    def __init__(self, perform: Perform, stand_ins: Mapping[int, Tensor], guards: Guards) -> None:
        super().__init__()
        self._perform, self.stand_ins, self._guards = perform, stand_ins, guards
        # Each tensor that was assigned `.data`, with the value that it stands for since.
        self.assigned: dict[int, tuple[Tensor, Tensor]] = {}

    def traced(self, tensor: Tensor) -> Tensor:
        return self.stand_ins.get(id(tensor), tensor)

    def current(self, tensor: Tensor) -> Tensor:
        tensor = self.traced(tensor)
        return self.assigned[id(tensor)][1] if id(tensor) in self.assigned else tensor

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function == Tensor.data.__set__:
            self.assigned[id(self.traced(args[0]))] = self.traced(args[0]), self.current(args[1])
            return None
        if any(self.current(tensor) is not tensor for tensor in tensors_in((args, kwargs))):
            args, kwargs = pytree.tree_map_only(Tensor, self.current, (args, kwargs))
        if function is Tensor.is_contiguous and has_ranged_layout(args[0]):
            return is_contiguous(*args, **kwargs)
        if function in _SQUEEZES and args and _is_symbolic(args[0]):
            function, args, kwargs = _without_axes, (args[0], _axes_of_one(*args, **kwargs)), {}
        elif function in _FOR_ANY_SIZE and args and _is_symbolic(args[0]):
            function = _FOR_ANY_SIZE[function]
        elif function in _INDEXINGS:
            with self:
                args = (*_INDEXINGS[function](*args[:2]), *args[2:])
        function = for_measured_sizes(function, args, kwargs)
        self._guards.is_in_model = function in _TRUTH_TESTS
        try:
            return self._perform(kept_whole(_REPLACED.get(function, function), args), args, kwargs)
        except GuardOnDataDependentSymNode as error:
            if function in _TRUTH_TESTS or function.__name__.startswith("__"):
                raise
            raise CompileError(
                f"{place_in_model(walk_stack(None))}PyTorch cannot trace {function.__name__} on a size that "
                "depends on the data. Pad to a fixed size, or state what always holds with torch._check"
            ) from error
        finally:
            self._guards.is_in_model = True


@contextmanager
def intercepted(perform: Perform, stand_ins: Mapping[int, Tensor], guards: Guards) -> Iterator[Interception]:
    attention = functional.scaled_dot_product_attention

    def attend(*args: Any, **kwargs: Any) -> Any:
        """Its parser refuses a symbolic `is_causal=length > 1`, before any mode sees the call."""
        args, kwargs = pytree.tree_map_only(torch.SymBool, bool, (args, kwargs))
        return attention(*args, **kwargs)

    with (
        # Export's own handling of `self.buffer = value` knows only the root's buffers, and mixes them up.
        patch.dict(torch.nn.modules.module._global_buffer_registration_hooks, clear=True),
        patch.object(functional, "scaled_dot_product_attention", attend),
        patch.object(guards, "is_in_model", True),
        inline_bodies(guards),
        Interception(perform, stand_ins, guards) as calls,
    ):
        yield calls


@contextmanager
def sizes_as_numbers(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """For the code with these globals, a symbolic size is an instance of `int`, as a real one is."""
    with ExitStack() as undo:
        for namespace in namespaces:
            for name in TYPE_TESTS.keys() - namespace.keys():
                namespace[name] = TYPE_TESTS[name]
                undo.callback(namespace.pop, name)
        yield


def _is_instance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or (type(value) in _NUMBERS and isinstance(_NUMBERS[type(value)], kinds))


class _Type:
    """Stands for `type`, both as a function and as the class of classes."""

    def __call__(self, value: Any, *definition: Any) -> Any:
        return type(value, *definition) if definition else type(_NUMBERS.get(type(value), value))

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, type)

    def __getattr__(self, name: str) -> Any:
        return getattr(type, name)

    def __getitem__(self, parameters: Any) -> Any:
        return GenericAlias(type, parameters)


TYPE_TESTS = {"isinstance": _is_instance, "type": _Type()}


def _is_symbolic(tensor: Tensor) -> bool:
    return any(isinstance(size, torch.SymInt) for size in tensor.shape)


def _axes_of_one(x: Tensor, dim: int | list[int] | None = None) -> list[int]:
    """The axes that `squeeze` drops. Each test counts as the model's own question, as it changes a rank."""
    axes = range(x.dim()) if dim is None else [dim] if isinstance(dim, int) else dim
    if not all(
        follows_from_inputs(size := x.shape[axis]) or statically_known_true(size != 1) for axis in axes
    ):
        raise CompileError(
            "squeeze of a size that depends on the data would change a rank. Name the axes to drop"
        )
    return sorted((axis % x.dim() for axis in axes if x.shape[axis] == 1), reverse=True)


def _without_axes(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.select(axis, 0) if isinstance(x.shape[axis], torch.SymInt) else x.squeeze(axis)
    return x


def _max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    def planar(option: Any, height: int) -> list[int]:
        return [height, *([option] if isinstance(option, int) else option)]

    options = map(planar, (kernel_size, stride or kernel_size, padding, dilation), (1, 1, 0, 1))
    return functional.max_pool2d(x.unsqueeze(-2), *options, ceil_mode).squeeze(-2)


_NUMBERS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
_INDEXINGS = {Tensor.__getitem__: for_reading, Tensor.__setitem__: for_writing}
_TRUTH_TESTS = (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero, aten.is_nonzero.default)
_SQUEEZES = (Tensor.squeeze, torch.squeeze, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
# PyTorch's own kernels fix every size.
_FOR_ANY_SIZE = {
    **dict.fromkeys((functional.max_pool1d, torch.max_pool1d, aten.max_pool1d.default), _max_pool1d),
    **dict.fromkeys((torch.istft, Tensor.istft), torch._refs.istft),
}
# A write through `.data` is not traced. A saved `torch.tensor([...])` has a `detach_` that fails on a view.
_DETACHES = {Tensor.data.__get__: Tensor.detach, aten.detach_.default: aten.detach.default}
_REPLACED = _DETACHES | dict.fromkeys((torch.masked_select, Tensor.masked_select), masked_select)
