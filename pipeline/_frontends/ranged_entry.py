"""Building an entry point whose inputs may have ranges of sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline._frontends.emit.conditions import TieError, require_at_most
from pipeline._frontends.emit.digits import is_ranged
from pipeline._frontends.emit.tensor import Shape
from pipeline._frontends.functions import functions
from pipeline_errors import UsageError
from pipeline_ir import ranges, sizes
from pipeline_ir.sizes import Dim, Size, Symbol
from pipeline_ir.traversal import body_of


@dataclass(frozen=True)
class InputSizes:
    shapes: Mapping[str, Shape]
    # Symbols that a formula of others has replaced. Their ranges still hold.
    replaced: tuple[tuple[Symbol, Dim], ...] = ()

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(sizes.symbols_of(*(size for shape in self.shapes.values() for size in shape)))

    def declare(self, function: ir.Operation) -> None:
        """Once the function has its other arguments and their attributes, and before its body is built."""
        if self.symbols:
            ranges.add_sizes(function, self.symbols)
        with ir.InsertionPoint(body_of(function)):
            for symbol, size in self.replaced:
                outside = sizes.maximum(size - symbol.most, symbol.least - size)
                require_at_most(
                    outside, 0, f"{symbol.name} is {size}, and must be {symbol.least}..{symbol.most}"
                )

    def tied(self, symbol: Symbol, size: Dim) -> InputSizes:
        if not (isinstance(size, Size) and isinstance(other := size.atom, Symbol)):
            return replace(self, replaced=(*self.replaced, (symbol, size)))._with({symbol: size})
        both = replace(other, least=max(symbol.least, other.least), most=min(symbol.most, other.most))
        if both.least > both.most:
            found = " and ".join(map(sizes.describe, (symbol.size, size)))
            raise UsageError(f"the model needs two sizes to be equal, but {found}")
        return self._with(dict.fromkeys((symbol, other), both.size))

    def numbered(self) -> InputSizes:
        return self._with({each: replace(each, slot=slot).size for slot, each in enumerate(self.symbols)})

    def _with(self, changes: Mapping[Symbol, Dim]) -> InputSizes:
        def changed(size: Dim) -> int:
            return sizes.substitute(size, lambda symbol: changes.get(symbol, symbol.size))

        shapes = {name: tuple(map(changed, shape)) for name, shape in self.shapes.items()}
        return InputSizes(shapes, tuple((symbol, changed(size)) for symbol, size in self.replaced))


def define_entry(
    module: ir.Module, shapes: Mapping[str, Shape], define: Callable[[InputSizes], None]
) -> None:
    """`define` adds a function to the module. It is tried again whenever two sizes turn out to be one."""
    inputs, earlier = InputSizes(shapes), len(functions(module))
    while True:
        try:
            return define(inputs := inputs.numbered())
        except TieError as tie:
            inputs = inputs.tied(tie.symbol, tie.size)
        for function in functions(module)[earlier:]:
            function.erase()


def shape_attributes(shape: Sequence[Dim]) -> dict[str, ir.Attribute]:
    return {ranges.SHAPE: ranges.shape_attribute(shape)} if is_ranged(shape) else {}
