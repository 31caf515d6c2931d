"""PyTorch's symbolic sizes as ours, and what its tracing assumed of them."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from pipeline._frontends.emit.conditions import agree, require_zero
from pipeline._frontends.emit.digits import is_ranged
from pipeline._frontends.emit.tensor import Shape
from pipeline._frontends.pytorch.nodes import value_of
from pipeline_errors import UsageError
from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, RangeError

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# In the meta of a graph's output: each guard, with the op that brought it about if one did.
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
    return not isinstance(number, SYMBOLIC) or all(x.name[0] == "s" for x in expression(number).free_symbols)


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), torch.SymInt) and follows_from_inputs(value_of(node))


class Symbols:
    def __init__(self, inputs: Mapping[Node, Shape]) -> None:
        """Each input has the sizes that it is compiled for."""
        self._axes = [
            (expression(traced), size)
            for node, shape in inputs.items()
            for traced, size in zip(value_of(node).shape, shape, strict=True)
        ]
        self._sizes: dict[Any, Dim] = {}
        for traced, size in sorted(self._axes, key=lambda each: not each[0].is_Symbol):
            if (
                len(traced.free_symbols) == 1
                and (line := traced.as_poly())
                and line.is_linear
                and line.gen.is_Symbol
            ):
                factor, offset = map(int, line.all_coeffs())
                self._sizes.setdefault(line.gen, (size - offset) // factor)

    def size(self, number: Any) -> Any:
        return self._convert(expression(number)) if isinstance(number, torch.SymInt) else number

    def shape(self, traced: torch.Tensor) -> Shape:
        return tuple(map(self.size, traced.shape))

    def require_what_tracing_assumed(self, graph: Graph) -> None:
        for guard, op in graph.output_node().meta.get(GUARDS, {}).items() if self._axes else ():
            if op and sizes.most(self._violation(guard)):
                symbols = sizes.symbols_of(*map(self._convert, guard.free_symbols))
                raise RangeError(
                    f"{op}: it cannot take a range of sizes, and {sizes.describe(symbols[0].size)}"
                )
        for traced, size in self._axes:
            agree(size, self._convert(traced))
        for guard in graph.output_node().meta.get(GUARDS, ()):
            self._require(guard)

    def _require(self, guard: Any) -> None:
        # From b * n == c * n, it follows that b and c are one size.
        pair = sympy.fraction(guard.lhs / guard.rhs) if isinstance(guard, sympy.Eq) else ()
        if pair and all(each.is_Symbol for each in pair):
            agree(*map(self._convert, pair))
        names = {each: sympy.Symbol(str(self._convert(each))) for each in guard.free_symbols}
        message = f"the model was traced for sizes with {guard.xreplace(names)}"
        violation = self._violation(guard)
        if len(names) == 1 and getattr(guard, "rel_op", "")[:1] in ("<", ">") and sizes.most(violation):
            symbols = sizes.symbols_of(*map(self._convert, names))
            raise UsageError(", but ".join([message, *(sizes.describe(each.size) for each in symbols)]))
        require_zero(violation, message)

    def _violation(self, guard: Any) -> Dim:
        if guard in (True, False):
            return int(not guard)
        if isinstance(guard, sympy.And | sympy.Or):
            return functools.reduce(
                sizes.maximum if guard.func is sympy.And else sizes.minimum, map(self._violation, guard.args)
            )
        if not guard.is_Relational:
            raise RangeError(f"the model was traced for sizes with {guard}, which cannot be checked")
        if not guard.has(*_remainders(guard)) and self._is_about_one(guard):
            return 0
        numerator, _ = self._fraction(guard.lhs - guard.rhs)
        return _VIOLATIONS[guard.rel_op](numerator)

    def _is_about_one(self, guard: Any) -> bool:
        """As export does, this takes a size of 0 or 1 for one like any other. So too in `8 * n > 8`."""
        if guard.rel_op == "!=" and {guard.lhs, guard.rhs} & {0, 1}:
            return True
        (a, b), (c, d) = map(self._fraction, guard.args)
        ratios = [sizes.exact_quotient(x, y) or 0 for x, y in ((a * d, b * c), (b * c, a * d))]
        if guard.rel_op == "!=":
            return is_ranged(ratios)
        excess = {">": ratios[0], "<": ratios[1]}.get(guard.rel_op, 0)
        return is_ranged([excess]) and excess == math.prod(each.size for each in sizes.symbols_of(excess))

    def _convert(self, traced: Any) -> Dim:
        name = type(traced).__name__
        if traced.is_Integer:
            return int(traced)
        if traced in self._sizes:
            return self._sizes[traced]
        if name in _ROUNDINGS:
            top, bottom = self._fraction(traced.args[0])
            return -(-top // bottom) if _ROUNDINGS[name] else top // bottom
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
        for x, y in others:
            x, y = (y, x) if "Div" in name else (x, y)
            top, bottom = top * y + x * bottom if name == "Add" else top * x, bottom * y
        return (top, bottom) if bottom > 0 else (-top, -bottom)


def _remainders(guard: Any) -> Iterator[Any]:
    return (each for each in sympy.preorder_traversal(guard) if "Mod" in type(each).__name__)
