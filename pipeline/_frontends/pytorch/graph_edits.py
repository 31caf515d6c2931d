"""Rewrites of a functional FX graph that leave the lowerings only the forms that they take."""

import operator
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._prims_common import is_contiguous_or_false, is_non_overlapping_and_dense_or_false
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from pipeline._frontends.pytorch.assertions import ASSERTING, is_number_assertion
from pipeline._frontends.pytorch.locations import describe_node
from pipeline._frontends.pytorch.nodes import NodeBuilder, arguments_of, aten, is_tensor, op_name, value_of
from pipeline_errors import CompileError


def edit_graph(graph: Graph) -> None:
    mode = detect_fake_mode([node.meta.get("val") for node in graph.nodes]) or FakeTensorMode()
    for node in list(graph.nodes):
        if add_assertion := ASSERTING.get(node.target):
            with graph.inserting_before(node), mode:
                add_assertion(node, NodeBuilder(node))
        if is_number_assertion(node):
            graph.erase_node(node)
        elif node.op == "call_function" and _is_empty(node):
            # Whichever op it came from, a tensor without elements takes no computing.
            with graph.inserting_before(node), mode:
                shape, dtype = list(value_of(node).shape), value_of(node).dtype
                node.replace_all_uses_with(NodeBuilder(node)(aten.full.default, shape, 0, dtype=dtype))
    for edit in (_read_storage, _narrow_parameters):
        for node in list(graph.nodes):
            if node.users and isinstance(node.target, torch._ops.OpOverload):
                with graph.inserting_before(node), mode:
                    edit(node, NodeBuilder(node))
    graph.eliminate_dead_code()


def _is_empty(node: Node) -> bool:
    """An op that finds a size must stay, even if another of its sizes is zero."""
    return (
        is_tensor(node) and "0" in map(str, value_of(node).shape) and not node.meta.get("unbacked_bindings")
    )


def _read_storage(node: Node, call: NodeBuilder) -> None:
    """`as_strided` addresses the memory under its operand, so it is given that memory as a vector."""
    if node.target is not aten.as_strided.default:
        return
    base, size, stride, offset = arguments_of(node).values()
    if _keeps_order(value_of(base), value_of(node)):
        node.target, node.args, node.kwargs = aten.view.default, (base, size), {}
        return

    def start_of(tensor: Node) -> Any:
        start = value_of(tensor).storage_offset()
        return start if isinstance(start, int) else call(aten.sym_storage_offset.default, tensor)

    offset = start_of(base) if offset is None else offset
    while base.target is operator.getitem or getattr(base.target, "is_view", False):
        if base.target is operator.getitem and not getattr(base.args[0].target, "is_view", False):
            break
        base = base.args[0]
    memory = value_of(base)
    if not is_non_overlapping_and_dense_or_false(memory) or memory.dtype != value_of(node).dtype:
        raise CompileError(
            f"{describe_node(node)} is not supported: it reads memory that is not its tensor's"
        )
    numbers = (offset, start_of(base))
    offset = operator.sub(*numbers) if Node not in map(type, numbers) else call(operator.sub, *numbers)
    order = sorted(range(memory.dim()), key=lambda dim: -optimization_hint(memory.stride(dim)))
    vector = call(aten.view.default, call(aten.permute.default, base, order), [-1])
    node.args, node.kwargs = (vector, size, stride, offset), {}


def _keeps_order(x: torch.Tensor, y: torch.Tensor) -> bool:
    is_same_span = (x.numel() == y.numel()) & (x.storage_offset() == y.storage_offset())
    return statically_known_true(is_same_span) and is_contiguous_or_false(x) and is_contiguous_or_false(y)


def _narrow_parameters(node: Node, _: NodeBuilder) -> None:
    """`choose_qparams` computes in f32 and i32, and widens to 64 bits. Give the casts the narrow values."""
    if "quantize_per_tensor" not in op_name(node) and not op_name(node).endswith("dequantize_per_token"):
        return
    widenings = ((torch.float32, torch.float64), (torch.int32, torch.int64))
    for parameter in node.all_input_nodes[1:]:
        source = parameter.args[0] if op_name(parameter) == "_to_copy" else None
        if source and (value_of(source).dtype, value_of(parameter).dtype) in widenings:
            node.replace_input_with(parameter, source)
