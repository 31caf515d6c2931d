"""How a function of static tensors serves a range of sizes.

Each tensor is padded to its largest shape, and one more argument, the *tensor of sizes*, holds the sizes of
the call at hand. This module declares that argument and reads it. docs/ranges.md shows the IR.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from torch_mlir import ir

from pipeline_ir import attributes, build, signature, sizes
from pipeline_ir.control import CONTROL_OPS, function_of
from pipeline_ir.predicates import compare
from pipeline_ir.remembering import remembered
from pipeline_ir.sizes import Dim, Symbol, Symbols
from pipeline_ir.sizes.dynamic import ARITH_OPS
from pipeline_ir.traversal import arguments_of, body_of

# The coordinate by which a `tensor.scatter` that may skip is told to drop an update.
SKIPPED = -(1 << 31)

OPS_BY_NAME = {name: op for op, name in ARITH_OPS.items()}


def valid_shape(type_: ir.Type, port: Mapping[str, ir.Attribute], symbols: Symbols) -> tuple[Dim, ...]:
    """The shape of an argument or a result in a call. `port` is its attributes."""
    shape = attributes.SHAPE.get(port, symbols)
    return tuple(getattr(type_, "shape", ())) if shape is None else shape


def add_sizes(function: ir.Operation, symbols: Symbols) -> None:
    """Gives a function its tensor of sizes, as its last argument."""
    type_, old = build.tensor_type([len(symbols)], "i32"), function.attributes["function_type"].value
    ports = signature.argument_attributes(function)
    function.regions[0].blocks[0].add_argument(type_, function.location)
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get([*old.inputs, type_], old.results)
    )
    signature.set_argument_attributes(function, [*ports, attributes.SIZES.entry(symbols)])


def add_argument(function: ir.Operation, type_: ir.Type, port: dict[str, ir.Attribute]) -> ir.Value:
    """After the others, but ahead of the tensor of sizes, which stays last."""
    body, ports = body_of(function), [*signature.argument_attributes(function), port]
    argument = body.add_argument(type_, function.location)
    if (position := sizes_position(function)) is not None:
        old = body.arguments[position]
        old.replace_all_uses_with(body.add_argument(old.type, function.location))
        body.erase_argument(position)
        ports.append(ports.pop(position))
    results = function.attributes["function_type"].value.results
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(body.arguments.types, results))
    signature.set_argument_attributes(function, ports)
    return argument


def set_symbols(function: ir.Operation, symbols: Symbols) -> None:
    """Resizes its tensor of sizes, gives it one, or without symbols removes it."""
    if (position := sizes_position(function)) is None:
        return add_sizes(function, symbols)
    arguments, ports = arguments_of(function), signature.argument_attributes(function)
    if symbols:
        arguments[position].set_type(build.tensor_type([len(symbols)], "i32"))
        ports[position] |= attributes.SIZES.entry(symbols)
    else:
        del arguments[position], ports[position]
        body_of(function).erase_argument(position)
    results = function.attributes["function_type"].value.results
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get([argument.type for argument in arguments], results)
    )
    signature.set_argument_attributes(function, ports)


def sizes_position(function: ir.Operation) -> int | None:
    return _sizes_among(function.attributes.get("arg_attrs", ()))[0]


def sizes_argument(function: ir.Operation) -> ir.Value | None:
    position = sizes_position(function)
    return None if position is None else arguments_of(function)[position]


def symbols_in(function: ir.Operation) -> Symbols:
    """Empty for a function of fixed sizes."""
    return _sizes_among(function.attributes.get("arg_attrs", ()))[1]


@remembered
def _sizes_among(ports: Sequence[ir.DictAttr]) -> tuple[int | None, Symbols]:
    for position in reversed(range(len(ports))):
        if (symbols := attributes.SIZES.get(ports[position])) is not None:
            return position, symbols
    return None, ()


def smaller_bounds(symbols: Sequence[Symbol]) -> str:
    """Ends the error for something too large, where the bounds of measured sizes may be the cause."""
    measured = sorted((symbol for symbol in symbols if symbol.is_measured), key=lambda symbol: -symbol.most)
    flags = ", ".join(f"--bound {symbol.name}=N for under {symbol.most:,}" for symbol in measured[:3])
    return flags and f". Lower a bound: {flags}"


def conditions_of(function: ir.Operation) -> list[tuple[Dim, str]]:
    return list(attributes.CONDITIONS.get(function, symbols_in(function)) or ())


def add_condition(function: ir.Operation, must_be_zero: Dim, message: str) -> None:
    conditions = conditions_of(function)
    if must_be_zero not in dict(conditions):
        attributes.CONDITIONS.set(function, (*conditions, (must_be_zero, message)))


def outside_bodies() -> ir.InsertionPoint:
    """The current insertion point, or the one before the op whose scalar body is being built."""
    return _outside(lambda op: op.name not in CONTROL_OPS)


def outside_regions() -> ir.InsertionPoint:
    """The same, but also before any loop or branch that is being built."""
    return _outside(lambda _: True)


def _outside(is_left: Callable[[ir.Operation], bool]) -> ir.InsertionPoint:
    point = ir.InsertionPoint.current
    owner = point.block.owner.operation
    while owner.name != "func.func":
        point, owner = ir.InsertionPoint(owner) if is_left(owner) else point, owner.parent
    return point


def is_in_control() -> bool:
    """Whether what is being built runs only in some calls, or several times."""
    return outside_bodies().block.owner.operation.name != "func.func"


def current_function() -> ir.Operation:
    return function_of(ir.InsertionPoint.current.block.owner.operation)


def size_value(size: Dim, element: build.Element = "index") -> ir.Value:
    """A size as a scalar, computed ahead of any body that is being built."""
    if not isinstance(size, sizes.Size):
        return build.scalar(size, element)
    if max(map(abs, sizes.span(size))) >= 1 << 31:
        advice = smaller_bounds(size.symbols)
        raise sizes.RangeError(f"{sizes.describe(size)}, which is past the limit of 32 bits{advice}")
    tensor = sizes_argument(current_function())
    assert tensor is not None

    def leaf(part: Symbol | int) -> ir.Value:
        return (
            build.extract(tensor, [build.index(part.slot)])
            if isinstance(part, Symbol)
            else build.scalar(part, "i32")
        )

    with outside_bodies():
        value = sizes.fold(size, leaf, {op: partial(build.apply, name) for name, op in OPS_BY_NAME.items()})
        return build.convert(value, build.as_type(element))


def are_below(limits: Sequence[tuple[ir.Value, Dim]]) -> ir.Value:
    """Whether each index is under its size. The back end recognises a mask only by this form."""
    tests = [compare("ult", index, size_value(size)) for index, size in limits]
    return functools.reduce(partial(build.apply, "arith.andi"), tests)
