"""LSTMs, RNNs and SVDF. Their states are variable operands, so a call goes on where the last one ended."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation
from ai_edge_litert.schema_py_generated import LSTMKernelType

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.products.gates import Gates
from pipeline._frontends.litert.products.hybrid import signed
from pipeline._frontends.litert.products.integer_lstm import integer_lstm
from pipeline._frontends.litert.products.layer import Operand
from pipeline._frontends.litert.products.matrices import linear_layer, of_float_rows
from pipeline._tensor_ops.arithmetic import add, cast, multiply
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import concat, move_axis, reshape, sliced
from pipeline._tensor_ops.norms import layer_norm
from pipeline._tensor_ops.recurrent import LSTM, RNN, TANH, Cell, Function, clamped, gates_of, recur
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError

_NORM_EPSILON = 1e-8


def _lstm(gates: Gates, *, backwards: bool = False) -> Tensor:
    node = gates.node
    if node.option("kernelType") != LSTMKernelType.FULL:
        raise CompileError("the BASIC kernel is not supported: convert the model again")
    project, cell = (_float_lstm if is_floating(node[0].dtype) else integer_lstm)(gates)
    return _over_steps(node, project, cell, [gates.hidden, gates.hidden + 1], backwards=backwards)


def _float_lstm(gates: Gates) -> tuple[Function, Cell]:
    node, bias, norms, projection = gates.node, gates.bias().tensor, {}, None
    if gains := gates.gains():
        by_gate = gates_of(gains.tensor, gates.order), gates_of(bias, gates.order)
        norms = {name: partial(_normalized, *(own[name] for own in by_gate)) for name in gates.order}
    if weights := gates.projection():
        projection = _linear(node, weights, gates.projection_bias(), _limit(node, "projClip"))
    peepholes, activation = gates.peepholes(), _activation(node)
    cell = LSTM(
        _linear(node, gates.recurrent_weights()),
        gates.order,
        candidate=activation,
        activation=activation,
        peepholes=_real(peepholes) if peepholes else None,
        projection=projection,
        norms=norms,
        limit=_limit(node, "cellClip"),
    )
    return _linear(node, gates.input_weights(), None if norms else bias), cell


def _normalized(gain: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    return layer_norm(x, gain, bias, -1, _NORM_EPSILON).result


def _rnn(node: Node, first: int = 1, *, backwards: bool = False) -> Tensor:
    """From `first` on, its operands are two weights, a bias and the state."""
    project = _linear(node, Operand.of(node, first, 2), node[first + 2])
    cell = RNN(_linear(node, Operand.of(node, first + 1, 2)), _activation(node))
    return _over_steps(node, project, cell, [first + 3], backwards=backwards)


def _both_ways(node: Node, auxiliary: int, run: Callable[[bool], Tensor]) -> Tensor | list[Tensor]:
    if (extra := node.optional(auxiliary)) and extra.size != 0:
        raise CompileError("an auxiliary input is not supported")
    outputs = [run(False), run(True)]
    return concat(outputs, -1) if node.option("mergeOutputs") else outputs


def _bidirectional_lstm(node: Node) -> Tensor | list[Tensor]:
    return _both_ways(
        node, 39, lambda back: _lstm(Gates(node, 18, 37) if back else Gates(node, 1, 35), backwards=back)
    )


def _bidirectional_rnn(node: Node) -> Tensor | list[Tensor]:
    return _both_ways(node, 9, lambda back: _rnn(node, 5 if back else 1, backwards=back))


def _over_steps(
    node: Node, project: Function, cell: Cell, states: Sequence[int], *, backwards: bool
) -> Tensor:
    """`states` are positions of operands. An input of rank 2 is one step."""
    x = node[0]
    if x.rank not in (2, 3):
        raise ModelError(f"its input must have rank 2 or 3, not {x.rank}")
    # The LSTM of one step takes a sequence too, and has no such option.
    time = 0 if x.rank == 2 or node.option("timeMajor") or node.op == "LSTM" else 1
    steps = move_axis(reshape(x, (1, *x.shape)[-3:]), time, 0)
    before = [reshape(node[position], (1, steps.shape[1], -1)) for position in states]
    outputs, after = recur(steps, project, cell, before, [backwards])
    node.updates.update({at: reshape(state, node[at].shape) for at, state in zip(states, after, strict=True)})
    width = outputs.shape[-1]
    return reshape(move_axis(reshape(outputs, (*steps.shape[:2], width)), 0, time), (*x.shape[:-1], width))


def _svdf(node: Node) -> Tensor:
    """Each filter keeps its latest features, and weighs them by age. An output sums `rank` filters."""
    weights, ages = Operand.of(node, 1, 2), _real(Operand.of(node, 2, 2))
    batch, (filters, memory) = Operand.of(node, 0, 2).tensor.shape[0], ages.shape
    features = reshape(_linear(node, weights)(node[0]), (batch, filters, 1))
    past = sliced(reshape(node[4], (batch, filters, memory)), {2: slice(1, None)})
    node.updates[4] = reshape(latest := concat([past, features], 2), node[4].shape)
    terms = reshape(multiply(latest, ages), (batch, -1, node.option("rank") * memory))
    return _activation(node)(add(reduce(terms, [2], "add", 0), node.optional(3)))


def _linear(node: Node, weights: Operand, bias: Tensor | None = None, limit: float | None = None) -> Function:
    if not is_floating(node[0].dtype):
        raise CompileError("its input must be a float: quantize only its weights")

    def apply(x: Tensor) -> Tensor:
        layer = linear_layer(Operand(x, None), weights, bias, node.outputs[0])
        return clamped(reshape(of_float_rows(node, layer), (*x.shape[:-1], layer.channels)), limit)

    return apply


def _real(weights: Operand) -> Tensor:
    if is_floating(weights.tensor.dtype):
        return weights.tensor
    return multiply(cast(signed(weights.tensor), np.float32), constant(weights.scales.scale))


def _activation(node: Node) -> Function:
    activation = node.option("fusedActivationFunction")
    return TANH if activation == Activation.TANH else partial(elementwise, partial(fused, activation))


def _limit(node: Node, option: str) -> float | None:
    return node.option(option) if node.option(option) > 0 else None


LOWERINGS: dict[str, Lowering] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), lambda node: _lstm(Gates(node, 1, 18, 20))),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), _rnn),
    "SVDF": _svdf,
}
