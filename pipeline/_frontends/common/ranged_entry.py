"""Building an entry point whose inputs may have ranges of sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from torch_mlir import ir

from pipeline._frontends.common.functions import create_function, functions
from pipeline._tensor_ops.conditions import TieError, require_zero
from pipeline._tensor_ops.relayout import packed, unpacked
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import UsageError
from pipeline_ir import build, ranges, signature, sizes
from pipeline_ir.attributes import DTYPE, SHAPE
from pipeline_ir.dtypes import DType, element_type
from pipeline_ir.signature import update_type
from pipeline_ir.sizes import Dim, Size, Symbol, is_ranged, most
from pipeline_ir.sizes.sets import outside
from pipeline_ir.traversal import body_of

Attributes = dict[str, ir.Attribute]


@dataclass(frozen=True)
class InputSizes:
    shapes: Mapping[str, Shape]
    # Symbols that turned out to equal a formula, as `m` may equal `2 * n`. The formula must stay in range.
    replaced: tuple[tuple[Symbol, Dim], ...] = ()
    # For a branch of an entry point: the entry point's symbols. The branch uses their slots, in other ranges.
    among: tuple[Symbol, ...] = ()

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        own = sizes.symbols_of(*chain(*self.shapes.values()))
        return tuple({symbol.slot: symbol for symbol in (*self.among, *own)}.values())

    def declare(self, function: ir.Operation) -> None:
        """Once the function has its other arguments and their attributes, and before its body is built."""
        if self.symbols:
            ranges.add_sizes(function, self.symbols)
        with ir.InsertionPoint(body_of(function)):
            for symbol, size in self.replaced:
                message = f"{symbol.name} is {size}, and must be {symbol.least}..{symbol.most}"
                require_zero(outside(size, symbol), message)

    def tied(self, symbol: Symbol, size: Dim) -> InputSizes:
        if not (isinstance(size, Size) and (other := size.symbol)):
            return replace(self, replaced=(*self.replaced, (symbol, size)))._with({symbol: size})
        return self._with(dict.fromkeys((symbol, other), common_range(other, symbol).size))

    def numbered(self) -> InputSizes:
        if self.among:
            return self
        return self._with({old: replace(old, slot=slot).size for slot, old in enumerate(self.symbols)})

    def _with(self, changes: Mapping[Symbol, Dim]) -> InputSizes:
        def changed(size: Dim) -> int:
            return sizes.substitute(size, lambda symbol: changes.get(symbol, symbol.size))

        shapes = {name: tuple(map(changed, shape)) for name, shape in self.shapes.items()}
        replaced = tuple((symbol, changed(size)) for symbol, size in self.replaced)
        return replace(self, shapes=shapes, replaced=replaced)


def common_range(kept: Symbol, other: Symbol) -> Symbol:
    """The first of two symbols that must be equal, with the sizes that both allow."""
    both = replace(kept, least=max(kept.least, other.least), most=min(kept.most, other.most))
    if both.least > both.most:
        found = " and ".join(sizes.describe(symbol.size) for symbol in (other, kept))
        raise UsageError(f"the model needs two sizes to be equal, but {found}")
    return both


def define_entry(
    module: ir.Module,
    shapes: Mapping[str, Shape],
    define: Callable[[InputSizes], None],
    among: tuple[Symbol, ...] = (),
) -> None:
    """`define` adds a function to the module. It is tried again whenever two sizes turn out to be one."""
    inputs, earlier = InputSizes(shapes, among=among), len(functions(module))
    while True:
        try:
            return define(inputs := inputs.numbered())
        except TieError as tie:
            inputs = inputs.tied(tie.symbol, tie.size)
        for function in functions(module)[earlier:]:
            function.erase()


def open_entry(
    module: ir.Module, name: str, sizes: InputSizes, inputs: Sequence[tuple[DType, Shape, Attributes]]
) -> tuple[ir.Operation, list[Tensor]]:
    """A new entry point and its inputs. Build at the end of its body, and then call `close_entry`."""
    types = [build.tensor_type([*map(most, shape)], element_type(dtype)) for dtype, shape, _ in inputs]
    function = create_function(module, name, types)
    signature.set_argument_attributes(function, [_port_attributes(*port) for port in inputs])
    sizes.declare(function)
    with ir.InsertionPoint(body_of(function)):
        pairs = zip(body_of(function).arguments, inputs, strict=False)
        return function, [unpacked(argument, dtype, shape) for argument, (dtype, shape, _) in pairs]


def close_entry(function: ir.Operation, results: Sequence[tuple[Tensor, Attributes]]) -> None:
    with ir.InsertionPoint(body_of(function)):
        ir.Operation.create("func.return", operands=[packed(result) for result, _ in results])
    update_type(function)
    ports = [_port_attributes(result.dtype, result.shape, own) for result, own in results]
    signature.set_result_attributes(function, ports)


def _port_attributes(dtype: DType, shape: Shape, own: Attributes) -> Attributes:
    """With what the type does not say: the ranges, and that integers are unsigned."""
    sign = DTYPE.entry(dtype.name) if dtype.name.startswith("u") else {}
    return own | shape_attributes(shape) | sign


def shape_attributes(shape: Sequence[Dim]) -> dict[str, ir.Attribute]:
    return SHAPE.entry(tuple(shape)) if is_ranged(shape) else {}
