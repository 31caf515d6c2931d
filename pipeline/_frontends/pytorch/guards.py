"""Which sizes a trace is right for.

Tracing runs the model on symbolic sizes. Each time a comparison of those must become a bool, PyTorch answers
from the example's sizes and records a *guard*, such as `s0 > 1`. Most guards are far stricter than the
results need, so each is sorted by who asked:

- A *question* is the model's own, such as `if length > 1`. We record the answer, and PyTorch gets no guard.
- A *requirement* is PyTorch's check of an op's operands. Sizes that fail it are an error in PyTorch too.
- What PyTorch asks to choose a layout, or a shortcut for sizes that are equal, 0 or 1, changes no number.
  It is answered and forgotten.
- Anything else that PyTorch asks is a *fork*: sizes that answer differently need another trace.

A set of sizes is a formula that is zero on the set and positive elsewhere: `s0 > 1` is `max(2 - s0, 0)`.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from traceback import walk_stack
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.symbol import make_symbol

from pipeline._frontends.pytorch.locations import place_in_model
from pipeline._frontends.pytorch.nodes import REFUSAL, Decompositions
from pipeline._frontends.pytorch.symbols import GUARDS, TracedSizes
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, Size, Symbol
from pipeline_ir.sizes.sets import Point, complement, largest_point, value_at

_PLUMBING = ("guard_bool", "guard_size_oblivious", "bool_", "__bool__")
_CHECKS = ("expect_true", "_assert")
_LAYOUTS = re.compile(r"contiguous|channels_last|overlapping|meta_copy_|stride|__lt__|_from_cache_entry")
_MOST_REPLAYS = 64
_FEW_VALUES = 3


class _FixedSizeError(RuntimeError):
    """Code needs the very value of a size, where that must not be fixed."""


class Guards:
    """Watches one trace, and then its decomposition. For fixed sizes it does nothing."""

    def __init__(self, shapes: Sequence[Shape] = ()) -> None:
        self.shapes = shapes
        self._environment: Any = None
        # For each of PyTorch's symbols, the input and the axis that it is the size of.
        self._traced: dict[Any, tuple[int, int]] = {}
        self._violation = cache(TracedSizes([]).violation)
        self.is_in_model = False
        self._answers: list[Any] = []
        # The model's answers on each path on which it calls the same ops as in the trace.
        self._paths: list[Any] = []
        self._forks: list[Any] = []
        # The sizes at which a replay answers questions.
        self._point: Point | None = None
        self._is_in_decomposition = False
        self._refused: dict[Any, str] = {}
        self._fixed_at: dict[Any, str] = {}
        # Of the ops that are refused, those that the decomposed graph has no node for.
        self.refusals: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Without this, PyTorch takes every symbolic size to be at least 2, and does not say so."""
        symbols = sizes.symbols_of(*(size for shape in self.shapes for size in shape))
        if not symbols:
            yield
            return
        evaluate, may_be_zero = SymNode.evaluate, not all(symbol.least for symbol in symbols)
        with (
            _config.patch(backed_size_oblivious=True),
            patch.object(symbolic_shapes, "make_symbol", _from_zero if may_be_zero else make_symbol),
            patch.object(
                SymNode,
                "evaluate",
                lambda node, **options: self._evaluate(node, partial(evaluate, node, **options)),
            ),
        ):
            yield

    def start(self, inputs: Sequence[torch.Tensor]) -> None:
        """Tells PyTorch the ranges of the traced inputs."""
        self._violation = cache(TracedSizes(zip(inputs, self.shapes, strict=True)).violation)
        self._traced, self._answers, self._forks = {}, [], []
        firsts: dict[Dim, Any] = {}
        for number, shape in enumerate(self.shapes):
            for axis, size in ((axis, size) for axis, size in enumerate(shape) if isinstance(size, Size)):
                node = inputs[number].shape[axis].node
                self._environment, self._traced[node.expr] = node.shape_env, (number, axis)
                self._environment.constrain_symbol_range(node.expr, *sizes.span(size))
                self._environment.evaluate_expr(sympy.Eq(node.expr, firsts.setdefault(size, node.expr)))

    def explore(self, calls_the_same_ops: Callable[[], bool]) -> None:
        """Replays the model with the answers that other sizes give."""
        answers, self._paths = self._answers, [sympy.And(*self._answers)]
        seen = self._replaced(self._paths[0])
        for _ in range(_MOST_REPLAYS):
            self._point, self._answers = largest_point(complement(self._violation(seen))), []
            if self._point is None:
                break
            if calls_the_same_ops():
                self._paths.append(sympy.And(*self._answers))
            seen |= sympy.And(*self._answers)
        self._point, self._answers = None, answers

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Whatever is asked meanwhile changes nothing in the trace."""
        answers, point = self._answers, self._point
        if point is None:
            self._answers, self._point = [], {}
        try:
            yield
        finally:
            self._answers, self._point = answers, point

    def decompositions(self, table: Decompositions) -> Decompositions:
        """A decomposition that would fix a size is skipped. Its op is then refused, with all the others."""
        return {
            op: partial(self._decompose, op, body) if self._traced else body for op, body in table.items()
        }

    def record(self, program: ExportedProgram) -> None:
        """Marks the decomposed graph with its guards and its refused ops."""
        paths = [self._replaced(sympy.Or(*self._paths))] if self._paths else []
        guards = [self._replaced(guard) for guard in self._recorded()]
        program.graph.output_node().meta[GUARDS] = list(dict.fromkeys(guards + paths))
        for node in program.graph.nodes:
            if node.target in self._refused:
                node.meta[REFUSAL] = self._refused[node.target]
        left = {node.target for node in program.graph.nodes}
        self.refusals = [f"{op} {why}" for op, why in self._refused.items() if op not in left]

    def elsewhere(self) -> Dim:
        """The set of sizes at which the model takes this trace's path, even if they fail a requirement."""
        if not self._paths:
            return sum(map(self._violation, self._answers + self._recorded()))
        equalities = (answer for answer in self._answers if isinstance(answer, sympy.Eq))
        compared = [answer for answer in equalities if self._replaced(answer) is sympy.true]
        return sum(map(self._violation, [self._replaced(sympy.Or(*self._paths)), *compared, *self._forks]))

    def unmet(self) -> Dim:
        """The set of sizes that meet the trace's requirements."""
        return sum(self._violation(guard) for guard in self._recorded() if guard not in self._forks)

    def ties(self) -> list[tuple[Symbol, Symbol]]:
        """The pairs of symbols that PyTorch needs to be equal. Not those that the model itself compared."""
        compared = [answer.free_symbols for answer in self._answers if isinstance(answer, sympy.Eq)]
        pairs = ((traced, self._replaced(traced)) for traced in self._traced)
        return [
            (self._symbol(one), self._symbol(other))
            for one, other in pairs
            if other in self._traced and not any({one, other} <= symbols for symbols in compared)
        ]

    def fixed(self) -> dict[tuple[int, int], tuple[int, str]]:
        """By input and axis, each range that the trace has fixed: its size, and the place that asked."""
        return {
            axis: (int(value), self._fixed_at.get(traced, ""))
            for traced, axis in self._traced.items()
            if (value := self._replaced(traced)).is_Integer
        }

    def _symbol(self, traced: Any) -> Symbol:
        number, axis = self._traced[traced]
        return sizes.symbols_of(self.shapes[number][axis])[0]

    def _recorded(self) -> list[Any]:
        guards = self._environment.guards if self._traced else ()
        return [guard.expr for guard in guards if guard.expr.free_symbols <= self._traced.keys()]

    def _replaced(self, traced: Any) -> Any:
        """Of two symbols that turned out to be equal, the graph has only one."""
        return self._environment.replace(traced) if self._traced else traced

    def _evaluate(self, node: SymNode, evaluate: Callable[[], Any]) -> Any:
        asked = node.expr
        is_of_inputs = asked.free_symbols and asked.free_symbols <= self._traced.keys()
        if node.shape_env is not self._environment or not is_of_inputs:
            return evaluate()
        if not node.is_bool():
            return self._value(node, evaluate)
        if self._point is not None:
            if not self.is_in_model:
                return bool(node.hint)
            answer = not value_at(self._violation(asked), self._point) if self._point else bool(node.hint)
            return self._answer(asked, answer)
        frame = sys._getframe(2)
        # C++ leaves no frame, but names its file.
        is_from_cpp = frame.f_locals.get("file", "").endswith((".h", ".cpp"))
        while frame.f_code.co_name in _PLUMBING and frame.f_back:
            frame = frame.f_back
        if frame.f_code.co_name in _CHECKS:
            return evaluate()
        if self.is_in_model:
            return self._answer(asked, bool(node.hint))
        guard = asked if node.hint else ~asked
        if (
            isinstance(guard, sympy.Ne)
            or _LAYOUTS.search(frame.f_code.co_name)
            or (is_from_cpp and _orders_strides(guard))
        ):
            return bool(node.hint)
        ties_ranges = isinstance(guard, sympy.Eq) and not any(side.is_number for side in guard.args)
        return evaluate() if ties_ranges else self._fork(evaluate)

    def _answer(self, question: Any, answer: bool) -> bool:
        if sizes.span(self._violation(guard := question if answer else ~question)) != (0, 0):
            self._answers.append(guard)
        return answer

    def _value(self, node: SymNode, evaluate: Callable[[], Any]) -> Any:
        """Code wants a size as a plain int. If it has few values, as `chunk`'s count has, each is a fork."""
        spread = sizes.most(self._violation(sympy.Eq(node.expr, node.hint))) if node.is_int() else math.inf
        if not spread or self._environment._suppress_guards_tls():
            return node.hint
        if spread < _FEW_VALUES and self._point is None:
            return self._fork(evaluate)
        if self._is_in_decomposition or self._point is not None:
            ranged = self._symbol(min(node.expr.free_symbols, key=str)).size
            raise _FixedSizeError(f"cannot take a range of sizes, and {sizes.describe(ranged)}")
        place = place_in_model(walk_stack(sys._getframe()))
        self._fixed_at = dict.fromkeys(node.expr.free_symbols, place) | self._fixed_at
        return evaluate()

    def _fork(self, evaluate: Callable[[], Any]) -> Any:
        earlier, answer = len(self._environment.guards), evaluate()
        self._forks += [guard.expr for guard in self._environment.guards[earlier:]]
        return answer

    def _decompose(self, op: Any, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_inside, self._is_in_decomposition = self._is_in_decomposition, True
        try:
            return body(*args, **kwargs)
        except _FixedSizeError as error:
            self._refused[op] = str(error)
            return NotImplemented
        finally:
            self._is_in_decomposition = was_inside


def _from_zero(kind: Any, number: int, positive: bool | None = None, **assumptions: Any) -> Any:
    """Of a positive symbol, sympy itself would answer whether it is 0."""
    return make_symbol(kind, number, **assumptions, **({"nonnegative": True} if positive else {}))


def _orders_strides(guard: Any) -> bool:
    """PyTorch sorts strides, of which one is a multiple of the other, and skips the axes under 2."""
    if not isinstance(guard, sympy.Ge | sympy.Gt | sympy.Le | sympy.Lt):
        return False
    return bool(guard.lts == 2 or (guard.lts != 0 and sympy.denom(sympy.cancel(guard.gts / guard.lts)) == 1))
