"""Moves each region of a loop or a branch into a function, so that every pass sees straight-line code.

`_analysis/control.py` shows the form that this leaves.
"""

from collections.abc import Callable, Iterable, Sequence

from torch_mlir import ir

from pipeline_ir import build, ranges, signature
from pipeline_ir.attributes import REGION, SIZES, STATE
from pipeline_ir.control import CONTROL_OPS, blocks_of
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import (
    arguments_of,
    body_of,
    captured_values,
    dependencies,
    is_used,
    nested_ops,
    returned_values,
    symbol_name,
    terminator,
    top_level_ops,
)
from pipeline_ir.values import is_tensor, shape_of, size_of, type_of
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.editing import erase_dead_ops, has_effect
from pipeline_kernels._passes.common.normal_form import is_outlined
from pipeline_kernels._passes.normalize.counts import branch_flag, count_of_while, flag_word, step_count

_Values = Sequence[ir.Value]
# The new value of each result, by position. One that is missing has no reader, or no elements.
_Results = dict[int, ir.Value]


def outline_regions(function: ir.Operation) -> None:
    """The outermost go first, so that no region is left reading a scalar argument of another."""
    while op := next(
        (x for x in top_level_ops(function) if x.name in CONTROL_OPS and not is_outlined(x)), None
    ):
        with before(op):
            results, regions = _REBUILD[op.name](op)
            for n, old in enumerate(op.results):
                if is_used(old):
                    old.replace_all_uses_with(_restored(results.get(n), old.type))
        op.erase()
        erase_dead_ops(function)
        for region in regions:
            outline_regions(region)


def _branch(op: ir.Operation) -> tuple[_Results, list[ir.Operation]]:
    kept = [n for n, result in enumerate(op.results) if is_used(result) and size_of(result)]
    sides = []
    for kind, block in zip(("then", "else"), blocks_of(op), strict=False):

        def define(block: ir.Block = block) -> list[ir.Value]:
            values = _cloned(block, [])
            return [_stored(values[n]) for n in kept]

        function = _draft(op, kind, [], define)
        sides.append((function, _close(function, op.parent)))
    types = [value.type for value in returned_values(sides[0][0])]
    new = ir.Operation.create("scf.if", types, [branch_flag(op.operands[0])], regions=2)
    for region, (function, captured) in zip(new.regions, sides, strict=False):
        _call_in(region, [], function, lambda _, captured=captured: captured)
    return dict(zip(kept, new.results, strict=True)), [function for function, _ in sides]


def _counted_loop(op: ir.Operation) -> tuple[_Results, list[ir.Operation]]:
    """The number of the step is one more carried value, so the commands of all steps are the same."""
    start, _, stride, *initial = op.operands

    def step(*carried: ir.Value) -> list[ir.Value]:
        *values, number = carried
        offset = build.apply("arith.muli", build.convert(number, start.type), stride)
        following = _cloned(body_of(op), [build.apply("arith.addi", start, offset), *values])
        return [*following, build.apply("arith.addi", number, build.scalar(1, "i32"))]

    return _repeated(op, step_count(op), [*initial, build.scalar(0, "i32")], step)


def _repeated(
    op: ir.Operation, count: ir.Value, initial: _Values, step: Callable[..., list[ir.Value]]
) -> tuple[_Results, list[ir.Operation]]:
    wanted = [n for n, result in enumerate(op.results) if is_used(result)]
    function, first, captured = _step_function(op, initial, step, wanted)
    types, bounds = [value.type for value in first.values()], [build.index(0), count, build.index(1)]
    new = ir.Operation.create("scf.for", types, [*bounds, *first.values()], regions=1)
    _call_in(new.regions[0], [ir.IndexType.get(), *types], function, lambda own: [*own[1:], *captured])
    return dict(zip(first, new.results, strict=True)), [function]


def _while_loop(op: ir.Operation) -> tuple[_Results, list[ir.Operation]]:
    """Its test runs once before the loop, and then at the end of each step."""
    test, body = blocks_of(op)
    if (count := count_of_while(op)) is not None:
        initial = _cloned(test, list(op.operands))[1:]
        return _repeated(
            op, ranges.size_value(count), initial, lambda *x: _cloned(test, _cloned(body, x))[1:]
        )

    def tested(values: _Values) -> list[ir.Value]:
        condition, *passed = _cloned(test, values)
        return [flag_word(condition), *passed]

    wanted = [0, *(n + 1 for n, result in enumerate(op.results) if is_used(result))]
    function, first, captured = _step_function(
        op, tested(list(op.operands)), lambda _, *carried: tested(_cloned(body, carried)), wanted
    )
    types = [value.type for value in first.values()]
    new = ir.Operation.create("scf.while", types, list(first.values()), regions=2)
    with ir.InsertionPoint(block := new.regions[0].blocks.append(*types)):
        goes_on = build.convert(build.extract(block.arguments[0], []), "i1")
        ir.Operation.create("scf.condition", [], [goes_on, *block.arguments])
    _call_in(new.regions[1], types, function, lambda own: [*own, *captured])
    return {n - 1: result for n, result in zip(first, new.results, strict=True)}, [function]


_REBUILD = {"scf.if": _branch, "scf.for": _counted_loop, "scf.while": _while_loop}


def _step_function(
    op: ir.Operation, initial: _Values, step: Callable[..., list[ir.Value]], wanted: Iterable[int]
) -> tuple[ir.Operation, _Results, list[ir.Value]]:
    """The function of a step, the first values of what it has to carry, and what else it reads."""
    first = [_stored(value) for value in initial]

    def define(*arguments: ir.Value) -> list[ir.Value]:
        carried = (_restored(x, like.type) for x, like in zip(arguments, initial, strict=True))
        return [_stored(value) for value in step(*carried)]

    function = _draft(op, "loop", [value.type for value in first], define)
    kept = _carried_positions(function, [n for n in wanted if size_of(first[n])])
    end = terminator(body_of(function))
    with before(end):
        ir.Operation.create("func.return", [], [end.operands[n] for n in kept])
    end.erase()
    erase_dead_ops(function)
    for n in (n for n in reversed(range(len(first))) if n not in kept):
        body_of(function).erase_argument(n)
    captured = _close(function, op.parent, [STATE.entry(f"carried{n}") for n in range(len(kept))])
    return function, {n: first[n] for n in kept}, captured


def _carried_positions(function: ir.Operation, wanted: list[int]) -> list[int]:
    """Those that are wanted, and those that they or the checks depend on."""
    ops, arguments, results = top_level_ops(function), arguments_of(function), returned_values(function)
    kept, needed = set(wanted), set[ir.Value]()
    while True:
        needed.update(results[n] for n in kept)
        for op in reversed(ops):
            if has_effect(op) or needed.intersection(op.results):
                needed.update(dependencies(op))
        if kept >= (read := {n for n, argument in enumerate(arguments) if argument in needed}):
            return sorted(kept)
        kept |= read


def _draft(op: ir.Operation, kind: str, types: list[ir.Type], define: Callable[..., _Values]) -> ir.Operation:
    """A function for a region of the op. Until it is closed, it reads values of the op's own function."""
    outer = op.parent
    taken, entry = ir.SymbolTable(outer.parent), symbol_name(outer).partition(".")[0]
    name = next(name for n in range(1 << 30) if (name := f"{entry}.{kind}_{n}") not in taken)
    with ir.InsertionPoint(outer.block):
        function = build.define_function(name, types, define)
    REGION.set(function, True)
    return function


def _close(
    function: ir.Operation, outer: ir.Operation, carried: Sequence[dict[str, ir.Attribute]] = ()
) -> list[ir.Value]:
    """Gives the function its own copy of the scalars and constants that it reads. Returns the rest."""
    erase_dead_ops(function)
    constants, sizes = constant_derived(outer), [x for x in [ranges.sizes_argument(outer)] if x is not None]
    needed, copied = dict.fromkeys(captured_values(function)), []
    for op in reversed(top_level_ops(outer)):
        own = [result for result in op.results if result in needed]
        if any(not is_tensor(result) or result in constants for result in own):
            copied.append(op)
            needed = {x: None for x in (*needed, *dependencies(op)) if x not in own}
    passed = [value for value in needed if value not in sizes and size_of(value)] + sizes
    values = {value: body_of(function).add_argument(value.type, value.location) for value in passed}
    inner = nested_ops(function)
    with ir.InsertionPoint.at_block_begin(body_of(function)):
        values |= {value: _restored(None, value.type) for value in needed if not size_of(value)}
        clone_ops(copied[::-1], values)
    for op in inner:
        for n, operand in enumerate(op.operands):
            if operand in values:
                op.operands[n] = values[operand]
    forget_ops()
    signature.update_type(function)
    ports = [SIZES.entry(ranges.symbols_in(outer)) if value in sizes else {} for value in passed]
    signature.set_argument_attributes(function, [*carried, *ports])
    signature.set_result_attributes(function, [*carried] or [{}] * len(returned_values(function)))
    return passed


def _call_in(
    region: ir.Region, types: list[ir.Type], function: ir.Operation, operands: Callable[..., list[ir.Value]]
) -> None:
    with ir.InsertionPoint(block := region.blocks.append(*types)):
        ir.Operation.create("scf.yield", [], build.call(function, operands(list(block.arguments))))


def _cloned(block: ir.Block, arguments: _Values) -> list[ir.Value]:
    """Builds a block's ops again, and gives the operands of its terminator."""
    *ops, end = (view.operation for view in block.operations)
    values: dict[ir.Value, ir.Value] = dict(zip(block.arguments, arguments, strict=True))
    clone_ops(ops, values)
    return [values.get(operand, operand) for operand in end.operands]


def _stored(value: ir.Value) -> ir.Value:
    """As a tensor."""
    element = "i64" if type_of(value) == "index" else type_of(value)
    return value if is_tensor(value) else build.generate([], element, lambda _: build.convert(value, element))


def _restored(stored: ir.Value | None, type_: ir.Type) -> ir.Value:
    """The inverse of `_stored`. A tensor with no elements is never passed."""
    if stored is None or 0 in shape_of(stored):
        return build.create("tensor.empty", type_)
    return stored if stored.type == type_ else build.convert(build.extract(stored, []), type_)
