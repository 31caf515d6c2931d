"""Which tensors of a function are known at compile time, and from which of its constants."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves import read_move
from pipeline_ir.attributes import STORED
from pipeline_ir.constants import read_uniform
from pipeline_ir.control import graph_ops
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.quantization import is_quantized
from pipeline_ir.structured import Structured, is_linalg, read_values
from pipeline_ir.values import is_static, is_tensor, size_of, type_of

_COMPUTING = ("arith.", "math.", "tensor.", "linalg.", "quant.")


@dataclass(frozen=True)
class Source:
    """What a known value is computed from."""

    # The constants that hold floats, other than splats.
    constants: tuple[ir.Value, ...] = ()
    # Whether quantized codes or packed words are among its inputs, or on its way.
    has_codes: bool = False
    # Whether a matmul is on its way, as in `zeros @ weights + bias`.
    has_product: bool = False

    @property
    def main(self) -> ir.Value:
        """The largest constant: the weights themselves, beside a norm's gains."""
        return max(self.constants, key=size_of)

    def accounts_for(self, value: ir.Value) -> bool:
        """Not so for a broadcast, a mask or a table of sines, which take more room than their constants."""
        return is_static(value) and 0 < size_of(value) <= sum(map(size_of, self.constants))


def find_sources(function: ir.Operation) -> dict[ir.Value, Source]:
    sources: dict[ir.Value, Source] = {}
    for op in graph_ops(function):
        if not op.name.startswith(_COMPUTING) or len(op.results) != 1:
            continue
        inputs = [sources.get(value) for value in read_values(op)]
        if all(inputs):
            source = _source_of(op, [*filter(None, inputs)])
            # A lookup that repeats rows is better left to the device, which then needs only the table.
            if source.accounts_for(op.result) or not source.constants or not _is_gather(op):
                sources[op.result] = source
    return sources


def _source_of(op: ir.Operation, inputs: list[Source]) -> Source:
    constants = dict.fromkeys(constant for source in inputs for constant in source.constants)
    is_stored = op.name == "arith.constant" and is_tensor(op.result) and read_uniform(op.result) is None
    has_codes = (is_stored or bool(constants)) and _holds_codes(op.result)
    if is_stored and not has_codes and is_float(type_of(op.result)):
        constants[op.result] = None
    return Source(
        tuple(constants),
        has_codes or STORED.is_on(op) or any(source.has_codes for source in inputs),
        (is_linalg(op) and Structured(op).is_contraction) or any(source.has_product for source in inputs),
    )


def _holds_codes(value: ir.Value) -> bool:
    return is_quantized(value.type) or 1 < bit_width(type_of(value)) <= 8


def _is_gather(op: ir.Operation) -> bool:
    return (move := read_move(op)) is not None and move.kind == "gather"
