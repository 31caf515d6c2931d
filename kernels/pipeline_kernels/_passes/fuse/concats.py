"""Concats that cost nothing, because each input is written straight into its part of the result."""

import math

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.editing import replacing
from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import producer, returned_values, top_level_ops
from pipeline_ir.values import size_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._analysis.ops import UPDATES, concat_parts, reduction_of
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.fuse.groups import Graph

# A kernel has a branch for each part, and a driver's time to compile it grows faster than their number.
_MOST_PARTS = 32


def split_long_concats(function: ir.Operation) -> list[ir.Value]:
    """Makes each a concat of shorter ones, and returns those, which must be stored."""
    shorter: list[ir.Value] = []
    for op in top_level_ops(function):
        if op.name != "tensor.concat" or len(op.operands) <= _MOST_PARTS:
            continue
        axis, parts = op.attributes["dim"].value, list(op.operands)
        with replacing(op) as replace:
            while len(parts) > _MOST_PARTS:
                starts = range(0, len(parts), _MOST_PARTS)
                parts = [tensors.concat(parts[start : start + _MOST_PARTS], axis) for start in starts]
                shorter += parts
            replace(tensors.concat(parts, axis))
    return shorter


def place_concats(graph: Graph) -> list[ir.Operation]:
    """Gives memory to each concat with an input that is stored anyway. Readers compute the others inline."""
    placed: list[ir.Operation] = []
    taken, constants = set(returned_values(graph.function)), constant_derived(graph.function)

    def is_movable(value: ir.Value) -> bool:
        op = producer(value)
        is_pinned = op is None or _pins(op) or value in taken or value in constants
        return not is_pinned and not any(map(_pins, graph.readers(value)))

    concats = (op for op in graph.ops if op.name == "tensor.concat" and op not in graph.group_of)
    for op in (op for op in concats if op.result not in constants):
        parts = [value for value, _ in concat_parts(op)[1]]
        if len(parts) < len(op.operands) or any(map(_pins, graph.readers(op.result))):
            continue
        in_place = [
            is_movable(x) and (producer(x) in graph.group_of or (x in graph.stored and producer(x, op.name)))
            for x in parts
        ]
        # Each of the other parts would take a dispatch.
        if not any(in_place) or (not all(in_place) and _is_read_once(graph, op.result)):
            continue
        for n, part in enumerate(parts):
            if not is_movable(part):
                with ir.InsertionPoint(op), op.location:
                    op.operands[n] = copy(part)
            taken.add(op.operands[n])
        graph.stored.update([*op.operands, op.result])
        placed.append(op)
    if placed:
        forget_ops()
        graph.read_ops()
    return placed


def _pins(op: ir.Operation) -> bool:
    """Whether what it reads and writes lies by itself, row-major."""
    return op.name in (*UPDATES, *CONTROL_OPS) or is_custom(op)


def _is_read_once(graph: Graph, value: ir.Value) -> bool:
    """Whether one pooling or reduction is all that reads it, perhaps inside other concats, and only once."""
    readers = graph.readers(value)
    for _ in range(_MOST_PARTS):
        if len(readers) == 1 and readers[0].name == "tensor.concat":
            value = readers[0].result
            readers = graph.readers(value)
    reduction = reduction_of(readers[0]) if len(readers) == 1 and not Contraction.of(readers[0]) else None
    return reduction is not None and math.prod(reduction.loop_sizes) <= size_of(value)
