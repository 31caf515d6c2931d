"""Reads and writes what calibration has seen. It stays on the float model as attributes."""

from dataclasses import replace

import numpy as np
from torch_mlir import ir

from dialect_passes._quantizer.layers import Layer
from pipeline_ir import signature
from pipeline_ir.attributes import MOMENTS, STATISTICS
from pipeline_ir.attributes.calibration import Moments, Statistics
from pipeline_ir.attributes.declaration import holder_of
from pipeline_ir.control import graph_ops


def statistics_of(value: ir.Value) -> Statistics | None:
    """None if no sample reached it, or it was not observed."""
    position = value.result_number if isinstance(value, ir.OpResult) else 0
    return next((seen for seen in STATISTICS.get(holder_of(value)) or () if seen.result == position), None)


def set_statistics(value: ir.Value, seen: Statistics) -> None:
    """On an op's result or a function's argument."""
    if isinstance(value, ir.OpResult):
        others = [old for old in STATISTICS.get(value.owner) or () if old.result != value.result_number]
        STATISTICS.set(value.owner, (*others, replace(seen, result=value.result_number)))
    else:
        ports = signature.argument_attributes(function := value.owner.owner.operation)
        ports[value.arg_number] |= STATISTICS.entry((seen,))
        signature.set_argument_attributes(function, ports)


def input_moments(layer: Layer) -> Moments | None:
    """Over all of its readers that were observed. `K` is their `channels`."""
    seen = [moments for reader in layer.readers if (moments := MOMENTS.get(reader.op)) and moments.count]
    if len(seen) < 2 or len({moments.second.shape for moments in seen}) > 1:
        return seen[0] if len(seen) == 1 else None
    count = sum(moments.count for moments in seen)
    mean = np.sum([moments.mean * (moments.count / count) for moments in seen], 0)
    second = np.sum([moments.second * (moments.count / count) for moments in seen], 0)
    return Moments(mean, second, count)


def forget_calibration(root: ir.Module | ir.Operation) -> None:
    """In a module or a function."""
    with root.context:
        for op in graph_ops(root.operation):
            STATISTICS.remove(op)
            MOMENTS.remove(op)
            if op.name == "func.func":
                forget_calibration(op)
        if root.operation.name == "func.func":
            ports = signature.argument_attributes(root.operation)
            if any(map(STATISTICS.is_on, ports)):
                for port in ports:
                    STATISTICS.remove(port)
                signature.set_argument_attributes(root.operation, ports)
