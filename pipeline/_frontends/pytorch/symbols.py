"""PyTorch's symbolic sizes as `Size`s, and the guards of a trace as conditions on those."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Graph

from pipeline._frontends.pytorch.scaled_sizes import FINEST_EXACT, is_inexact, line_at, line_in
from pipeline._tensor_ops.arithmetic import add
from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.conditions import agree, require_at_most, require_zero
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_ir import sizes
from pipeline_ir.dtypes import Array
from pipeline_ir.measured import LARGEST_SIZE
from pipeline_ir.sizes import Dim, RangeError
from pipeline_ir.sizes.scaling import scaled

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
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("FloorToInt", "floor"), np.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), np.ceil),
    "RoundToInt": np.rint,
    "TruncToInt": np.trunc,
}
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


def asserted_range(number: torch.SymInt) -> tuple[int | None, int | None]:
    """The least and the most that the model allows, by `torch._check` or otherwise. None for no limit."""
    bounds = number.node.shape_env.bound_sympy(number.node.expr)
    least, most = (int(end) if abs(end) < LARGEST_SIZE else None for end in (bounds.lower, bounds.upper))
    return least, most


class TracedSizes:
    """A size that depends on the data is known from the first tensor that has it.

    A number that is read from a tensor stays on the device, and is measured only once it is needed as a size.
    """

    def __init__(self, inputs: Iterable[tuple[torch.Tensor, Shape]]) -> None:
        """Each traced input has the sizes that it is compiled for."""
        self._axes = [
            (expression(traced), size)
            for tensor, shape in inputs
            for traced, size in zip(tensor.shape, shape, strict=True)
        ]
        self._sizes: dict[Any, Dim] = {}
        self._numbers: dict[Any, tuple[Tensor, torch.SymInt, str]] = {}
        for traced, size in sorted(self._axes, key=lambda axis: not axis[0].is_Symbol):
            line = traced.as_poly() if len(traced.free_symbols) == 1 else None
            if line and line.is_linear and line.gen.is_Symbol:
                factor, offset = map(int, line.all_coeffs())
                self._sizes.setdefault(line.gen, (size - offset) // factor)

    def size(self, number: Any) -> Any:
        return self._convert(expression(number)) if isinstance(number, torch.SymInt) else number

    def knows(self, number: Any) -> bool:
        """Whether it is a size already, with nothing to measure."""
        return not isinstance(number, SYMBOLIC) or self._knows(expression(number))

    def add_number(self, traced: torch.SymInt, value: Tensor, name: str) -> None:
        self._numbers.setdefault(expression(traced), (value, traced, name))

    def add_size(self, traced: torch.SymInt, size: Dim) -> None:
        if (most := asserted_range(traced)[1]) is not None and expression(traced).is_Symbol:
            require_at_most(size, most, f"an assertion on the data failed: {size} <= {most}")
            size = sizes.minimum(size, most)
        self._solve(expression(traced), size)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a loop's or a branch's body. What is measured there is not known after it."""
        outer = self._sizes, self._numbers
        self._sizes, self._numbers = dict(self._sizes), dict(self._numbers)
        try:
            yield
        finally:
            self._sizes, self._numbers = outer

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

    def _knows(self, traced: Any) -> bool:
        return traced in self._sizes or (not traced.is_Symbol and all(map(self._knows, traced.args)))

    def _solve(self, traced: Any, size: Dim) -> None:
        """From `2 * u0 + s0` and its size, `u0` is known too."""
        terms = sympy.Add.make_args(traced)
        known = sympy.Add(*filter(self._knows, terms))
        factor, unknown = (traced - known).as_coeff_Mul()
        self._sizes |= {unknown: (size - self._convert(known)) // int(factor), traced: size}

    def _is_measured_whole(self, traced: Any) -> bool:
        """`2 * n` follows from `n`, but `min(n, 8)` or `b - a` may have a bound that its parts lack."""
        if not (traced.is_Add or traced.is_Mul):
            return True
        parts = (self._numbers.get(symbol) for symbol in traced.free_symbols if symbol not in self._sizes)
        return any(part and asserted_range(part[1])[0] is None for part in parts)

    def _measure(self, value: Tensor, traced: torch.SymInt, name: str) -> Dim:
        least, most = asserted_range(traced)
        # The device measures nothing under zero.
        shift = max(-(least or 0), 0)
        return (
            size_from(
                add(value, shift or None), name, (least or 0) + shift, None if most is None else most + shift
            )
            - shift
        )

    def _convert(self, traced: Any) -> Dim:
        name = type(traced).__name__
        if traced.is_Integer:
            return int(traced)
        if traced in self._numbers and not self._knows(traced) and self._is_measured_whole(traced):
            self._solve(traced, self._measure(*self._numbers[traced]))
        if traced in self._sizes:
            return self._sizes[traced]
        if name in _ROUNDINGS:
            return self._rounded(_ROUNDINGS[name], traced.args[0])
        if traced.is_Number:
            raise RangeError(
                f"a range of sizes cannot meet {float(traced):g} in this way. Scale one size once and round "
                "it, or compute in integers, as in n * 13 // 10"
            )
        if name not in _FUNCTIONS:
            raise RangeError(f"it cannot take a range of sizes, as one of them is {traced}")
        return _FUNCTIONS[name](*map(self._convert, traced.args))

    def _rounded(self, rounding: Callable[[Array], Array], real: Any) -> Dim:
        if (is_inexact(real) or rounding is np.rint) and (whole := line_in(real)) is not None:
            return scaled(self._convert(whole), lambda values: rounding(line_at(real, values)))
        top, bottom = self._fraction(real)
        if rounding is np.rint:
            raise RangeError(f"it cannot take a range of sizes, as one of them is round({real})")
        return -(-top // bottom) if rounding is np.ceil else top // bottom

    def _fraction(self, traced: Any) -> tuple[Dim, Dim]:
        """A float that is exactly a quotient of sizes. The divisor is positive."""
        name = type(traced).__name__
        if traced.is_Number and (ratio := sympy.Rational(traced)).q <= FINEST_EXACT:
            return int(ratio.p), int(ratio.q)
        if name not in ("Add", "Mul", "ToFloat", "IntTrueDiv", "FloatTrueDiv"):
            return self._convert(traced), 1
        (top, bottom), *others = map(self._fraction, traced.args)
        for fraction in others:
            upper, lower = fraction[::-1] if "Div" in name else fraction
            top, bottom = top * lower + upper * bottom if name == "Add" else top * upper, bottom * lower
        return (top, bottom) if bottom > 0 else (-top, -bottom)
