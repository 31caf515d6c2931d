"""Works back from an entry point's valid results to the elements that each op has to compute.

Only a mask narrows what an op asks of its operands. So skipping the rest changes no result, whatever the
front end meant.
"""

import itertools
import math
from collections.abc import Container, Iterable, Sequence

from torch_mlir import ir

from pipeline_ir import ranges, signature
from pipeline_ir.attributes import EXTENTS, MEASURES, NAME, SIZES
from pipeline_ir.attributes.records import Box
from pipeline_ir.control import graphs
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import Extent, Symbol, Symbols, symbols_of, upper_bound
from pipeline_ir.traversal import arguments_of, functions_by_name, returned_values, top_level_ops
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.extents import Space, is_whole, union, whole_box
from pipeline_kernels._analysis.index import unflatten
from pipeline_kernels._analysis.specializations import ranged_bodies
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, add_operands, callees
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import copy_attributes, identity
from pipeline_kernels._passes.common.scatters import note_valid_updates
from pipeline_kernels._passes.skip_padding.reads import reads

_Demand = dict[ir.Value, Box]
# After so many rounds, what a loop still asks more of is taken whole.
_PATIENCE = 3


@module_pass(
    needs="Dispatches",
    leaves="Where sizes have ranges, each op of a dispatch has its extents, and the dispatch takes the sizes",
)
def skip_padding(module: ir.Module, options: KernelOptions) -> None:
    """Find the elements that a call really needs, so that kernels skip the padding of ranged tensors."""
    callee_of = callees(functions_by_name(module))
    with unchanging():
        for entry, symbols in ranged_bodies(module):
            pairs = zip(returned_values(entry), signature.result_attributes(entry), strict=True)
            _Walk(callee_of, symbols, marks=True).through(entry, [_valid_box(*x, symbols) for x in pairs])


def needed_extents(module: ir.Module, names: Container[str]) -> dict[str, Box]:
    """For each result with one of these names, the elements that the other results need. In normal form."""
    callee_of, found = callees(functions_by_name(module)), dict[str, Box]()
    with module.context:
        for function in graphs(module):
            note_valid_updates(function)
    with module.context, unchanging():
        for entry, symbols in ranged_bodies(module):
            pairs = list(zip(returned_values(entry), signature.result_attributes(entry), strict=True))
            asked = {NAME.of(port): value for value, port in pairs if (NAME.get(port) or "") in names}
            boxes = [
                tuple(Extent.of([(size, 0)]) for size in shape_of(value))
                if NAME.get(port) in asked
                else _valid_box(value, port, symbols)
                for value, port in pairs
            ]
            (walk := _Walk(callee_of, symbols, marks=False)).through(entry, boxes)
            found |= {name: walk.needed[value] for name, value in asked.items()}
    return found


def _valid_box(result: ir.Value, port: dict[str, ir.Attribute], symbols: Symbols) -> Box:
    space, count = Space(), math.prod(ranges.valid_shape(result.type, port, symbols))
    point = unflatten(space.index(Extent.of([(size_of(result), count)])), shape_of(result))
    return space.box_of(point, shape_of(result))


class _Walk:
    """With `marks`, it marks the ops of each dispatch, and hands the sizes to those that need them."""

    def __init__(self, callee_of: Callees, symbols: Symbols, *, marks: bool) -> None:
        self._callee_of, self._symbols, self._marks = callee_of, symbols, marks
        self._seen: dict[object, tuple[ir.Operation, list[Box]]] = {}
        # Of the values that it has passed, outside dispatches.
        self.needed: _Demand = {}

    def through(self, function: ir.Operation, results: Sequence[Box]) -> list[Box | None]:
        """What an entry point or a region needs of each argument, if anything."""
        demand: _Demand = {}
        _add(demand, zip(returned_values(function), results, strict=True))
        tensor = ranges.sizes_argument(function)
        assert tensor is not None
        for op in reversed(top_level_ops(function)):
            self.needed |= {result: demand[result] for result in op.results if result in demand}
            wanted = [demand.pop(result, None) for result in op.results]
            if control := Control.of(op):
                self._through_control(control, wanted, demand)
                continue
            if op.name != "func.call":
                used = list(filter(None, wanted))
                boxes = [box or _like(used, result) for box, result in zip(wanted, op.results, strict=True)]
                _add(demand, reads(op, boxes, self._symbols))
                continue
            boxes = _or_whole(wanted, op.results)
            if (slot := MEASURES.get(op)) is not None:
                demand = {value: _before(self._symbols[slot], box) for value, box in demand.items()}
            _add(demand, zip(op.operands, self._through_call(op, boxes, tensor), strict=False))
            if len(op.operands) < len(arguments_of(self._callee_of(op))):
                add_operands(op, [tensor])
        self.needed |= demand
        return [demand.get(argument) for argument in arguments_of(function)]

    def _through_control(self, control: Control, wanted: list[Box | None], demand: _Demand) -> None:
        for call in control.calls:
            function = self._callee_of(call)
            boxes = self._carried(function, wanted) if control.is_loop else _or_whole(wanted, call.results)
            asked = zip(control.inputs(call), self.through(function, boxes), strict=True)
            _add(demand, [(value, box) for value, box in asked if box is not None])
            _add(demand, zip(control.initial, boxes, strict=False))

    def _carried(self, step: ir.Operation, wanted: list[Box | None]) -> list[Box]:
        """Boxes that hold what is wanted after the loop, and all that a step reads to compute them."""
        trial, shapes = (
            _Walk(self._callee_of, self._symbols, marks=False),
            map(shape_of, returned_values(step)),
        )
        boxes = [
            box or tuple(Extent.of([(n, 1)]) for n in shape)
            for box, shape in zip(wanted, shapes, strict=True)
        ]
        for done in itertools.count():
            asked = zip(boxes, trial.through(step, boxes), strict=False)
            if (grown := [union(box, more or box) for box, more in asked]) == boxes:
                break
            boxes = [
                new if new == old or done < _PATIENCE else whole_box([extent.padded for extent in new])
                for old, new in zip(boxes, grown, strict=True)
            ]
        return boxes

    def _through_call(self, call: ir.Operation, results: list[Box], tensor: ir.Value) -> list[Box]:
        function, operands = self._callee_of(call), list(call.operands)
        # Layers repeat, and so does what is asked of them.
        key = (identity(function), tuple(results), tuple(operand == tensor for operand in operands))
        if key not in self._seen:
            if tensor in operands:
                marked = SIZES.entry(self._symbols)
                signature.set_argument_attributes(function, [marked if x == tensor else {} for x in operands])
            self._seen[key] = function, self._through_dispatch(function, results)
        elif self._marks:
            _mark_like(self._seen[key][0], function, self._symbols)
        return self._seen[key][1]

    def _through_dispatch(self, function: ir.Operation, results: list[Box]) -> list[Box]:
        demand: _Demand = {}
        _add(demand, zip(returned_values(function), results, strict=True))
        for op in reversed(top_level_ops(function)):
            wanted = [demand[result] for result in op.results if result in demand]
            boxes = [demand.get(result) or _like(wanted, result) for result in op.results]
            if self._marks and not all(map(is_whole, boxes)):
                EXTENTS.set(op, boxes)
            _add(demand, reads(op, boxes, self._symbols))
        if (
            self._marks
            and ranges.sizes_position(function) is None
            and not all(map(is_whole, demand.values()))
        ):
            ranges.add_sizes(function, self._symbols)
        arguments = _or_whole(list(map(demand.get, arguments_of(function))), arguments_of(function))
        if self._marks and not all(map(is_whole, arguments)):
            pairs = zip(signature.argument_attributes(function), arguments, strict=True)
            signature.set_argument_attributes(
                function, [port if is_whole(box) else port | EXTENTS.entry(box) for port, box in pairs]
            )
        return arguments


def _before(measured: Symbol, box: Box) -> Box:
    """What is needed of a tensor that is computed before a size is measured, and so for any value of it."""
    return tuple(
        Extent.of((padded, upper_bound(valid, measured)) for padded, valid in extent.subaxes)
        if measured in symbols_of(*extent.shape)
        else extent
        for extent in box
    )


def _mark_like(marked: ir.Operation, function: ir.Operation, symbols: Symbols) -> None:
    if len(arguments_of(function)) < len(arguments_of(marked)):
        ranges.add_sizes(function, symbols)
    copy_attributes(marked, function)
    for source, op in zip(top_level_ops(marked), top_level_ops(function), strict=True):
        copy_attributes(source, op)


def _or_whole(boxes: Sequence[Box | None], values: Iterable[ir.Value]) -> list[Box]:
    return [box or whole_box(shape_of(value)) for box, value in zip(boxes, values, strict=True)]


def _like(others: list[Box], unused: ir.Value) -> Box:
    """A result that nothing reads asks for no more than another of its op."""
    same = (box for box in others if tuple(extent.padded for extent in box) == shape_of(unused))
    return next(same, whole_box(shape_of(unused)))


def _add(demand: _Demand, more: Iterable[tuple[ir.Value, Box]]) -> None:
    for value, box in more:
        demand[value] = union(demand[value], box) if value in demand else box
