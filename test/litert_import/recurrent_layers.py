"""LiteRT's recurrent ops, with random operands. `dtype` is that of the weights."""

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from litert_import.graphs import Quant, codes, floats, options

BATCH, STEPS, INPUTS, CELLS = 2, 5, 8, 16


def weights(g, *shape, dtype=np.float32):
    if dtype == np.float32:
        return floats(*shape) * np.float32(0.3)
    return g.constant(np.maximum(codes(dtype, *shape), -127), Quant(0.004 + 0.001 * floats() ** 2))


def gates(g, dtype, *, is_coupled=False, has_peepholes=False, outputs=None):
    """The seventeen weights and biases of one direction."""

    def per_gate(count, make):
        return [None if is_coupled else make(), *(make() for _ in range(count - 1))]

    return [
        *per_gate(4, lambda: weights(g, CELLS, INPUTS, dtype=dtype)),
        *per_gate(4, lambda: weights(g, CELLS, outputs or CELLS, dtype=dtype)),
        *per_gate(3, lambda: weights(g, CELLS, dtype=dtype) if has_peepholes else None),
        *per_gate(4, lambda: floats(CELLS)),
        *([weights(g, outputs, CELLS, dtype=dtype), floats(outputs)] if outputs else [None] * 2),
    ]


def states(g, *widths):
    return [g.variable(np.float32, (BATCH, width)) for width in widths]


def plain_lstm(g, dtype, **fields):
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=Activation.TANH, **fields)
    x = g.input(floats(BATCH, STEPS, INPUTS))
    return g.UNIDIRECTIONAL_SEQUENCE_LSTM(x, *gates(g, dtype), *states(g, CELLS, CELLS), table)


def lstm_with_everything(g, dtype, **fields):
    fields |= {"cellClip": 0.7, "projClip": 1.2, "timeMajor": True}
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=Activation.RELU6, **fields)
    x, parameters = g.input(floats(STEPS, BATCH, INPUTS)), gates(g, dtype, has_peepholes=True, outputs=8)
    return g.UNIDIRECTIONAL_SEQUENCE_LSTM(x, *parameters, *states(g, 8, CELLS), *floats(4, CELLS), table)


def one_coupled_step(g, dtype, **fields):
    table = options("LSTM", fusedActivationFunction=Activation.TANH, **fields)
    x, parameters = g.input(floats(BATCH, INPUTS)), gates(g, dtype, is_coupled=True, has_peepholes=True)
    return g.LSTM(x, *parameters, *states(g, CELLS, CELLS), table)


def bidirectional_lstm(g, dtype, **fields):
    """With the batch first, LiteRT misplaces merged outputs."""
    fields |= {"mergeOutputs": True, "timeMajor": True}
    table = options("BidirectionalSequenceLSTM", fusedActivationFunction=Activation.TANH, **fields)
    x, parameters = g.input(floats(STEPS, BATCH, INPUTS)), [*gates(g, dtype), *gates(g, dtype)]
    return g.BIDIRECTIONAL_SEQUENCE_LSTM(x, *parameters, *states(g, *[CELLS] * 4), *[None] * 9, table)


def rnn_operands(g, dtype):
    both = weights(g, CELLS, INPUTS, dtype=dtype), weights(g, CELLS, CELLS, dtype=dtype)
    return *both, floats(CELLS), *states(g, CELLS)


def rnn_step(g, dtype, **fields):
    table = options("RNN", fusedActivationFunction=Activation.RELU, **fields)
    return g.RNN(g.input(floats(BATCH, INPUTS)), *rnn_operands(g, dtype), table)


def rnn(g, dtype, **fields):
    table = options("SequenceRNN", fusedActivationFunction=Activation.TANH, **fields)
    return g.UNIDIRECTIONAL_SEQUENCE_RNN(
        g.input(floats(BATCH, STEPS, INPUTS)), *rnn_operands(g, dtype), table
    )


def bidirectional_rnn(g, dtype, **fields):
    """With the steps first, LiteRT's hybrid kernel disagrees with its own for one direction."""
    table = options("BidirectionalSequenceRNN", fusedActivationFunction=Activation.TANH, **fields)
    x, parameters = g.input(floats(BATCH, STEPS, INPUTS)), [*rnn_operands(g, dtype), *rnn_operands(g, dtype)]
    both = g.BIDIRECTIONAL_SEQUENCE_RNN(x, *parameters, *[None] * 3, table, outputs=2)
    return g.CONCATENATION(*both, options("Concatenation"))


def svdf(g, dtype, **fields):
    table = options("SVDF", rank=2, fusedActivationFunction=Activation.RELU, **fields)
    both = weights(g, 12, INPUTS, dtype=dtype), weights(g, 12, 3, dtype=dtype)
    return g.SVDF(g.input(floats(BATCH, INPUTS)), *both, floats(6), *states(g, 12 * 3), table)


def integer_lstm(g, cell_power, *, cell_clip=0.0, **kinds):
    hidden, parameters = Quant(0.0071, 3), gates(g, np.int8, **kinds)
    parameters[11:15] = [
        None if bias is None else (bias * 9000).astype(np.int32) for bias in parameters[11:15]
    ]
    both = g.variable(np.int8, (16, CELLS), hidden), g.variable(np.int16, (16, CELLS), Quant(2.0**cell_power))
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=Activation.TANH, cellClip=cell_clip)
    inner = [*(g.tensor(np.float32) for _ in range(4)), g.tensor(np.int8, (), hidden)]
    x = g.input(codes(np.int8, 16, 40, INPUTS), Quant(0.04, -7))
    return g.UNIDIRECTIONAL_SEQUENCE_LSTM(x, *parameters, *both, table, quant=hidden, intermediates=inner)


LAYERS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": [bidirectional_lstm],
    "BIDIRECTIONAL_SEQUENCE_RNN": [bidirectional_rnn],
    "LSTM": [one_coupled_step],
    "RNN": [rnn_step],
    "SVDF": [svdf],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": [plain_lstm, lstm_with_everything],
    "UNIDIRECTIONAL_SEQUENCE_RNN": [rnn],
}
