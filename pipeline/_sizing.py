"""The sizes of an entry point as the formulas of a manifest, which a runtime can evaluate."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from pipeline._artifact.manifest import Condition, Formula, Range, SizeWord, Span, TensorInfo
from pipeline_ir import sizes
from pipeline_ir.sizes import Dim, Size, Symbol, Symbols

_OPS = {"+": "add", "-": "subtract", "*": "multiply", "//": "divide", "min": "minimum", "max": "maximum"}


class Formulas:
    """Each symbol is read from the first axis of an input that has it for its size, or else is measured."""

    def __init__(self, inputs: Sequence[Sequence[Dim]], symbols: Symbols = ()) -> None:
        self._positions: dict[Formula, int] = {}
        self._known: dict[Dim, int] = {}
        self._slots: dict[int, int] = {}
        for number, shape in enumerate(inputs):
            for axis, size in enumerate(shape):
                if isinstance(size, Size) and (symbol := size.symbol) and symbol.slot not in self._slots:
                    self._slots[symbol.slot] = self._add("axis", number, axis)
        self._slots |= {x.slot: self._add("measured", x.slot, x.most) for x in symbols if x.is_measured}

    def all(self) -> tuple[Formula, ...]:
        return tuple(self._positions)

    def position(self, size: Dim) -> int:
        def leaf(part: Symbol | int) -> int:
            if not isinstance(part, Symbol):
                return self._add("constant", part)
            return (
                self._slots[part.slot]
                if part.slot in self._slots
                else self._add("measured", part.slot, part.most)
            )

        if size not in self._known:
            self._known[size] = sizes.fold(
                size, leaf, {op: partial(self._add, name) for op, name in _OPS.items()}
            )
        return self._known[size]

    def where_ranged(self, sizes: Sequence[Dim]) -> tuple[int, ...]:
        return tuple(map(self.position, sizes)) if any(isinstance(size, Size) for size in sizes) else ()

    def tensor(self, name: str, shape: Sequence[Dim], dtype: str, span: Span) -> TensorInfo:
        ranges = (
            Range(axis, str(size), max(sizes.least(size), 0), self.position(size))
            for axis, size in enumerate(shape)
            if isinstance(size, Size)
        )
        return TensorInfo(name, tuple(map(sizes.most, shape)), dtype, span, tuple(ranges))

    def words(self, span: Span) -> tuple[SizeWord, ...]:
        slots = sorted(self._slots.items())
        return tuple(
            SizeWord(Span(span.buffer, span.offset + 4 * slot, 4), formula) for slot, formula in slots
        )

    def conditions(self, conditions: Iterable[tuple[Dim, str]]) -> tuple[Condition, ...]:
        return tuple(Condition(self.position(size), message) for size, message in conditions)

    def _add(self, op: Any, left: int, right: int = 0) -> int:
        return self._positions.setdefault(Formula(op, left, right), len(self._positions))
