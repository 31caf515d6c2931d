"""Loops and branches, run from Python one step at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch_mlir import ir

from pipeline_errors import InputError
from pipeline_ir.control import step_limit
from pipeline_ir.dtypes import Array

# Takes a region's arguments, and gives the operands of its terminator.
Region = Callable[[Sequence[Array]], list[Array]]
Control = Callable[[Sequence[Region], Sequence[Array]], list[Array]]


def control_of(op: ir.Operation) -> Control:
    """What runs the op, given its regions and its operands."""
    if op.name == "scf.while":
        return partial(_run_while, *step_limit(op))
    return _run_if if op.name == "scf.if" else _run_for


def _run_if(sides: Sequence[Region], operands: Sequence[Array]) -> list[Array]:
    taken = sides[:1] if operands[0] else sides[1:]
    return taken[0]([]) if taken else []


def _run_for(regions: Sequence[Region], operands: Sequence[Array]) -> list[Array]:
    start, stop, stride, *carried = operands
    if stride <= 0:
        raise InputError("the stride of a loop is not positive")
    for position in range(int(start), int(stop), int(stride)):
        carried = regions[0]([np.array(position, start.dtype), *carried])
    return carried


def _run_while(most: int, error: str, regions: Sequence[Region], carried: Sequence[Array]) -> list[Array]:
    test, body = regions
    for done in range(most + 1):
        goes_on, *values = test(carried)
        if not goes_on:
            return values
        if done < most:
            carried = body(values)
    raise InputError(error)
