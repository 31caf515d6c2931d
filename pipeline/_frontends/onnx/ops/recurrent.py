"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from functools import partial

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate, parameter_count
from pipeline._frontends.onnx.ops.operator_form import scaled_matmul
from pipeline._frontends.onnx.ops.quantize import dynamic_quantize
from pipeline._tensor_ops.arithmetic import add, compare, maximum, minimum, where
from pipeline._tensor_ops.movement import move_axis, narrowed, reshape, split
from pipeline._tensor_ops.recurrent import GRU, LSTM, RNN, Cell, Function, by_direction, linear, recur
from pipeline._tensor_ops.sequences import checked_lengths
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import least

# Of the input, both weights, the bias, the lengths, both initial states and the peepholes.
_RANKS = (3, 3, 3, 2, 1, 3, 3, 2)
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# The operands that hold the weights.
_INPUT, _RECURRENT = 1, 2


def _backwards(node: Node) -> list[bool]:
    return _BACKWARDS[node.choice("direction", *_BACKWARDS)]


def _bias(node: Node, position: int) -> Tensor | None:
    both = node.optional(3)
    return both and split(both, [both.shape[1] // 2] * 2, 1)[position - _INPUT]


def _linear(node: Node, position: int) -> Function:
    if node.op_type != "DynamicQuantizeLSTM":
        return linear(node[position], _bias(node, position))

    def by_column(x: Tensor) -> Tensor:
        return reshape(x, (x.shape[0], 1, -1))

    def quantized(x: Tensor) -> Tensor:
        codes, *parameters = dynamic_quantize(x, by_slice=True)
        scale, zero, bias = node[6 + 2 * position], node.optional(7 + 2 * position), _bias(node, position)
        weights = node[position], by_column(scale), zero and by_column(zero)
        product = scaled_matmul(codes, by_column(parameters[0]), by_column(parameters[1]), *weights)
        return add(product, bias and by_column(bias))

    return quantized


def _activations(node: Node, *defaults: str) -> list[Function]:
    """One for each of the defaults. All but an LSTM's third clip their input."""
    count = len(defaults) * len(_backwards(node))
    if len(names := node.get("activations") or [*defaults] * 2) < count:
        raise ModelError("it names too few activations")
    # Each list has a value only for those activations that take one.
    lists = [iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")]
    named = [
        (name, tuple(next(own, None) for own in lists[: parameter_count(name)])) for name in names[:count]
    ]

    def apply(name: str, parameters: Sequence[float | None], limit: float | None, x: Tensor) -> Tensor:
        return activate(name, minimum(maximum(x, -limit), limit) if limit else x, *parameters)

    def shared(which: int) -> Function:
        limit = node.get("clip") if which < 2 else None
        distinct = dict.fromkeys(named[which :: len(defaults)])
        return by_direction([partial(apply, name, parameters, limit) for name, parameters in distinct])

    return list(map(shared, range(len(defaults))))


def _rnn(node: Node) -> Cell:
    return RNN(_linear(node, _RECURRENT), *_activations(node, "Tanh"))


def _gru(node: Node) -> Cell:
    gate, activation = _activations(node, "Sigmoid", "Tanh")
    if node.get("linear_before_reset"):
        return GRU(_linear(node, _RECURRENT), "zrn", gate, activation)
    width, bias = node[_RECURRENT].shape[-1], _bias(node, _RECURRENT)

    def part(start: int, length: int) -> Function:
        return linear(narrowed(node[_RECURRENT], 1, start, length), bias and narrowed(bias, 1, start, length))

    return GRU(part(0, 2 * width), "zrn", gate, activation, after_reset=part(2 * width, width))


def _lstm(node: Node) -> Cell:
    gate, candidate, activation = _activations(node, "Sigmoid", "Tanh", "Tanh")
    coupled = bool(node.get("input_forget"))
    return LSTM(_linear(node, _RECURRENT), "iofg", gate, candidate, activation, node.optional(7), coupled)


def _check_shapes(node: Node, gates: int) -> int:
    """Gives the width of the states."""
    for position, rank in enumerate(_RANKS):
        if (operand := node.optional(position)) and operand.rank != rank:
            raise ModelError(f"its input '{node.input_names[position]}' must have rank {rank}")
    order = -1 if node.op_type == "DynamicQuantizeLSTM" else 1
    width = node.count("hidden_size", node[_RECURRENT].shape[1:][::order][1])
    for position, rest in (
        (_INPUT, (gates * width, node[_INPUT].shape[1:][::order][1])[::order]),
        (_RECURRENT, (gates * width, width)[::order]),
        (3, (2 * gates * width,)),
        (7, (3 * width,)),
    ):
        if (operand := node.optional(position)) and operand.shape != (
            shape := (len(_backwards(node)), *rest)
        ):
            raise ModelError(f"its input '{node.input_names[position]}' must have the shape {shape}")
    return width


def _recurrent(make_cell: Callable[[Node], Cell], gates: int, state_count: int) -> Lowering:
    def lower(node: Node) -> tuple[Tensor, ...]:
        def time_major(tensor: Tensor) -> Tensor:
            return move_axis(tensor, 0, 1) if node.get("layout") else tensor

        width, x, backwards = _check_shapes(node, gates), time_major(node[0]), _backwards(node)
        (steps, batch, _), given = x.shape, [node.optional(5 + number) for number in range(state_count)]
        zeros = full((len(backwards), batch, width), 0, x.dtype)
        states = [time_major(state) if state else zeros for state in given]
        lengths = checked_lengths(node[4], steps) if node.optional(4) else None
        outputs, finals = recur(x, _linear(node, _INPUT), make_cell(node), states, backwards, lengths)
        if any(given) and (lengths or least(steps) == 0):
            # A sequence of no steps ends in zeros, not in its initial state.
            has_steps = compare("gt", reshape(lengths or constant(steps), (-1, 1)), 0)
            finals = [where(has_steps, state, 0) for state in finals]
        return move_axis(outputs, 2, 0) if node.get("layout") else outputs, *map(time_major, finals)

    return lower


LOWERINGS: dict[str, Lowering] = {
    "GRU": _recurrent(_gru, 3, 1),
    "LSTM": _recurrent(_lstm, 4, 2),
    "RNN": _recurrent(_rnn, 1, 1),
    "com.microsoft.DynamicQuantizeLSTM": _recurrent(_lstm, 4, 2),
}
