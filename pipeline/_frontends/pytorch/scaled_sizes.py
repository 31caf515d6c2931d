"""Traced floats that scale a size, as in `floor(n * 0.7)`, where each rounding counts."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Node

from pipeline._frontends.pytorch.nodes import value_of
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import RangeError

_FLOAT_OPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    "Add": operator.add,
    "Mul": operator.mul,
}
# Python's floats compute a size's product with a multiple of this exactly.
FINEST_EXACT = 1 << 10


def is_inexact(traced: Any) -> bool:
    return any(sympy.Rational(number).q > FINEST_EXACT for number in traced.atoms(sympy.Float))


def line_in(real: Any) -> Any:
    """The integer of which a float is a linear function, if there is just one."""
    name, varying = type(real).__name__, [part for part in real.args if not part.is_number]
    if name == "ToFloat" or real.is_integer:
        return real.args[0] if name == "ToFloat" else real
    is_linear = name in _FLOAT_OPS and len(varying) == 1 and ("Div" not in name or real.args[1].is_number)
    return line_in(varying[0]) if is_linear else None


def line_at(real: Any, values: Array) -> Any:
    """Such a line at these integers, as Python's floats compute it."""
    if real.is_number:
        return float(real)
    if type(real).__name__ == "ToFloat" or real.is_integer:
        return values.astype(np.float64)
    return functools.reduce(_FLOAT_OPS[type(real).__name__], (line_at(part, values) for part in real.args))


def check_float_steps(node: Node) -> None:
    """sympy folds `n * 0.7 * 3` into `n * 2.1`, which rounds otherwise at some sizes."""

    def steps(number: Any) -> int:
        if not isinstance(number, Node) or not isinstance(value_of(number), torch.SymFloat):
            return 0
        return (len(number.args) > 1) + sum(map(steps, number.args))

    def traced_steps(real: Any) -> int:
        is_step = type(real).__name__ in _FLOAT_OPS and not real.is_integer
        return len(real.args) - 1 + sum(map(traced_steps, real.args)) if is_step else 0

    for operand in node.all_input_nodes:
        real = value_of(operand).node.expr if steps(operand) > 1 else None
        if real is not None and is_inexact(real) and steps(operand) > traced_steps(real):
            raise RangeError("a range of sizes cannot be scaled twice. Multiply the factors first")
