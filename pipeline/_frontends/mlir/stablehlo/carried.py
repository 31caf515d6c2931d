"""What loops and branches carry, made fit for `scf` and the tensor ops.

A complex tensor goes round as its parts, and what never changes does not go round. A `while` that
counts, as JAX writes `scan` and `fori_loop`, becomes an `scf.for`.
"""

from collections.abc import Iterator, Sequence

from torch_mlir import ir

from pipeline._frontends.mlir.stablehlo.node import enum, is_complex
from pipeline_ir import build
from pipeline_ir.build import create, tensor_type
from pipeline_ir.constants import read_attribute
from pipeline_ir.control import blocks_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import nested_ops, producer, terminator
from pipeline_ir.values import is_tensor

_WHILE, _BRANCHES = "stablehlo.while", ("stablehlo.if", "stablehlo.case")


def simplify_carried(function: ir.Operation) -> None:
    for op in [op for op in nested_ops(function) if op.name in (_WHILE, *_BRANCHES)]:
        if any(_part_types(type_) != [type_] for type_ in op.results.types):
            _carry_parts(op)
    for op in [op for op in nested_ops(function) if op.name == _WHILE]:
        _count(_without_invariants(op))


def _part_types(type_: ir.Type) -> list[ir.Type]:
    if isinstance(type_, ir.RankedTensorType) and is_complex(type_.element_type):
        return [tensor_type(type_.shape, type_.element_type.element_type)] * 2
    return [type_]


def _parts(value: ir.Value) -> list[ir.Value]:
    part, *others = _part_types(value.type)
    return [create(f"stablehlo.{name}", part, [value]) for name in ("real", "imag")] if others else [value]


def _whole(type_: ir.Type, parts: Iterator[ir.Value]) -> ir.Value:
    is_real = _part_types(type_) == [type_]
    return next(parts) if is_real else create("stablehlo.complex", type_, [next(parts), next(parts)])


def _return_parts(end: ir.Operation) -> None:
    with before(end):
        _end_with(end, [part for value in end.operands for part in _parts(value)])


def _end_with(end: ir.Operation, values: Sequence[ir.Value]) -> None:
    with before(end):
        ir.Operation.create(end.name, [], list(values))
    end.erase()


def _rebuilt(op: ir.Operation, operands: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.Operation:
    """With the regions of the old op."""
    new = ir.Operation.create(op.name, list(types), list(operands), regions=len(op.regions))
    for block, region in zip(blocks_of(op), new.regions, strict=True):
        block.append_to(region)
    return new.operation


def _carry_parts(op: ir.Operation) -> None:
    for block in blocks_of(op):
        with ir.InsertionPoint.at_block_begin(block), op.location:
            for _ in range(len(block.arguments)):
                old = block.arguments[0]
                parts = [block.add_argument(type_, op.location) for type_ in _part_types(old.type)]
                old.replace_all_uses_with(_whole(old.type, iter(parts)))
                block.erase_argument(0)
        _return_parts(terminator(block))
    with before(op):
        operands = [part for operand in op.operands for part in _parts(operand)]
        results = iter(
            _rebuilt(op, operands, [x for type_ in op.results.types for x in _part_types(type_)]).results
        )
        wholes = [_whole(type_, results) for type_ in op.results.types]
    replace_op(op, *wholes)


def _without_invariants(loop: ir.Operation) -> ir.Operation:
    """Weights that a loop passes on stay constants to the ops in it."""
    (test, body), results = blocks_of(loop), list(loop.operands)
    end = terminator(body)
    kept = [n for n, argument in enumerate(body.arguments) if end.operands[n] != argument]
    _end_with(end, [end.operands[n] for n in kept])
    for block in (test, body):
        for position in (n for n in reversed(range(len(results))) if n not in kept):
            block.arguments[position].replace_all_uses_with(results[position])
            block.erase_argument(position)
    with before(loop):
        new = _rebuilt(loop, [results[n] for n in kept], [loop.results[n].type for n in kept])
    for position, result in zip(kept, new.results, strict=True):
        results[position] = result
    replace_op(loop, *results)
    return new


def _count(loop: ir.Operation) -> None:
    """If it steps an i32 by one, while that is below a number from outside."""
    test, body = blocks_of(loop)
    comparison = producer(terminator(test).operands[0], "stablehlo.compare")
    if not comparison or enum(comparison, "comparison_direction") != "LT":
        return
    (counter, limit), arguments = comparison.operands, list(test.arguments)
    others = [view.operation for view in test.operations if view.operation != comparison][:-1]
    if (
        counter not in arguments
        or limit in arguments
        or any(op.name != "stablehlo.constant" for op in others)
    ):
        return
    position = arguments.index(counter)
    step = producer(terminator(body).operands[position], "stablehlo.add")
    is_i32 = is_tensor(counter) and str(counter.type.element_type) == "i32"
    if not (is_i32 and step and step.operands[0] == body.arguments[position] and _is_one(step.operands[1])):
        return
    for constant in others:
        constant.move_before(loop)
    start, carried = loop.operands[position], [x for n, x in enumerate(loop.operands) if n != position]
    with before(loop):
        bounds = [_as_index(start), _as_index(limit), build.index(1)]
        types = [type_ for n, type_ in enumerate(loop.results.types) if n != position]
        counted = ir.Operation.create("scf.for", types, [*bounds, *carried], regions=1)
        results: list[ir.Value] = list(counted.results)
        results.insert(position, create("stablehlo.maximum", start.type, [start, limit]))
    block = counted.regions[0].blocks.append(ir.IndexType.get(), *types)
    with ir.InsertionPoint(block), loop.location:
        given = list(block.arguments)[1:]
        given.insert(position, build.fill([], build.convert(block.arguments[0], "i32")))
        for old, new in zip(body.arguments, given, strict=True):
            old.replace_all_uses_with(new)
        *ops, end = [view.operation for view in body.operations]
        for op in ops:
            block.append(op)
        ir.Operation.create("scf.yield", [], [x for n, x in enumerate(end.operands) if n != position])
    replace_op(loop, *results)


def _is_one(value: ir.Value) -> bool:
    constant = producer(value, "stablehlo.constant")
    return constant is not None and bool(read_attribute(constant.attributes["value"]) == 1)


def _as_index(number: ir.Value) -> ir.Value:
    """Through i64, in which a size stays a formula."""
    return build.to_index(build.extract(create("stablehlo.convert", tensor_type([], "i64"), [number]), []))
