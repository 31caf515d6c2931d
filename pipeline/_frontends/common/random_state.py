"""Gives the state `random` to each entry point that draws random numbers."""

from collections.abc import Mapping

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.functions import return_of
from pipeline._runtime.state import RANDOM_STATE
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.random import PLACEHOLDER
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir import build, ranges, signature
from pipeline_ir.attributes import DTYPE, STATE
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import body_of, nested_ops


def add_random_state(module: ir.Module) -> None:
    """Numbers each function's draws, and counts the call in the state."""
    functions = signature.entry_points(module)
    draws = [[op for op in nested_ops(function) if op.name == PLACEHOLDER] for function in functions]
    ports = (port for function in functions for port in signature.argument_attributes(function))
    if any(draws) and any(STATE.get(port) == RANDOM_STATE for port in ports):
        raise ModelError(f"the model draws random numbers, so its own state cannot be named {RANDOM_STATE}")
    for function, own in zip(functions, draws, strict=True):
        if own:
            state = _add_state(function, own[0].results[0].type)
            for serial, draw in enumerate(own):
                with before(draw):
                    replace_op(draw, state, build.scalar(serial, "i32"))


def is_random_state(port: Mapping[str, ir.Attribute]) -> bool:
    return STATE.get(port) == RANDOM_STATE and DTYPE.get(port) == "uint32"


def _add_state(function: ir.Operation, type_: ir.Type) -> ir.Value:
    body, port = body_of(function), STATE.entry(RANDOM_STATE) | DTYPE.entry("uint32")
    arguments, results = signature.argument_attributes(function), signature.result_attributes(function)
    state, position = body.add_argument(type_, function.location), ranges.sizes_position(function)
    arguments.append(port)
    if position is not None:
        # The tensor of sizes stays last.
        sizes = body.arguments[position]
        sizes.replace_all_uses_with(body.add_argument(sizes.type, function.location))
        body.erase_argument(position)
        arguments.append(arguments.pop(position))
    with before(terminator := return_of(function)):
        following = _after_call(Tensor(state, np.uint32))
        ir.Operation.create("func.return", operands=[*terminator.operands, following.padded])
    terminator.erase()
    signature.update_type(function)
    signature.set_argument_attributes(function, arguments)
    signature.set_result_attributes(function, [*results, port])
    return state


def _after_call(state: Tensor) -> Tensor:
    """One more in the count that its last two words hold."""

    def word(at: Scalar) -> Scalar:
        carries = (state.unchecked_at(at.like(2)) + 1).compare("eq", 0)
        return state.unchecked_at(at) + (at.compare("eq", 2) | (at.compare("eq", 3) & carries)).to(np.uint32)

    return tabulate([4], np.uint32, word)
