"""Makes writing in place safe, and gives every result memory of its own."""

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import STATE
from pipeline_ir.signature import result_attributes
from pipeline_ir.traversal import body_of, producer, terminator, top_level_ops
from pipeline_ir.values import is_tensor, shape_of, type_of
from pipeline_kernels._analysis.control import Control
from pipeline_kernels._analysis.ops import UPDATES
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.common.memory import state_arguments


def separate_storage(function: ir.Operation) -> list[ir.Value]:
    """Inserts the copies that are needed, and returns the values that must be stored.

    Afterwards an update may overwrite its destination, each state's next value is a chain of updates of that
    state, and the other results are distinct values that ops compute.
    """
    end, states = terminator(body_of(function)), state_arguments(function)
    names = [STATE.get(port) for port in result_attributes(function)]
    stored: list[ir.Value] = []

    def stored_copy(value: ir.Value) -> ir.Value:
        stored.append(copy(value))
        return stored[-1]

    for n, name in enumerate(names):
        if name and 0 in shape_of(states[name]):
            end.operands[n] = states[name]
    owned = [
        states[name]
        for name, value in zip(names, end.operands, strict=True)
        if name and _root(value) == states[name]
    ]
    last: list[ir.Operation] = []
    for n, name in enumerate(names):
        value, state = end.operands[n], states[name] if name else None
        if state is None or value == state or (state in owned and _use_count(state) == 1):
            continue
        # Others read the old state, so this write goes after them all, from values that are ready by then.
        update = producer(value, *UPDATES)
        if update is None or update.operands[1] != state or _use_count(value) > 1:
            with ir.InsertionPoint(end), end.location:
                shape = shape_of(value)
                end.operands[n] = tensors.insert_slice(value, state, [0] * len(shape), shape)
            update = end.operands[n].owner.operation
        last.append(update)
    for update in last:
        with ir.InsertionPoint(end), update.location:
            for n in (n for n in range(len(update.operands)) if n != 1):
                operand = update.operands[n]
                update.operands[n] = (
                    stored_copy(operand) if is_tensor(operand) else _stored_scalar(operand, stored)
                )
    for update in last:
        update.move_before(end)

    for op in (op for op in top_level_ops(function) if op not in last):
        stored += _own_destinations(op, owned)

    results: list[ir.Value] = []
    with ir.InsertionPoint(last[0] if last else end), end.location:
        for n in (n for n, name in enumerate(names) if not name):
            value = end.operands[n]
            if not _is_computed(value) or value in results or not producer(_root(value)):
                end.operands[n] = copy(value)
            results.append(end.operands[n])
    return [value for value in (*stored, *end.operands) if producer(value)]


def _own_destinations(op: ir.Operation, owned: list[ir.Value]) -> list[ir.Value]:
    """Gives an update or a loop memory that it may overwrite. Returns what must be stored for it."""
    control = Control.of(op)
    if not control and op.name not in UPDATES:
        return []
    with ir.InsertionPoint(op), op.location:
        for n in control.carried_operands if control else [1]:
            destination = op.operands[n]
            if control and producer(destination, "tensor.empty"):
                op.operands[n] = build.empty_like(destination, type_of(destination))
            elif _use_count(destination) > 1 or not (_is_computed(destination) or destination in owned):
                op.operands[n] = copy(destination)
        if not control:
            return [op.operands[1], op.result]
        # What has folded since `normalize` is no longer in the arena.
        for call in control.calls:
            for n, value in enumerate(call.operands):
                if producer(value) and not _is_computed(value):
                    call.operands[n] = copy(value)
    return [value for value in control.tensors if _is_computed(value)]


def _is_computed(value: ir.Value) -> bool:
    return (op := producer(value)) is not None and op.name not in ("arith.constant", "tensor.empty")


def _stored_scalar(value: ir.Value, stored: list[ir.Value]) -> ir.Value:
    stored.append(build.generic([], [build.empty([], "i32")], [[]], lambda _: build.convert(value, "i32"))[0])
    return build.convert(build.extract(stored[-1], []), "index")


def _use_count(value: ir.Value) -> int:
    return sum(1 for _ in value.uses)


def _root(value: ir.Value) -> ir.Value:
    """The value whose memory a chain of updates writes, as far as no one else reads the steps between."""
    while update := producer(value, *UPDATES, "scf.for", "scf.while"):
        loop = Control.of(update)
        value = loop.initial[value.result_number] if loop else update.operands[1]
        if _use_count(value) > 1:
            break
    return value
