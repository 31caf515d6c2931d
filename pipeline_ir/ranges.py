"""How a function of static tensors serves a range of sizes.

Each tensor has room for its largest size, and one more argument holds the sizes of the call at hand. What
lies past them is *dead*: it may be anything, so whatever could let it count selects it away first.
"""

import functools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir import build, signature, sizes
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim, Symbol, Symbols, parse_size, size_text
from pipeline_ir.sizes.dynamic import ARITH_OPS
from pipeline_ir.traversal import arguments_of

# On the tensor of sizes: the name and the range of each symbol in it.
SIZES = "pipeline.sizes"
# On an input or a result: its live shape. Its live elements lie row-major from its start, without gaps.
SHAPE = "pipeline.shape"
# On an entry point: formulas that a call must make zero, each with a message.
CONDITIONS = "pipeline.conditions"
# On a function: the entry point with ranges of which it takes over some calls, by default at its fixed sizes.
SPECIALIZES = "pipeline.specializes"
# On that entry point and on each such function, where they compute different things: a `Branch`.
BRANCH = "pipeline.branch"
# On a `tensor.scatter` that drops each update that has `SKIPPED` for a coordinate.
MAY_SKIP, SKIPPED = "pipeline.may_skip", -(1 << 31)


class Branch(NamedTuple):
    """One of the bodies of an entry point, of which each call runs one."""

    # 1 in the calls that it takes, and 0 in the others.
    turn: Dim
    # The entry point's symbols, in the ranges that this body was built for.
    symbols: Symbols


OPS_BY_NAME = {name: op for op, name in ARITH_OPS.items()}


def shape_attribute(shape: Sequence[Dim]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.StringAttr.get(size_text(each)) for each in shape])


def valid_shape(type_: ir.Type, attributes: Mapping[str, ir.Attribute], symbols: Symbols) -> tuple[Dim, ...]:
    if SHAPE not in attributes:
        return tuple(getattr(type_, "shape", ()))
    return tuple(parse_size(each.value, symbols) for each in attributes[SHAPE])


def add_sizes(function: ir.Operation, symbols: Symbols) -> None:
    """Gives a function its tensor of sizes, as its last argument."""
    type_, old = build.tensor_type([len(symbols)], "i32"), function.attributes["function_type"].value
    attributes = signature.argument_attributes(function)
    function.regions[0].blocks[0].add_argument(type_, function.location)
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get([*old.inputs, type_], old.results)
    )
    signature.set_argument_attributes(function, [*attributes, {SIZES: symbols_attribute(symbols)}])


def symbols_attribute(symbols: Symbols) -> ir.Attribute:
    rows = ([ir.StringAttr.get(x.name), *map(build.i64_attribute, (x.least, x.most))] for x in symbols)
    return ir.ArrayAttr.get([ir.ArrayAttr.get(each) for each in rows])


def sizes_position(function: ir.Operation) -> int | None:
    if "arg_attrs" not in function.attributes:
        return None
    every = function.attributes["arg_attrs"]
    return next((n for n in reversed(range(len(every))) if SIZES in every[n]), None)


def sizes_argument(function: ir.Operation) -> ir.Value | None:
    position = sizes_position(function)
    return None if position is None else arguments_of(function)[position]


def symbols_in(function: ir.Operation) -> Symbols:
    """None for a function of fixed sizes."""
    if (position := sizes_position(function)) is None:
        return ()
    return _read_symbols(function.attributes["arg_attrs"][position][SIZES])


def _read_symbols(rows: ir.Attribute) -> Symbols:
    return tuple(Symbol(slot, *(each.value for each in row)) for slot, row in enumerate(rows))


def set_branch(function: ir.Operation, branch: Branch) -> None:
    parts = [ir.StringAttr.get(size_text(branch.turn)), symbols_attribute(branch.symbols)]
    function.attributes[BRANCH] = ir.ArrayAttr.get(parts)


def branch_of(function: ir.Operation, symbols: Symbols) -> Branch | None:
    """`symbols` are the entry point's."""
    if BRANCH not in function.attributes:
        return None
    turn, own = function.attributes[BRANCH]
    return Branch(parse_size(turn.value, symbols), _read_symbols(own))


def conditions_of(function: ir.Operation) -> list[tuple[Dim, str]]:
    symbols = symbols_in(function)
    return [(parse_size(text.value, symbols), message.value) for text, message in _conditions(function)]


def _conditions(function: ir.Operation) -> list[ir.Attribute]:
    return list(function.attributes[CONDITIONS]) if CONDITIONS in function.attributes else []


def add_condition(function: ir.Operation, must_be_zero: Dim, message: str) -> None:
    rows = _conditions(function)
    if (text := ir.StringAttr.get(size_text(must_be_zero))) not in [row[0] for row in rows]:
        row = ir.ArrayAttr.get([text, ir.StringAttr.get(message)])
        function.attributes[CONDITIONS] = ir.ArrayAttr.get([*rows, row])


def outside_bodies() -> ir.InsertionPoint:
    """The current insertion point, or the one before the op whose body is being built."""
    point = ir.InsertionPoint.current
    while (owner := point.block.owner.operation).name != "func.func":
        point = ir.InsertionPoint(owner)
    return point


def current_function() -> ir.Operation:
    return outside_bodies().block.owner.operation


def size_value(size: Dim, element: build.Element = "index") -> ir.Value:
    """A size as a scalar, computed ahead of any body that is being built."""
    if not isinstance(size, sizes.Size):
        return build.scalar(size, element)
    if max(map(abs, sizes.span(size))) >= 1 << 31:
        raise sizes.RangeError(f"{sizes.describe(size)}, which is past the limit of 32 bits")
    tensor = sizes_argument(current_function())
    assert tensor is not None

    def leaf(each: Symbol | int) -> ir.Value:
        return (
            build.extract(tensor, [build.index(each.slot)])
            if isinstance(each, Symbol)
            else build.scalar(each, "i32")
        )

    with outside_bodies():
        value = sizes.fold(size, leaf, {op: partial(build.apply, name) for name, op in OPS_BY_NAME.items()})
        return build.convert(value, build.as_type(element))


def are_below(limits: Sequence[tuple[ir.Value, Dim]]) -> ir.Value:
    """The one form of a *guard*: that each index is under its size."""
    tests = [compare("ult", index, size_value(size)) for index, size in limits]
    return functools.reduce(partial(build.apply, "arith.andi"), tests)
