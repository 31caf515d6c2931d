"""The tensors of an entry point after fusion: their layouts, their lifetimes, and which share memory."""

from collections.abc import Iterator, Mapping

from torch_mlir import ir

from pipeline_ir.attributes import LAYOUT, PLACEMENT, STATE
from pipeline_ir.attributes.declaration import holder_of
from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import Layout, stored_bits
from pipeline_ir.signature import argument_attributes
from pipeline_ir.traversal import arguments_of, producer, returned_values, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.control import Control, controls_among
from pipeline_kernels._analysis.custom import is_custom_dispatch
from pipeline_kernels._analysis.ops import concat_parts, outermost_concats
from pipeline_kernels._passes.common.calls import Callees, calls_in, with_regions
from pipeline_kernels._passes.common.constants import is_stored_constant


def row_major(value: ir.Value) -> Layout:
    element = type_of(value)
    is_packed = is_stored_constant(producer(value)) and element != "i1"
    return Layout.dense(shape_of(value), bit_width(element) if is_packed else stored_bits(element))


def layout_of(value: ir.Value) -> Layout:
    """As the IR states it, before or after the memory plan."""
    placement = PLACEMENT.get(value)
    return placement.layout if placement else LAYOUT.get(value) or row_major(value)


def always_row_major(entry: ir.Operation, callee_of: Callees) -> set[ir.Value]:
    """What the host reads or writes, what is updated in place, and all of a region's or a custom op's."""
    values = {*arguments_of(entry), *returned_values(entry)}
    for control in controls_among(top_level_ops(entry)):
        values.update(control.tensors, control.op.results)
    for call in calls_in(entry):
        if is_custom_dispatch(callee_of(call)):
            values.update(call.operands, call.results)
        for result, argument in updated_arguments(callee_of(call)).items():
            values.update([call.operands[argument], call.results[result]])
    return values


def state_arguments(entry: ir.Operation) -> dict[str, ir.Value]:
    pairs = zip(argument_attributes(entry), arguments_of(entry), strict=True)
    return {STATE.of(port): argument for port, argument in pairs if STATE.is_on(port)}


def set_layouts(layouts: Mapping[ir.Value, Layout]) -> None:
    """Records on their producers those that are not row-major."""
    unusual = {value: layout for value, layout in layouts.items() if layout != row_major(value)}
    for op in dict.fromkeys(value.owner.operation for value in unusual):
        LAYOUT.set(op, [unusual.get(value) or row_major(value) for value in op.results])


def take_layouts(entry: ir.Operation, callee_of: Callees) -> dict[ir.Value, Layout]:
    """The layout of each tensor of an entry point. It removes their record, which placements replace."""
    for value in always_row_major(entry, callee_of):
        if layout_of(value) != row_major(value):
            reason = (
                "arguments, results and tensors that are updated in place are always row-major, "
                "as are those of a custom op"
            )
            raise LAYOUT.refusal(reason, holder_of(value), value.location)
    layouts = {argument: row_major(argument) for argument in arguments_of(entry)}
    for op in reversed(top_level_ops(entry)):
        for result in op.results:
            # A part of a concat already has one.
            layouts.setdefault(result, layout_of(result))
        LAYOUT.remove(op)
        if op.name == "tensor.concat":
            axis, parts = concat_parts(op)
            for part, start in parts:
                layouts[part] = layouts[op.result].part(axis, start, shape_of(part)[axis])
    return layouts


def memory_owners(entries: list[ir.Operation], callee_of: Callees) -> dict[ir.Value, ir.Value]:
    """For a tensor that has no memory of its own, the one whose memory it lies in.

    Those are the parts of a concat, the results of updates, the arguments and results of regions, and those
    of the specializations that follow the first of the `entries`.
    """
    ops = [op for function in with_regions(entries, callee_of) for op in top_level_ops(function)]
    pairs = list(outermost_concats(ops).items())
    for call in (op for op in ops if op.name == "func.call"):
        updated = updated_arguments(callee_of(call)).items()
        pairs += [(call.results[result], call.operands[argument]) for result, argument in updated]
    pairs += [pair for control in controls_among(ops) for pair in region_aliases(control, callee_of)]
    for ports in (arguments_of, returned_values):
        pairs += [
            pair for other in entries[1:] for pair in zip(ports(other), ports(entries[0]), strict=False)
        ]
    return final_owners(pairs)


def region_aliases(control: Control, callee_of: Callees) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each tensor that crosses the edge of a region, and the one outside in whose memory it lies."""
    yield from zip(control.op.results, control.initial, strict=False)
    for call in control.calls:
        yield from zip(arguments_of(callee_of(call)), control.inputs(call), strict=True)
        yield from zip(returned_values(callee_of(call)), control.op.results, strict=True)


def final_owners(pairs: list[tuple[ir.Value, ir.Value]]) -> dict[ir.Value, ir.Value]:
    """Where the first of each pair lies in the second, which may lie in another."""
    owners: dict[ir.Value, ir.Value] = {}

    def last(value: ir.Value) -> ir.Value:
        while value in owners:
            value = owners[value]
        return value

    for guest, host in pairs:
        if (own := last(guest)) != (other := last(host)):
            owners[own] = other
    return {value: last(value) for value in owners}


def lifetimes(
    entries: list[ir.Operation], owners: Mapping[ir.Value, ir.Value], callee_of: Callees
) -> dict[ir.Value, tuple[int, int]]:
    """For each tensor with memory of its own, the first and the last step that needs it, by number."""
    steps = [arguments_of(entries[0]), *(step for entry in entries for step in _steps(entry, callee_of))]
    spans: dict[ir.Value, tuple[int, int]] = {}
    for number, values in enumerate([*steps, [*steps[0], *returned_values(entries[0])]]):
        for owner in (owners.get(value, value) for value in values):
            spans[owner] = spans.get(owner, (number,))[0], number
    return spans


def _steps(function: ir.Operation, callee_of: Callees) -> Iterator[list[ir.Value]]:
    """The tensors that each dispatch uses. What a loop uses is needed from its start to its very end."""
    for op in top_level_ops(function):
        if op.name == "func.call":
            yield [*op.operands, *op.results]
        elif control := Control.of(op):
            yield (held := [*control.tensors, *op.results])
            yield from (step for call in control.calls for step in _steps(callee_of(call), callee_of))
            yield held
