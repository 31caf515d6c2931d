"""Makes one entry point of functions that are each right for some of its sizes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from torch_mlir import ir

from pipeline._frontends.common.functions import create_function
from pipeline._frontends.common.ranged_entry import shape_attributes
from pipeline._tensor_ops.relayout import resized_flat
from pipeline._tensor_ops.tensor import Shape
from pipeline_ir import build, ranges, signature, sizes
from pipeline_ir.attributes import BRANCH, CHANGES, DTYPE, MEASURES, NAME, SHAPE, SIZES, SPECIALIZES, STATE
from pipeline_ir.attributes.records import Branch
from pipeline_ir.signature import update_type
from pipeline_ir.sizes import Dim, RangeError, Symbols
from pipeline_ir.sizes.sets import complement, outside
from pipeline_ir.traversal import arguments_of, body_of, returned_values, symbol_name, top_level_ops


class _BranchPort(NamedTuple):
    """An argument or a result."""

    element: ir.Type
    shape: Shape
    attributes: dict[str, ir.Attribute]

    @property
    def padded_shape(self) -> Shape:
        return tuple(map(sizes.most, self.shape))


# The key of an input or an output is its position. That of state, for one, is `(STATE, its name)`.
_Ports = dict[Hashable, _BranchPort]


def join_branches(module: ir.Module, branches: Sequence[ir.Operation], inputs: Sequence[Shape]) -> None:
    """A call runs the first branch whose shapes and conditions it meets. `branches[0]` is the entry point.

    All get the same arguments and results, in one order. Only the entry point's are padded to the largest
    sizes of all the branches. The last declares the sizes that any of them measures.
    """
    symbols = tuple(sizes.symbols_of(*(size for shape in inputs for size in shape)))
    symbols += ranges.symbols_in(branches[-1])[len(symbols) :]
    arguments, results = zip(*map(_ports_of, branches), strict=True)
    # For each branch, a formula that is 1 at the sizes that run it, and 0 at the others.
    selectors: list[Dim] = []
    for function, ports in zip(branches, arguments, strict=True):
        selectors.append(complement(_misfit(function, ports, inputs, symbols) + sum(selectors)))
    all_arguments = {key: port for ports in arguments for key, port in ports.items() if key != SIZES}
    all_arguments |= {n: all_arguments[n]._replace(shape=shape) for n, shape in enumerate(inputs)}
    all_results = _joined_results(results, selectors, all_arguments, symbols)
    name = symbol_name(branches[0])
    reasons = dict.fromkeys(message for function in branches for _, message in ranges.conditions_of(function))
    for function, selector, *own_ports in zip(branches, selectors, arguments, results, strict=True):
        branch = Branch(selector, (own := ranges.symbols_in(function)) + symbols[len(own) :])
        if function == branches[0]:
            rebuilt = _rebuilt(module, function, all_arguments, all_results, symbols)
            if sizes.most(untaken := 1 - sum(selectors)):
                message = "; or ".join(reasons) or "no trace of the model has these sizes"
                ranges.add_condition(rebuilt, untaken, message)
        else:
            taken, given = (
                {key: own.get(key, port) for key, port in joined.items()}
                for own, joined in zip(own_ports, (all_arguments, all_results), strict=True)
            )
            rebuilt = _rebuilt(module, function, taken, given, branch.symbols)
            SPECIALIZES.set(rebuilt, name)
        BRANCH.set(rebuilt, branch)
    for function in branches:
        function.erase()


def _keyed(
    values: Sequence[ir.Value], attributes: Sequence[Mapping[str, ir.Attribute]]
) -> dict[Hashable, ir.Value]:
    def key(position: int, known: Mapping[str, ir.Attribute]) -> Hashable:
        role = next((role for role in (STATE, CHANGES, MEASURES) if role.is_on(known)), None)
        return (role, role.get(known)) if role else SIZES if SIZES.is_on(known) else position

    return {key(n, known): value for n, (value, known) in enumerate(zip(values, attributes, strict=True))}


def _ports_of(function: ir.Operation) -> tuple[_Ports, _Ports]:
    symbols = ranges.symbols_in(function)

    def ports(values: Sequence[ir.Value], attributes: list[dict[str, ir.Attribute]]) -> _Ports:
        return {
            key: _BranchPort(value.type.element_type, ranges.valid_shape(value.type, known, symbols), known)
            for (key, value), known in zip(_keyed(values, attributes).items(), attributes, strict=True)
        }

    return (
        ports(arguments_of(function), signature.argument_attributes(function)),
        ports(returned_values(function), signature.result_attributes(function)),
    )


def _over(symbols: Symbols, size: Dim) -> Dim:
    """The same formula, in other ranges."""
    return sizes.substitute(size, lambda symbol: symbols[symbol.slot].size)


def _misfit(function: ir.Operation, arguments: _Ports, inputs: Sequence[Shape], symbols: Symbols) -> Dim:
    """A formula that is zero at the sizes that a branch is right for, and positive at the others."""
    axes = (pair for n, shape in enumerate(inputs) for pair in zip(shape, arguments[n].shape, strict=True))
    return (
        sum(abs(size - _over(symbols, own)) for size, own in dict.fromkeys(axes))
        + sum(
            outside(symbols[own.slot].size, own) for own in ranges.symbols_in(function) if not own.is_measured
        )
        + sum(abs(_over(symbols, condition)) for condition, _ in ranges.conditions_of(function))
    )


def _joined_results(
    results: Sequence[_Ports], selectors: Sequence[Dim], arguments: _Ports, symbols: Symbols
) -> _Ports:
    def kind(port: _BranchPort) -> tuple[object, ...]:
        return port.element, len(port.shape), NAME.get(port.attributes), DTYPE.get(port.attributes)

    def listed(outputs: list[_BranchPort]) -> str:
        return ", ".join(f"{port.element}{list(port.shape)}" for port in outputs)

    first, *others = ([port for key, port in ports.items() if isinstance(key, int)] for ports in results)
    for other in (outputs for outputs in others if [*map(kind, outputs)] != [*map(kind, first)]):
        raise RangeError(
            f"the model returns ({listed(first)}) for some sizes, and ({listed(other)}) for others. "
            "Give those sizes entry points of their own. "
            "After aten.squeeze of a range, its rank would change: name the axes to drop"
        )
    joined = {key: port for ports in results for key, port in ports.items()}
    for key, port in joined.items():
        if isinstance(key, int):
            axes = zip(*(ports[key].shape for ports in results), strict=True)
            shape = tuple(_piecewise([_over(symbols, size) for size in axis], selectors) for axis in axes)
        else:
            shape = () if MEASURES.is_on(port.attributes) else arguments[_argument_for(key)].shape
        joined[key] = port._replace(shape=shape)
    return joined


def _piecewise(choices: Sequence[Dim], selectors: Sequence[Dim]) -> Dim:
    """`choices[n]` where `selectors[n]` is 1. Just the first choice, if that agrees with the others there."""
    gaps = (selector * (choice - choices[0]) for choice, selector in zip(choices, selectors, strict=True))
    return sizes.maximum(choices[0] + sum(gap for gap in gaps if sizes.span(gap) != (0, 0)), 0)


def _argument_for(result: Hashable) -> Hashable:
    """The state or the input of which a result is the next value."""
    assert isinstance(result, tuple)
    return result if result[0] == STATE else result[1]


def _rebuilt(
    module: ir.Module, function: ir.Operation, arguments: _Ports, results: _Ports, symbols: Symbols
) -> ir.Operation:
    """A function with these ports and the old ops.

    State that they do not change is returned as it is, and a size that they do not measure as zero.
    """
    types = [build.tensor_type(port.padded_shape, port.element) for port in arguments.values()]
    with function.location:
        new = create_function(module, symbol_name(function), types)
        new.move_before(function)
        signature.set_argument_attributes(new, list(map(_attributes, arguments.values())))
        ranges.add_sizes(new, symbols)
        given = dict(zip([*arguments, SIZES], arguments_of(new), strict=True))
        with ir.InsertionPoint(body_of(new)):
            for key, old in _keyed(arguments_of(function), signature.argument_attributes(function)).items():
                old.replace_all_uses_with(resized_flat(given[key], old.type.shape))
            returned = _keyed(returned_values(function), signature.result_attributes(function))
            for op in top_level_ops(function):
                body_of(new).append(op)
            for key, port in ((key, port) for key, port in results.items() if key not in returned):
                is_size = MEASURES.is_on(port.attributes)
                returned[key] = (
                    build.fill([], build.scalar(0, "i32")) if is_size else given[_argument_for(key)]
                )
            values = [resized_flat(returned[key], port.padded_shape) for key, port in results.items()]
            ir.Operation.create("func.return", operands=values)
    update_type(new)
    signature.set_result_attributes(new, list(map(_attributes, results.values())))
    return new


def _attributes(port: _BranchPort) -> dict[str, ir.Attribute]:
    SHAPE.remove(attributes := dict(port.attributes))
    return attributes | shape_attributes(port.shape)
