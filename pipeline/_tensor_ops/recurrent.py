"""RNN, GRU and LSTM. The input is projected for all the steps at once, and the directions share one loop.

Weights, states and gates have the direction as their first axis. An LSTM of two directions is

    cell = LSTM(linear(hidden_weights, hidden_bias))
    outputs, (h, c) = recur(x, linear(input_weights, input_bias), cell, [h, c], backwards=[False, True])
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pipeline._tensor_ops.arithmetic import add, multiply, subtract, where
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.control import at_step, repeat
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis, reshape, split, stack, transpose
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import sigmoid
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError

# A linear or an activation, on [directions, rows, width]. Directions that share their input get it only once.
Function = Callable[[Tensor], Tensor]
# Takes one step's projected input and the states, and gives the next states. The first is also the output.
Cell = Callable[..., list[Tensor]]

SIGMOID: Function = partial(elementwise, sigmoid)
TANH: Function = partial(elementwise, lambda element: element.apply("math.tanh"))


def linear(weights: Tensor, bias: Tensor | None = None) -> Function:
    """`weights` is [directions, outputs, inputs], and `bias` is [directions, outputs]."""
    offsets = bias and reshape(bias, (bias.shape[0], 1, -1))
    return lambda x: add(matmul(x, transpose(weights, (0, 2, 1))), offsets)


def linears(weights: Sequence[Tensor], biases: Sequence[Tensor] = ()) -> Function:
    """`linear`, from one matrix for each direction. Only constants are stacked, so codes stay codes."""
    if len(weights) == 1 or all(matrix.array is not None for matrix in weights):
        return linear(stack(weights, 0), stack(biases, 0) if biases else None)
    return by_direction([linears([matrix], biases[n : n + 1]) for n, matrix in enumerate(weights)])


def clamped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else elementwise(lambda element: element.clamp(-limit, limit), x)


def by_direction(functions: Sequence[Function]) -> Function:
    """For directions that cannot be computed as one. Each function gets a first axis of size 1."""

    def apply(x: Tensor) -> Tensor:
        parts = split(x, [1] * x.shape[0], 0) * (len(functions) // x.shape[0])
        return stack([take_known(own(part), 0, 0) for own, part in zip(functions, parts, strict=True)], 0)

    return functions[0] if len(functions) == 1 else apply


@dataclass(frozen=True)
class RNN:
    recurrent: Function
    activation: Function = TANH

    def __call__(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activation(add(self.recurrent(hidden), x))]


@dataclass(frozen=True)
class GRU:
    recurrent: Function
    # Of the reset gate, the update gate and the new state, which must be last.
    order: str = "rzn"
    gate: Function = SIGMOID
    activation: Function = TANH
    # If the reset gate applies before the new state's linear: that linear, which `recurrent` then lacks.
    after_reset: Function | None = None

    def __call__(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        given = gates_of(x, self.order)
        recalled = gates_of(self.recurrent(hidden), self.order[: 2 if self.after_reset else 3])
        reset, update = (self.gate(add(recalled[name], given[name])) for name in "rz")
        if self.after_reset:
            remembered = self.after_reset(multiply(reset, hidden))
        else:
            remembered = multiply(reset, recalled["n"])
        new = self.activation(add(remembered, given["n"]))
        return [add(new, multiply(update, subtract(hidden, new)))]


@dataclass(frozen=True)
class LSTM:
    recurrent: Function
    # Of the input gate, the forget gate, the cell's candidate and the output gate. Without an input gate,
    # one minus the forget gate stands for it.
    order: str = "ifgo"
    gate: Function = SIGMOID
    candidate: Function = TANH
    activation: Function = TANH
    # What the three gates see of the cell, as [directions, 3 * width], in their order.
    peepholes: Tensor | None = None
    # Whether the forget gate is one minus the input gate.
    couples_gates: bool = False
    # A last linear on the hidden state.
    projection: Function | None = None
    # By gate, what is done to its sum before its activation, such as a layer norm.
    norms: Mapping[str, Function] = field(default_factory=dict)
    # The cell is clamped to this, either side of zero.
    limit: float | None = None

    def __call__(self, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        sums = gates_of(add(self.recurrent(hidden), x), self.order)

        def normalized(name: str, total: Tensor) -> Tensor:
            return self.norms[name](total) if name in self.norms else total

        def gate(name: str, seen: Tensor) -> Tensor:
            if not self.peepholes:
                return self.gate(normalized(name, sums[name]))
            peepholes = gates_of(reshape(self.peepholes, (x.shape[0], 1, -1)), self.order.replace("g", ""))
            return self.gate(normalized(name, add(sums[name], multiply(seen, peepholes[name]))))

        one = full((), 1, x.dtype)
        if "i" in sums:
            entering = gate("i", cell)
            kept = subtract(one, entering) if self.couples_gates else gate("f", cell)
        else:
            entering = subtract(one, kept := gate("f", cell))
        cell = add(multiply(kept, cell), multiply(entering, self.candidate(normalized("g", sums["g"]))))
        cell = clamped(cell, self.limit)
        hidden = multiply(gate("o", cell), self.activation(cell))
        return [self.projection(hidden) if self.projection else hidden, cell]


def recur(
    x: Tensor,
    project: Function,
    cell: Cell,
    states: Sequence[Tensor],
    backwards: Sequence[bool] = (False,),
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Gives the outputs, as [steps, directions, batch, width], and the last states.

    `x` is [steps, batch, inputs], and each state is [directions, batch, width]. `lengths` has one for each
    sequence, from 0 to `steps`. Past its length, a sequence's outputs are zero and its states stay.
    """
    (steps, batch, inputs), directions = x.shape, len(backwards)
    if not all(state.rank == 3 and are_alike(state.shape[:2], (directions, batch)) for state in states):
        shapes = " and ".join(str(state.shape) for state in states)
        raise ModelError(f"states of shape {shapes} do not fit {directions} directions of {batch} sequences")
    if lengths and not are_alike(lengths.shape, [batch]):
        raise ModelError(f"it has {lengths.size} lengths for {batch} sequences")
    if lengths and lengths.known is not None and all(length == steps for length in lengths.known.flat):
        lengths = None
    ends = reshape(lengths or constant([steps], np.int32), (-1, 1))
    rows = project(reshape(x, (1, steps * batch, inputs)))
    projected = move_axis(reshape(rows, (directions, steps, batch, rows.shape[-1])), 1, 0)
    projected = _mirrored(projected, backwards, ends)

    def step(number: Tensor, before: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        after = cell(at_step(projected, number), *before)
        if not lengths:
            return after, after[:1]
        running = elementwise(lambda end, now: now.compare("lt", end.to(np.int32)), ends, number, dtype=bool)
        held = [where(running, new, old) for new, old in zip(after, before, strict=True)]
        return held, [where(running, after[0], 0)]

    finals, (outputs,) = repeat(steps, states, step, "recurrence")
    return _mirrored(outputs, backwards, ends), finals


def gates_of(x: Tensor, names: str) -> dict[str, Tensor]:
    return dict(zip(names, split(x, [x.shape[-1] // len(names)] * len(names), -1), strict=True))


def _mirrored(x: Tensor, backwards: Sequence[bool], ends: Tensor) -> Tensor:
    """[steps, directions, batch, width], with each sequence reversed in the directions that run backwards."""
    if not any(backwards) or x.shape[0] in (0, 1):
        return x

    def element(is_backwards: Scalar, end: Scalar) -> Scalar:
        step, *others = map(Scalar.loop_index, range(x.rank))
        opposite = end.to_index() - step - 1
        return x.unchecked_at(opposite.where(is_backwards & opposite.compare("ge", 0), step), *others)

    return elementwise(
        element, constant(np.reshape(backwards, (-1, 1, 1))), ends, dtype=x.dtype, shape=x.shape
    )
