"""Q(f(DQ(x)))  →  table[x], for any elementwise f of one tensor of narrow codes, such as a sigmoid."""

from dataclasses import dataclass, field

import numpy as np
from torch_mlir import ir

from dialect_passes._quant.numbers import dequantize_number, quantize_in_cells
from dialect_passes._rewriting.pattern import Pattern, Replacement
from pipeline_ir import build
from pipeline_ir.casts import Dequantize, Quantize
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, bit_width, dtype_of, holder_of, is_float
from pipeline_ir.elements import definition, table_of, tensor_of
from pipeline_ir.quantization import storage_limits
from pipeline_ir.scalar_ops import NotConstantError, compute
from pipeline_ir.traversal import producer

_MOST_STEPS = 64


@dataclass
class _Function:
    """Evaluates terms for each code of the one dequantize that they come from, in the order of its bits."""

    input: Dequantize | None = None
    known: dict[ir.Value, Array] = field(default_factory=dict)
    steps: int = 0

    def values(self, term: ir.Value) -> Array:
        term = tensor_of(term) or term
        if term not in self.known:
            self.steps += 1
            self.known[term] = self._compute(term)
        return self.known[term]

    def _compute(self, term: ir.Value) -> Array:
        if (table := table_of(term)) is not None and not table.ndim:
            return table
        if cast := Dequantize.of(producer(term)):
            return self._dequantized(cast)
        op = definition(term)
        if op is None or self.steps > _MOST_STEPS or not op.name.startswith(("arith.", "math.")):
            raise NotConstantError
        return compute(op, [self.values(operand) for operand in op.operands])

    def _dequantized(self, cast: Dequantize) -> Array:
        q = cast.parameters
        is_another = self.input is not None and self.input.op.operands[0] != cast.op.operands[0]
        if is_another or q.axes or is_float(q.storage) or bit_width(q.storage) > 8:
            raise NotConstantError
        self.input, (low, high) = cast, storage_limits(q.storage, q.signed)
        return dequantize_number(np.roll(np.arange(low, high + 1), low), q).astype(dtype_of(q.expressed))


def _match(op: ir.Operation) -> tuple[Quantize, Dequantize, Array] | None:
    """Where it does not apply, the pattern before it has said why the quantize stays."""
    cast, function = Quantize.of(op), _Function()
    if cast is None or cast.parameters.axes or holder_of(cast.parameters.storage) != cast.parameters.storage:
        return None
    try:
        with np.errstate(all="ignore"):
            floats = function.values(cast.source)
    except NotConstantError:
        return None
    # As in a quantize, a NaN becomes the lowest code.
    floats = np.where(floats == floats, floats, -np.inf)
    codes = quantize_in_cells(floats, cast.parameters, rounding=cast.rounding)
    return None if function.input is None or codes is None else (cast, function.input, codes)


def _rewrite(_: ir.Operation, match: tuple[Quantize, Dequantize, Array]) -> Replacement:
    cast, source, codes = match
    table = make_constant(codes.astype(dtype_of(cast.parameters.storage)))

    def look_up(code: ir.Value) -> ir.Value:
        return build.extract(table, [build.convert(code, "index", signed=False)])

    return cast.replaced_by(build.elementwise([source.codes()], cast.parameters.storage, look_up))


TABULATE = Pattern("tabulate", ("quant.qcast",), _match, _rewrite, "the function of codes became a table")
