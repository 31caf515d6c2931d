"""Rewrites of a functional FX graph that keep PyTorch's meaning where torch-mlir would lose it."""

import operator
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node, map_arg

aten = torch.ops.aten
Call = Callable[..., Node]

_HALVES = (torch.float16, torch.bfloat16)
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)
_ASSERTIONS = (
    aten._assert_scalar,
    aten._assert_async,
    aten._assert_tensor_metadata,
    aten.sym_constrain_range,
    aten.sym_constrain_range_for_size,
)
# With tensors for operands, each of these rounds at most once.
_EXACT_IN_HALF = (
    aten.add,
    aten.sub,
    aten.mul,
    aten.div,
    aten.neg,
    aten.abs,
    aten.relu,
    aten.where,
    aten.clone,
)
_SUMS = (
    aten._softmax,
    aten._log_softmax,
    aten.native_layer_norm,
    aten.rms_norm,
    aten.cumsum,
    aten.cumprod,
    aten.avg_pool2d,
    aten.avg_pool3d,
    aten._adaptive_avg_pool2d,
    aten.upsample_bilinear2d,
)
_INTEGER_ARITHMETIC = MappingProxyType(
    {
        operator.add: aten.add.Tensor,
        operator.sub: aten.sub.Tensor,
        operator.mul: aten.mul.Tensor,
        operator.mod: aten.remainder.Tensor,
        operator.floordiv: aten.floor_divide.default,
    }
)


def edit_graph(graph: Graph) -> None:
    mode = detect_fake_mode([node.meta.get("val") for node in graph.nodes])
    for node in list(graph.nodes):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        if node.target.overloadpacket in _ASSERTIONS:
            graph.erase_node(node)
            continue

        def call(target: Any, *args: Any, origin: Node = node, **kwargs: Any) -> Node:
            new = graph.call_function(target, args, kwargs)
            new.meta = {
                key: origin.meta[key] for key in ("stack_trace", "nn_module_stack") if key in origin.meta
            }
            fake_args, fake_kwargs = map_arg((new.args, new.kwargs), lambda each: each.meta["val"])
            new.meta["val"] = target(*fake_args, **fake_kwargs)
            return new

        if mode is not None:
            with graph.inserting_before(node), mode:
                for edit in (_skip_empty, _index_by_tensor, _widen):
                    if node.users:
                        edit(node, call)
    graph.eliminate_dead_code()


def _skip_empty(node: Node, call: Call) -> None:
    """Several of torch-mlir's lowerings crash on a tensor without elements."""
    value, packet = node.meta.get("val"), node.target.overloadpacket
    empty = [each for each in node.all_input_nodes if _is_empty(each)]
    if _is_empty(node) or (empty and packet in (aten.mm, aten.bmm, aten.sum)):
        node.replace_all_uses_with(call(aten.full.default, list(value.shape), 0, dtype=value.dtype))
    elif empty and packet is aten.cat:
        parts = [
            call(aten._to_copy.default, each, dtype=value.dtype) for each in node.args[0] if each not in empty
        ]
        node.replace_all_uses_with(call(node.target, parts, *node.args[1:]))
    elif empty and packet in (aten.scatter, aten.scatter_add, aten.scatter_reduce, aten.slice_scatter):
        node.replace_all_uses_with(node.args[0])


def _is_empty(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and "0" in map(str, value.shape)


def _wider_type(node: Node, dtype: torch.dtype | None) -> torch.dtype | None:
    """The type in which an op has to take an operand, where that is not the operand's own.

    PyTorch computes an op on 16-bit floats in f32 and rounds once, not after each step of its decomposition.
    torch-mlir divides and reduces bytes as if they had a sign.
    """
    packet, tags = node.target.overloadpacket, node.target.tags
    if dtype == torch.uint8 and (packet in _DIVISIONS or torch.Tag.reduction in tags):
        return torch.int32
    if packet in _EXACT_IN_HALF and not node.kwargs and all(isinstance(each, Node) for each in node.args):
        return None
    computes = packet in _SUMS or torch.Tag.pointwise in tags or torch.Tag.reduction in tags
    return torch.float32 if dtype in _HALVES and computes else None


def _widen(node: Node, call: Call) -> None:
    wide = {
        each: call(aten._to_copy.default, each, dtype=dtype)
        for each in node.all_input_nodes
        if (dtype := _wider_type(node, getattr(each.meta["val"], "dtype", None)))
    }
    if not wide:
        return
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: wide.get(each, each))
    if kwargs.get("dtype") in _HALVES:
        kwargs = {**kwargs, "dtype": torch.float32}
    result = call(node.target, *args, **kwargs)
    several = not isinstance(node.meta["val"], torch.Tensor)
    for old in list(node.users) if several else [node]:
        new = call(operator.getitem, result, old.args[1]) if several else result
        if new.meta["val"].dtype != old.meta["val"].dtype:
            new = call(aten._to_copy.default, new, dtype=old.meta["val"].dtype)
        old.replace_all_uses_with(new)


def _index_by_tensor(node: Node, call: Call) -> None:
    """A slice at `position.item()` becomes a gather or a scatter, with the position left on the device."""
    packet = node.target.overloadpacket
    writes = packet in (aten.slice_scatter, aten.select_scatter)
    if not (writes or packet in (aten.slice, aten.select)):
        return
    base, rest = node.args[0], node.args[2 if writes else 1 :]
    if len(rest) < 2 or not isinstance(rest[1], Node):
        return
    dim = rest[0] % base.meta["val"].dim()
    indices = _as_tensor(rest[1], call)
    if indices is not None and packet in (aten.slice, aten.slice_scatter):
        length = (node.args[1] if writes else node).meta["val"].shape[dim]
        step = rest[3] if len(rest) > 3 else 1
        if not str(length).isdigit():
            return
        indices = call(aten.add.Tensor, call(aten.arange.start_step, 0, int(length) * step, step), indices)
    if indices is not None:
        where = [*[None] * dim, indices]
        new = (
            call(aten.index_put.default, base, where, node.args[1])
            if writes
            else call(aten.index.Tensor, base, where)
        )
        node.replace_all_uses_with(new)


def _as_tensor(number: Node | int, call: Call) -> Node | None:
    """An integer that was read from tensors, as an i64 tensor of rank zero."""
    if not isinstance(number, Node):
        return call(aten.scalar_tensor.default, number, dtype=torch.int64)
    if number.target in (aten._local_scalar_dense.default, aten.item.default):
        return call(aten._to_copy.default, call(aten.view.default, number.args[0], []), dtype=torch.int64)
    if number.target not in _INTEGER_ARITHMETIC:
        return None
    operands = [_as_tensor(each, call) for each in number.args]
    return None if None in operands else call(_INTEGER_ARITHMETIC[number.target], *operands)
