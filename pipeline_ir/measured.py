"""Sizes that depend on the data. A small op marked `pipeline.measures` gives each, as a `tensor<i32>`.

Its symbol has a slot in the tensor of sizes, like any other, so there are two ways to read it:

    %n = tensor.extract %measured[]        what the IR means, and all that other passes and tools see
    %n = tensor.extract %sizes[%slot]      for the tensor ops and the back end, to which sizes are all alike

The second is right only after the op that measures, which then stands for a write to that slot.
"""

from collections.abc import Callable
from itertools import chain

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline_ir import build, ranges, signature, sizes
from pipeline_ir.attributes import MEASURES
from pipeline_ir.constants import read_constant
from pipeline_ir.control import graph_ops
from pipeline_ir.editing import replacing
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim, Symbol
from pipeline_ir.traversal import body_of, terminator, users

# Kernels hold sizes in signed 32-bit integers.
LARGEST_SIZE = (1 << 31) - 1


def build_measure(count: Callable[[], ir.Value], name: str, least: int, most: int, error: str) -> Dim:
    """A new size. `count` builds its value as a signed scalar, and one past `most` is the `error`."""
    slot = len(ranges.symbols_in(ranges.current_function()))
    return measure_symbol(Symbol(slot, name, least, most, is_measured=True), count, error)


def measure_symbol(symbol: Symbol, count: Callable[[], ir.Value], error: str) -> Dim:
    """`build_measure`, for a symbol that is new or that takes the slot of another."""
    function, least, most = ranges.current_function(), symbol.least, symbol.most
    known = ranges.symbols_in(function)

    def element(_: object) -> ir.Value:
        value = count()
        cf.assert_(compare("sle", value, build.scalar(most, value.type)), error)
        cf.assert_(compare("sge", value, build.scalar(least, value.type)), f"{symbol.name} is under {least}")
        return build.convert(value, "i32")

    MEASURES.set(build.generate([], "i32", element).owner.operation, symbol.slot)
    ranges.set_symbols(function, (*known[: symbol.slot], symbol, *known[symbol.slot + 1 :]))
    return symbol.size


def measuring_ops(function: ir.Operation) -> dict[int, ir.Operation]:
    """By slot."""
    if not any(symbol.is_measured for symbol in ranges.symbols_in(function)):
        return {}
    return {MEASURES.of(op): op for op in graph_ops(function) if MEASURES.is_on(op)}


def read_from_ops(function: ir.Operation) -> None:
    """Reads each measured size the first way, and returns those that the shapes of the results need."""
    if not (measuring := measuring_ops(function)) or (tensor := ranges.sizes_argument(function)) is None:
        return
    for read in (op for op in users(tensor) if op.name == "tensor.extract"):
        if (slot := read_constant(read.operands[1])) is not None and int(slot) in measuring:
            with replacing(read) as replace:
                replace(build.extract(measuring[int(slot)].result, []))
    end, ports = terminator(body_of(function)), signature.result_attributes(function)
    pairs = zip(end.operands, ports, strict=True)
    shapes = (ranges.valid_shape(value.type, port, ranges.symbols_in(function)) for value, port in pairs)
    needed = {symbol.slot for symbol in sizes.symbols_of(*chain(*shapes)) if symbol.is_measured}
    missing = sorted(needed - {MEASURES.get(port) for port in ports})
    signature.add_results(function, [(measuring[slot].result, MEASURES.entry(slot)) for slot in missing])


def read_from_slots(function: ir.Operation) -> None:
    """Reads each measured size the second way."""
    for slot, op in measuring_ops(function).items():
        tensor = ranges.sizes_argument(function)
        assert tensor is not None
        for read in (user for user in users(op.result) if user.name == "tensor.extract"):
            with replacing(read) as replace:
                replace(build.extract(tensor, [build.index(slot)]))
