"""PyTorch's symbolic sizes as `Size`s, and the guards of a trace as conditions on those."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from pipeline._frontends.pytorch.nodes import value_of
from pipeline._tensor_ops.conditions import agree, require_zero
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, RangeError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# In the meta of a graph's output: what its trace assumes of the sizes.
GUARDS = "pipeline_guards"

_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Abs": abs,
    "Add": lambda *terms: sum(terms),
    "CeilDiv": lambda x, y: -(-x // y),
    "Identity": lambda x: x,
    "Max": sizes.maximum,
    "Min": sizes.minimum,
    "Mul": lambda *factors: math.prod(factors),
    **dict.fromkeys(("Pow", "PowByNatural"), lambda x, n: math.prod([x] * n) if n >= 0 else int(x)),
}
_ROUNDINGS = {"FloorToInt": False, "TruncToInt": False, "floor": False, "CeilToInt": True, "ceiling": True}
# Each gives a size that is zero just where the relation holds, and positive elsewhere.
_VIOLATIONS: dict[str, Callable[[Dim], Dim]] = {
    "==": abs,
    "!=": lambda gap: sizes.maximum(1 - abs(gap), 0),
    "<=": lambda gap: sizes.maximum(gap, 0),
    "<": lambda gap: sizes.maximum(gap + 1, 0),
    ">=": lambda gap: sizes.maximum(-gap, 0),
    ">": lambda gap: sizes.maximum(1 - gap, 0),
}


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def follows_from_inputs(number: Any) -> bool:
    """Whether a traced number is fixed, or is a formula of the inputs' sizes."""
    return not isinstance(number, SYMBOLIC) or all(
        symbol.name[0] == "s" for symbol in expression(number).free_symbols
    )


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), torch.SymInt) and follows_from_inputs(value_of(node))


class TracedSizes:
    def __init__(self, inputs: Iterable[tuple[torch.Tensor, Shape]]) -> None:
        """Each traced input has the sizes that it is compiled for."""
        self._axes = [
            (expression(traced), size)
            for tensor, shape in inputs
            for traced, size in zip(tensor.shape, shape, strict=True)
        ]
        self._sizes: dict[Any, Dim] = {}
        for traced, size in sorted(self._axes, key=lambda axis: not axis[0].is_Symbol):
            line = traced.as_poly() if len(traced.free_symbols) == 1 else None
            if line and line.is_linear and line.gen.is_Symbol:
                factor, offset = map(int, line.all_coeffs())
                self._sizes.setdefault(line.gen, (size - offset) // factor)

    def size(self, number: Any) -> Any:
        return self._convert(expression(number)) if isinstance(number, torch.SymInt) else number

    def shape(self, traced: torch.Tensor) -> Shape:
        return tuple(map(self.size, traced.shape))

    def require_what_tracing_assumed(self, graph: Graph) -> None:
        for traced, size in self._axes:
            agree(size, self._convert(traced))
        for guard in graph.output_node().meta.get(GUARDS, ()):
            self._require(guard)

    def _require(self, guard: Any) -> None:
        # From b * n == c * n, it follows that b and c are one size.
        pair = sympy.fraction(guard.lhs / guard.rhs) if isinstance(guard, sympy.Eq) else ()
        if pair and all(side.is_Symbol for side in pair):
            agree(*map(self._convert, pair))
        names = {symbol: sympy.Symbol(str(self._convert(symbol))) for symbol in guard.free_symbols}
        require_zero(self.violation(guard), f"the model was traced for sizes with {guard.xreplace(names)}")

    def violation(self, guard: Any) -> Dim:
        """Zero where the guard holds, and positive elsewhere."""
        if guard in (True, False):
            return int(not guard)
        if isinstance(guard, sympy.And | sympy.Or):
            combine = sizes.maximum if guard.func is sympy.And else sizes.minimum
            return functools.reduce(combine, map(self.violation, guard.args))
        if isinstance(guard, sympy.Not):
            return _VIOLATIONS["!="](self.violation(guard.args[0]))
        if not guard.is_Relational:
            raise RangeError(f"the model was traced for sizes with {guard}, which cannot be checked")
        numerator, _ = self._fraction(guard.lhs - guard.rhs)
        return _VIOLATIONS[guard.rel_op](numerator)

    def _convert(self, traced: Any) -> Dim:
        name = type(traced).__name__
        if traced.is_Integer:
            return int(traced)
        if traced in self._sizes:
            return self._sizes[traced]
        if name in _ROUNDINGS:
            top, bottom = self._fraction(traced.args[0])
            return -(-top // bottom) if _ROUNDINGS[name] else top // bottom
        if traced.is_Number:
            raise RangeError(
                f"a range of sizes cannot be scaled by {float(traced):g}. Use a multiple of 1/1024, such "
                "as 1.25, or compute the size in integers, as in n * 13 // 10"
            )
        if name not in _FUNCTIONS:
            raise RangeError(f"it cannot take a range of sizes, as one of them is {traced}")
        return _FUNCTIONS[name](*map(self._convert, traced.args))

    def _fraction(self, traced: Any) -> tuple[Dim, Dim]:
        """A float that is exactly a quotient of sizes. The divisor is positive."""
        name = type(traced).__name__
        if traced.is_Number and (ratio := sympy.Rational(traced)).q <= 1 << 10:
            return int(ratio.p), int(ratio.q)
        if name not in ("Add", "Mul", "ToFloat", "IntTrueDiv", "FloatTrueDiv"):
            return self._convert(traced), 1
        (top, bottom), *others = map(self._fraction, traced.args)
        for fraction in others:
            upper, lower = fraction[::-1] if "Div" in name else fraction
            top, bottom = top * lower + upper * bottom if name == "Add" else top * upper, bottom * lower
        return (top, bottom) if bottom > 0 else (-top, -bottom)
