"""The tensors at which a layer can be compared with the same layer of another model.

    Q, DQ, pad  ->  product  ->  bias, batch norm, relu, Q, DQ
    ^ start                                                  ^ end

A quantizer may fold, drop or add any of the elementwise ops after a product, but the last of their results
means the same in both models.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes import lower_quant
from pipeline._tools.compare.graph import Graph, Use
from pipeline._tools.compare.weights import Weights
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.editing import clone_module
from pipeline_ir.quantization import Quantization, is_quantized, storage_name
from pipeline_ir.signature import entry_points
from pipeline_ir.structured import Structured, read_values
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of, size_of, type_of

_IN_ORDER = (*RESHAPES, "quant.qcast", "quant.scast", "quant.dcast")


@dataclass(frozen=True)
class Activation:
    """A tensor of floats or of a quant type. Its elements lie as `[outer, channels, the rest]`."""

    value: ir.Value
    outer: int = 1
    channels: int = 1

    @property
    def parameters(self) -> Quantization | None:
        return Quantization.of(self.value.type) if is_quantized(self.value.type) else None

    def reordered(self, array: Array, other: "Activation") -> Array:
        """Its elements, in the order and the shape of the other model's tensor."""
        channels_last = array.reshape(self.outer, self.channels, -1).swapaxes(1, 2)
        return channels_last.reshape(other.outer, -1, other.channels).swapaxes(1, 2).reshape(other.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.value)


@dataclass(frozen=True, eq=False)
class Site:
    """One use of a layer's weights."""

    number: int
    use: Use
    weights: Weights
    # Of the codes that it multiplies, if its input is quantized.
    input_bits: int | None
    # None where that is the end of an earlier site, or where other ops read the input unquantized.
    start: Activation | None
    end: Activation

    def follows(self, other: "Site") -> bool:
        return bool(self.use.ancestors >> other.number & 1)

    @property
    def scheme(self) -> str:
        return f"w{self.weights.bits}a{self.input_bits}" if self.input_bits else self.weights.element


def find_sites(module: ir.Module) -> list[Site]:
    """Those of the first entry point, in order."""
    with module.context, ir.Location.unknown():
        lower_quant(lowered := clone_module(module))
        graph, plain = (Graph(entry_points(source)[0]) for source in (module, lowered))
        tails = [_tail(graph, use.op.op.result) for use in graph.uses]
        in_tails = {value for tail in tails for value in tail}
        sites = []
        for number, (use, plain_use, tail) in enumerate(zip(graph.uses, plain.uses, tails, strict=True)):
            if not tail or not (weights := Weights.of(plain_use)):
                continue
            sources = list(_sources(graph, use.data)) if use.data else []
            start = _start(graph, sources) if sources and in_tails.isdisjoint(sources) else None
            first = _activation(start, use, use.data) if start and use.data else None
            last = _activation(tail[-1], use, use.op.operands[-1])
            sites.append(Site(number, use, weights, _code_bits(sources), first, last))
        return sites


def _tail(graph: Graph, result: ir.Value) -> list[ir.Value]:
    """A result and what is computed from it alone, up to the last real tensor that all users go through."""
    values, length = [result], int(_has_floats(result))
    waiting, are_codes = set(graph.readers[result]), False
    while waiting:
        waiting.remove(position := min(waiting))
        op = graph.ops[position]
        own = [value for value in read_values(op) if value in values]
        # Whatever meets integers that have no scale yet is their scale, or their zero point.
        has_other_data = length and not set(graph.data_of(op)) <= set(own)
        if has_other_data or not all(_keeps_order(op, value) for value in own):
            break
        values.append(op.result)
        are_codes = is_quantized(op.result.type) or (are_codes and op.name != "quant.dcast")
        if not waiting and (_has_one_scale(op.result) if are_codes else _has_floats(op.result)):
            length = len(values)
        waiting.update(graph.readers[op.result])
    return values[:length]


def _sources(graph: Graph, value: ir.Value) -> Iterator[ir.Value]:
    """A tensor, and then those of which it is only another shape or encoding."""
    yield value
    while (op := producer(value)) and len(data := graph.data_of(op)) == 1:
        is_cast = _keeps_order(op, data[0]) and not (_has_floats(value) and _has_floats(data[0]))
        if not is_cast and op.name not in (*RESHAPES, "tensor.pad"):
            return
        yield (value := data[0])


def _start(graph: Graph, sources: Sequence[ir.Value]) -> ir.Value | None:
    """The first form of a float input, or the codes of a quantized one if nothing reads past them."""
    for position, value in enumerate(sources):
        if _has_one_scale(value):
            return value if all(len(graph.readers[x]) == 1 for x in sources[position + 1 :]) else None
    return sources[-1] if all(map(_has_floats, sources)) else None


def _code_bits(sources: Sequence[ir.Value]) -> int | None:
    elements = [value.type.element_type for value in sources if not _has_floats(value)]
    return min((getattr(element, "storage_type", element).width for element in elements), default=None)


def _activation(value: ir.Value, use: Use, operand: ir.Value) -> Activation:
    """For a tensor whose elements are in the order of that operand of the product, less any padding."""
    if use.data is None:
        return Activation(value)
    shape, of_weights = shape_of(operand), use.loops_of(use.weights)
    loops = use.op.loop_numbers[-1] if operand != use.data else use.loops_of(operand)
    axes = [axis for axis, loop in enumerate(loops) if loop is not None and loop in of_weights]
    if not axes or axes[-1] == len(shape) - 1:
        return Activation(value)
    outer, channels = math.prod(shape[: axes[0]]), math.prod(shape[axes[0] : axes[-1] + 1])
    return Activation(value) if size_of(value) % (outer * channels) else Activation(value, outer, channels)


def _keeps_order(op: ir.Operation, operand: ir.Value) -> bool:
    if (loops := Structured.of(op)) is None:
        return op.name in _IN_ORDER
    places = [number for number, value in enumerate(loops.operands) if value == operand]
    return loops.is_parallel and bool(places) and all(map(loops.is_aligned, places))


def _has_floats(value: ir.Value) -> bool:
    return not is_quantized(value.type) and is_float(type_of(value))


def _has_one_scale(value: ir.Value) -> bool:
    if not is_quantized(value.type) or is_float(storage_name(value.type.element_type)):
        return False
    return not Quantization.of(value.type).axes
