"""An LSTM whose input and hidden state are int8. Its gates and its cell are int16."""

from functools import partial

import numpy as np

from pipeline._frontends.litert.codes.coding import Coding, rescaled
from pipeline._frontends.litert.codes.fractions import shifted_right
from pipeline._frontends.litert.codes.tables import entry
from pipeline._frontends.litert.products.gates import Gates
from pipeline._frontends.litert.products.integers import exact_sums, with_32_bit_sums
from pipeline._frontends.litert.products.layer import Operand
from pipeline._frontends.litert.products.matrices import linear_layer
from pipeline._frontends.litert.products.sigmoids import ONE, logistic_table, tanh_table
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.recurrent import Cell, Function, gates_of
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError

# A gate's sum has so many bits between its sign and its point.
_GATE_BITS = 3
_INTERMEDIATES = 5


def integer_lstm(gates: Gates) -> tuple[Function, Cell]:
    node = gates.node
    if gates.peepholes() or gates.projection() or gates.gains() or len(node.intermediates) != _INTERMEDIATES:
        raise CompileError(
            "on codes it takes no peepholes, projection, layer norm or 8-bit gates: quantize only its weights"
        )
    Coding.of(node.inputs[0], ["int8"])
    output, kept = (
        Coding.of(node.intermediates[-1], ["int8"]),
        Coding.of(node.inputs[gates.hidden + 1], ["int16"]),
    )
    if (power := kept.power) is None or not -15 <= power <= -9:
        raise ModelError("its cell's scale must be a power of two, from 2**-15 to 2**-9")
    limit = int(np.minimum(np.float32(node.option("cellClip")) / kept.scale, ONE))
    logistic, candidate_tanh, cell_tanh = map(
        constant, (logistic_table(), tanh_table(_GATE_BITS), tanh_table(15 + power))
    )
    recurrent = partial(_gate_sums, gates, gates.hidden, gates.recurrent_weights(), None)

    def next_cell(cell: Scalar, candidate: Scalar, forget: Scalar, entering: Scalar | None = None) -> Scalar:
        share = _at(logistic, forget)
        admitted = _at(logistic, entering) if entering else share.like(ONE) - share
        new = shifted_right(admitted * _at(candidate_tanh, candidate), 30 + power)
        total = shifted_right(share * cell.to(np.int32), 15) + new
        return _saturated(total.clamp(-limit, limit) if limit > 0 else total)

    def next_hidden(cell: Scalar, gate: Scalar) -> Scalar:
        ratio = float(np.float32(2.0**-30 / float(output.scale)))
        return output.code(rescaled(_at(logistic, gate) * _at(cell_tanh, cell), ratio))

    def step(x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        both = elementwise(lambda own, other: _saturated(own.to(np.int32) + other), x, recurrent(hidden))
        sums = gates_of(both, gates.order)
        cell = elementwise(next_cell, cell, *(sums[name] for name in "gfi" if name in sums))
        return [elementwise(next_hidden, cell, sums["o"], dtype=np.int8), cell]

    def project(x: Tensor) -> Tensor:
        return elementwise(
            _saturated, _gate_sums(gates, 0, gates.input_weights(), gates.bias().tensor, x), dtype=np.int16
        )

    return project, step


def _gate_sums(gates: Gates, position: int, weights: Operand, bias: Tensor | None, x: Tensor) -> Tensor:
    """As i32, in the gates' scale. `x` has the scale of the operand at `position`."""
    given = Operand(x, Operand.of(gates.node, position).quantization)
    sums = exact_sums(layer := linear_layer(given, weights, bias, gates.node.outputs[0]))
    body, tables = with_32_bit_sums(
        layer.weight_scales * given.scales.scale * 2 ** (15 - _GATE_BITS), sums.dtype
    )
    return reshape(elementwise(body, sums, *map(constant, tables)), (*x.shape[:-1], layer.channels))


def _at(table: Tensor, code: Scalar) -> Scalar:
    return entry(table, code).to(np.int32)


def _saturated(x: Scalar) -> Scalar:
    return x.clamp(-ONE - 1, ONE).to(np.int16)
