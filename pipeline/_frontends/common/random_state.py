"""Gives the state `random` to each entry point that draws random numbers."""

from collections.abc import Mapping

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.functions import return_of
from pipeline._frontends.common.state import add_state, state_port
from pipeline._runtime.state import RANDOM_STATE
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.random import PLACEHOLDER
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir import build, signature
from pipeline_ir.attributes import DTYPE, STATE
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import nested_ops


def add_random_state(module: ir.Module) -> None:
    """Numbers each function's draws, and counts the call in the state."""
    functions = signature.entry_points(module)
    draws = [[op for op in nested_ops(function) if op.name == PLACEHOLDER] for function in functions]
    ports = (port for function in functions for port in signature.argument_attributes(function))
    if any(draws) and any(STATE.get(port) == RANDOM_STATE for port in ports):
        raise ModelError(f"the model draws random numbers, so its own state cannot be named {RANDOM_STATE}")
    for function, own in zip(functions, draws, strict=True):
        if own:
            state = _add_state(function)
            for serial, draw in enumerate(own):
                with before(draw):
                    replace_op(draw, state, build.scalar(serial, "i32"))


def is_random_state(port: Mapping[str, ir.Attribute]) -> bool:
    return STATE.get(port) == RANDOM_STATE and DTYPE.get(port) == "uint32"


def _add_state(function: ir.Operation) -> ir.Value:
    with before(return_of(function)):
        state = add_state(RANDOM_STATE, np.uint32, [4])
        following = _after_call(state).padded
    signature.add_results(function, [(following, state_port(RANDOM_STATE, np.uint32))])
    return state.value


def _after_call(state: Tensor) -> Tensor:
    """One more in the count that its last two words hold."""

    def word(at: Scalar) -> Scalar:
        carries = (state.unchecked_at(at.like(2)) + 1).compare("eq", 0)
        return state.unchecked_at(at) + (at.compare("eq", 2) | (at.compare("eq", 3) & carries)).to(np.uint32)

    return tabulate([4], np.uint32, word)
