"""RNN, GRU and LSTM, with all their layers and directions."""

from collections.abc import Callable, Sequence
from functools import partial

from pipeline._frontends.aten.call import Call, Lowering, as_constant
from pipeline._tensor_ops.arithmetic import maximum, widened
from pipeline._tensor_ops.movement import concat, move_axis, narrowed, reshape
from pipeline._tensor_ops.recurrent import GRU, LSTM, RNN, Cell, Function, linears, recur
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError


def _recurrent(make_cell: Callable[..., Cell], call: Call) -> list[Tensor]:
    if "batch_sizes" in call.arguments:
        raise CompileError("a packed sequence is not supported. Pass the padded one, and mask its outputs")
    layers, backwards = call["num_layers"], [False, True][: 1 + call["bidirectional"]]
    if call["train"] and call["dropout"] and layers > 1:
        raise CompileError("dropout between its layers is not supported. Call .eval() on the model")
    x, directions = move_axis(widened(call["input"]), int(call["batch_first"]), 0), len(backwards)
    states = [widened(state) for state in (call["hx"] if isinstance(call["hx"], list) else [call["hx"]])]
    finals = []
    for layer, weights in enumerate(_parts(call["params"], layers)):
        project, *functions = _linears(_parts(weights, directions), has_biases=call["has_biases"])
        initial = [narrowed(state, 0, layer * directions, directions) for state in states]
        outputs, last = recur(x, project, make_cell(*functions), initial, backwards)
        x = reshape(move_axis(outputs, 1, 2), (*x.shape[:2], directions * outputs.shape[-1]))
        finals.append(last)
    return [
        move_axis(x, 0, int(call["batch_first"])),
        *(concat(parts, 0) for parts in zip(*finals, strict=True)),
    ]


def _parts(weights: Sequence[Tensor], count: int) -> list[Sequence[Tensor]]:
    length = len(weights) // count
    return [weights[start : start + length] for start in range(0, len(weights), length)]


def _linears(directions: Sequence[Sequence[Tensor]], *, has_biases: bool) -> list[Function]:
    """Those of the input, the hidden state and any projection. The first two come before their biases."""
    kinds = [[widened(as_constant(x)) for x in kind] for kind in zip(*directions, strict=True)]
    biases, projections = (kinds[2:4], kinds[4:]) if has_biases else ([[], []], kinds[2:])
    return [*map(linears, kinds[:2], biases), *map(linears, projections)]


_CELLS: dict[str, Callable[..., Cell]] = {
    "gru": GRU,
    "lstm": lambda recurrent, projection=None: LSTM(recurrent, projection=projection),
    "rnn_relu": partial(RNN, activation=lambda x: maximum(x, 0)),
    "rnn_tanh": RNN,
}
LOWERINGS: dict[str, Lowering] = {name: partial(_recurrent, cell) for name, cell in _CELLS.items()}
