"""RNN, GRU and LSTM, unrolled. The input is projected for all the steps at once, in one matmul."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate, parameter_count
from pipeline._frontends.onnx.ops.control_flow import check_steps
from pipeline._frontends.onnx.ops.indexing import checked_lengths
from pipeline._frontends.onnx.ops.operator_form import scaled_matmul
from pipeline._frontends.onnx.ops.quantize import dynamic_quantize
from pipeline._tensor_ops.arithmetic import add, compare, maximum, minimum, multiply, subtract, where
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.movement import move_axis, narrowed, pad, reshape, split, stack, transpose
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import least, most

# Of the input, both weights, the bias, the lengths, both initial states and the peepholes.
_RANKS = (3, 3, 3, 2, 1, 3, 3, 2)


@dataclass(frozen=True)
class _Direction:
    """One direction's half of each operand."""

    node: Node
    index: int
    default_activations: Sequence[str]

    def operand(self, position: int) -> Tensor | None:
        tensor = self.node.optional(position)
        return tensor and take_known(tensor, self.index, 0)

    def project(self, x: Tensor, position: int) -> Tensor:
        """`x @ weights.T + bias`. `position` is 1 for the input's weights, and 2 for the recurrent ones."""
        weights, bias = take_known(self.node[position], self.index, 0), self.operand(3)
        if self.node.op_type == "DynamicQuantizeLSTM":
            scale = take_known(self.node[6 + 2 * position], self.index, 0)
            product = scaled_matmul(*dynamic_quantize(x), weights, scale, self.operand(7 + 2 * position))
        else:
            product = matmul(x, transpose(weights, (1, 0)))
        return add(product, bias and _parts(bias, 2)[position - 1])

    def activate(self, which: int, x: Tensor, clipped: bool = True) -> Tensor:
        names = self.node.get("activations") or [*self.default_activations] * 2
        if (position := self.index * len(self.default_activations) + which) >= len(names):
            raise ModelError("it names too few activations")
        if clipped and (limit := self.node.get("clip")):
            x = minimum(maximum(x, -limit), limit)
        # Each list has a value only for those activations that take one.
        counts = list(map(parameter_count, names[:position]))
        alphas = self.node.get("activation_alpha", [])[sum(count > 0 for count in counts) :]
        betas = self.node.get("activation_beta", [])[sum(count > 1 for count in counts) :]
        return activate(names[position], x, next(iter(alphas), None), next(iter(betas), None))


# Takes the projected input and the states, and gives the next states.
Cell = Callable[..., list[Tensor]]


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return split(x, [x.shape[-1] // count] * count, -1)


def _rnn(direction: _Direction, x: Tensor, hidden: Tensor) -> list[Tensor]:
    return [direction.activate(0, add(x, direction.project(hidden, 2)))]


def _gru(direction: _Direction, x: Tensor, hidden: Tensor) -> list[Tensor]:
    inputs, recurrent = _parts(x, 3), _parts(direction.project(hidden, 2), 3)
    update, reset = (direction.activate(0, add(inputs[gate], recurrent[gate])) for gate in (0, 1))
    if direction.node.get("linear_before_reset"):
        remembered = multiply(reset, recurrent[2])
    else:
        remembered = _parts(direction.project(multiply(reset, hidden), 2), 3)[2]
    candidate = direction.activate(1, add(inputs[2], remembered))
    return [add(candidate, multiply(update, subtract(hidden, candidate)))]


def _lstm(direction: _Direction, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
    sums, peepholes = _parts(add(x, direction.project(hidden, 2)), 4), direction.operand(7)

    def gate(which: int, state: Tensor) -> Tensor:
        return direction.activate(
            0, add(sums[which], peepholes and multiply(state, _parts(peepholes, 3)[which]))
        )

    entering = gate(0, cell)
    kept = subtract(full((), 1, x.dtype), entering) if direction.node.get("input_forget") else gate(2, cell)
    cell = add(multiply(kept, cell), multiply(entering, direction.activate(1, sums[3])))
    return [multiply(gate(1, cell), direction.activate(2, cell, clipped=False)), cell]


def _unroll(
    direction: _Direction, cell: Cell, x: Tensor, states: list[Tensor], backwards: bool
) -> tuple[Tensor, list[Tensor]]:
    """A range of lengths unrolls to its upper bound. Steps past a sequence's end leave its state alone."""
    length, steps, outputs = x.shape[0], range(most(x.shape[0])), {}
    check_steps(len(steps))
    projected = pad(direction.project(x, 1), [0, 0, 0], [len(steps) - length, 0, 0])
    lengths, shortest = constant([length], np.int32), least(length)
    if given := direction.node.optional(4):
        lengths = checked_lengths(given, length)
        shortest = 0 if given.array is None else given.array.min(initial=len(steps))
    for step in steps[:: -1 if backwards else 1]:
        following = cell(direction, take_known(projected, step, 0), *states)
        outputs[step] = following[0]
        if step >= shortest:
            running = compare("gt", reshape(lengths, (-1, 1)), step)
            outputs[step] = where(running, following[0], 0)
            following = [where(running, new, old) for new, old in zip(following, states, strict=True)]
        states = following
    if not shortest:
        # A sequence of no steps ends in zeros, not in its initial state.
        states = [where(compare("gt", reshape(lengths, (-1, 1)), 0), state, 0) for state in states]
    return narrowed(stack([outputs[step] for step in steps], 0), 0, 0, length), states


def _recurrent(cell: Cell, state_count: int, *activations: str) -> Lowering:
    def lower(node: Node) -> tuple[Tensor, ...]:
        def time_major(tensor: Tensor) -> Tensor:
            return move_axis(tensor, 0, 1) if node.get("layout") else tensor

        for position, rank in enumerate(_RANKS):
            if (operand := node.optional(position)) and operand.rank != rank:
                raise ModelError(f"its input '{node.input_names[position]}' must have rank {rank}")
        x, way = time_major(node[0]), node.choice("direction", "forward", "reverse", "bidirectional")
        zeros = full((x.shape[1], node.count("hidden_size", node[2].shape[-1])), 0, x.dtype)
        initial, runs = [node.optional(5 + number) for number in range(state_count)], []
        for index in range(2 if way == "bidirectional" else 1):
            states = [take_known(time_major(state), index, 0) if state else zeros for state in initial]
            backwards = way == "reverse" or index == 1
            runs.append(_unroll(_Direction(node, index, activations), cell, x, states, backwards))
        outputs = stack([output for output, _ in runs], 1)
        finals = [time_major(stack(ends, 0)) for ends in zip(*(states for _, states in runs), strict=True)]
        return move_axis(outputs, 2, 0) if node.get("layout") else outputs, *finals

    return lower


LOWERINGS: dict[str, Lowering] = {
    "GRU": _recurrent(_gru, 1, "Sigmoid", "Tanh"),
    "LSTM": _recurrent(_lstm, 2, "Sigmoid", "Tanh", "Tanh"),
    "RNN": _recurrent(_rnn, 1, "Tanh"),
    "com.microsoft.DynamicQuantizeLSTM": _recurrent(_lstm, 2, "Sigmoid", "Tanh", "Tanh"),
}
