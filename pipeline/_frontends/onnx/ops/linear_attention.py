"""ONNX Runtime's `LinearAttention`. Each token updates and reads a matrix of keys by values."""

import math

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import add, cast, multiply, scaled, subtract
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.control import Tensors, at_step, repeat
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError, ModelError


def _linear_attention(node: Node) -> tuple[Tensor, Tensor]:
    node.refuse("state_window")
    rule = node.choice("update_rule", "gated_delta", "linear", "gated", "delta")
    query_heads, heads, (batch, steps, _) = (
        node.count("q_num_heads"),
        node.count("kv_num_heads"),
        node[0].shape,
    )
    depth, width = node[0].shape[2] // query_heads, node[2].shape[-1] // heads
    if query_heads % heads or node[1].shape[-1] != heads * depth:
        raise CompileError(
            "each head of the values must have one of the keys, and at least one of the queries"
        )

    def by_step(position: int, *shapes: tuple[int, int, int]) -> Tensor:
        """As [steps, batch, heads, rows, columns], in the one of these shapes that fits."""
        x = node[position]
        if not (shape := next((s for s in shapes if are_alike(x.shape, (batch, steps, math.prod(s)))), None)):
            raise ModelError(f"its input '{node.input_names[position]}' cannot have the shape {x.shape}")
        return reshape(move_axis(cast(x, np.float32), 1, 0), (steps, batch, *shape))

    queries = by_step(0, (heads, query_heads // heads, depth))
    keys, values = by_step(1, (heads, 1, depth)), by_step(2, (heads, 1, width))
    decays = rates = None
    if "gated" in rule:
        decays = elementwise(lambda x: x.apply("math.exp"), by_step(4, (heads, 1, 1), (heads, depth, 1)))
    if "delta" in rule:
        rates = by_step(5, (heads, 1, 1), (1, 1, 1))

    def step(number: Tensor, carried: Tensors) -> tuple[Tensors, Tensors]:
        state = multiply(carried[0], decays and at_step(decays, number))
        key, value = at_step(keys, number), at_step(values, number)
        if rates:
            value = multiply(subtract(value, matmul(key, state)), at_step(rates, number))
        state = add(state, multiply(move_axis(key, -1, -2), value))
        return [state], [matmul(at_step(queries, number), state)]

    past = node.optional(3) or full((batch, heads, depth, width), 0, node[0].dtype)
    if not are_alike(past.shape, shape := (batch, heads, depth, width)):
        raise ModelError(f"its past state must have the shape {shape}, not {past.shape}")
    (state,), (outputs,) = repeat(steps, [cast(past, np.float32)], step, node.name)
    outputs = reshape(move_axis(outputs, 0, 1), (batch, steps, query_heads * width))
    return cast(scaled(outputs, node.get("scale") or depth**-0.5), node[0].dtype), cast(state, past.dtype)


LOWERINGS: dict[str, Lowering] = {"com.microsoft.LinearAttention": _linear_attention}
