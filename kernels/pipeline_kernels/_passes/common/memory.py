"""The tensors of an entry point after fusion: their layouts, their lifetimes, and which share memory."""

from collections.abc import Mapping

from torch_mlir import ir

from pipeline_ir.attributes import LAYOUT, PLACEMENT, STATE
from pipeline_ir.attributes.declaration import holder_of
from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import Layout, stored_bits
from pipeline_ir.signature import argument_attributes
from pipeline_ir.traversal import arguments_of, producer, returned_values, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.ops import concat_parts, outermost_concats
from pipeline_kernels._passes.common.calls import Callees, calls_in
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
    """What the host reads or writes, and what is updated in place."""
    values = {*arguments_of(entry), *returned_values(entry)}
    for call in calls_in(entry):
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
            reason = "arguments, results and tensors that are updated in place are always row-major"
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

    Those are the parts of a concat, the results of updates, and the arguments and results of the
    specializations that follow the first of the `entries`.
    """
    owners = outermost_concats([op for entry in entries for op in top_level_ops(entry)])
    for call in (call for entry in entries for call in calls_in(entry)):
        for result, argument in updated_arguments(callee_of(call)).items():
            owners[call.results[result]] = owners.get(call.operands[argument], call.operands[argument])
    shared = {
        owners.get(own, own): owners.get(general, general)
        for ports in (arguments_of, returned_values)
        for specialization in entries[1:]
        for own, general in zip(ports(specialization), ports(entries[0]), strict=False)
    }
    return {value: shared.get(owner, owner) for value, owner in owners.items()} | shared


def lifetimes(
    entries: list[ir.Operation], owners: Mapping[ir.Value, ir.Value]
) -> dict[ir.Value, tuple[int, int]]:
    """For each tensor with memory of its own, the first and the last call that needs it, by number."""
    calls = [call for entry in entries for call in calls_in(entry)]
    uses = [(argument, step) for argument in arguments_of(entries[0]) for step in (0, len(calls))]
    uses += [(value, step) for step, call in enumerate(calls) for value in (*call.operands, *call.results)]
    uses += [(result, len(calls)) for result in returned_values(entries[0])]
    spans: dict[ir.Value, tuple[int, int]] = {}
    for value, step in uses:
        first, last = spans.get(owner := owners.get(value, value), (step, step))
        spans[owner] = min(first, step), max(last, step)
    return spans
