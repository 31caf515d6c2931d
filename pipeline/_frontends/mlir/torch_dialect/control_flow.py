"""`torch.prim.If` and `torch.prim.Loop`, as `scf` ops on builtin types. Their bodies stay in the dialect."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.torch_dialect.ops import NUMBERS, builtin_number
from pipeline._frontends.mlir.torch_values import (
    builtin_type,
    constant_value,
    from_builtin,
    has_known_type,
    is_vtensor,
    to_builtin,
    torch_name,
)
from pipeline_ir import build, tensors
from pipeline_ir.control import blocks_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.predicates import compare
from pipeline_ir.traversal import nested_ops, terminator


def convert_to_scf(module: ir.Module) -> None:
    for op in [op for op in nested_ops(module.operation) if op.name in _CONVERSIONS]:
        given = [*op.results, *(value for block in blocks_of(op) for value in block.arguments)]
        if others := [x.type for x in given if not has_known_type(x) and str(x.type) not in NUMBERS]:
            pending.refuse(op, f"{torch_name(op)} is not supported for {others[0]}")
            continue
        with before(op):
            replace_op(op, *map(_in_torch, _CONVERSIONS[op.name](op), op.results.types))


def _if(op: ir.Operation) -> Sequence[ir.Value]:
    types = list(map(_builtin_type, op.results.types))
    branch = ir.Operation.create("scf.if", types, [builtin_number(op.operands[0])], regions=2)
    for old, region in zip(blocks_of(op), branch.regions, strict=True):
        with ir.InsertionPoint(region.blocks.append()):
            ir.Operation.create("scf.yield", [], _inlined(old, [], types))
    return list(branch.results)


def _loop(op: ir.Operation) -> Sequence[ir.Value]:
    """It takes the most steps, whether to start, and what it carries. A step first gives whether to go on."""
    (body,), types = blocks_of(op), [build.as_type(name) for name in ("i64", "i1")]
    types += map(_builtin_type, op.results.types)
    count, going, *initial = map(_in_builtin, op.operands, types)
    zero, one = (build.scalar(number, "i64") for number in (0, 1))
    if all(constant_value(flag) is True for flag in (op.operands[1], terminator(body).operands[0])):
        loop = ir.Operation.create(
            "scf.for", types[2:], [*map(build.to_index, (zero, count, one)), *initial], regions=1
        )
        with ir.InsertionPoint(block := loop.regions[0].blocks.append(ir.IndexType.get(), *types[2:])):
            number, *carried = block.arguments
            ir.Operation.create(
                "scf.yield", [], _inlined(body, [build.convert(number, "i64"), *carried], types[1:])[1:]
            )
        return list(loop.results)
    loop = ir.Operation.create("scf.while", types, [zero, going, *initial], regions=2)
    with ir.InsertionPoint(test := loop.regions[0].blocks.append(*types)):
        goes_on = build.apply("arith.andi", test.arguments[1], compare("slt", test.arguments[0], count))
        ir.Operation.create("scf.condition", [], [goes_on, *test.arguments])
    with ir.InsertionPoint(block := loop.regions[1].blocks.append(*types)):
        number, _, *carried = block.arguments
        following = _inlined(body, [number, *carried], types[1:])
        ir.Operation.create("scf.yield", [], [build.apply("arith.addi", number, one), *following])
    return list(loop.results)[2:]


def _inlined(block: ir.Block, arguments: Sequence[ir.Value], types: Sequence[ir.Type]) -> list[ir.Value]:
    """Moves its ops to the insertion point, and gives its results."""
    for old, new in zip(block.arguments, arguments, strict=True):
        old.replace_all_uses_with(_in_torch(new, old.type))
    for op in list(block.operations)[:-1]:
        ir.InsertionPoint.current.block.append(op)
    return list(map(_in_builtin, terminator(block).operands, types))


def _builtin_type(type_: ir.Type) -> ir.Type:
    return builtin_type(type_) if is_vtensor(type_) else build.as_type(NUMBERS[str(type_)])


def _in_builtin(value: ir.Value, type_: ir.Type) -> ir.Value:
    return tensors.cast(to_builtin(value), type_.shape) if is_vtensor(value.type) else builtin_number(value)


def _in_torch(value: ir.Value, type_: ir.Type) -> ir.Value:
    if is_vtensor(type_):
        return from_builtin(value, type_)
    return build.create(f"torch_c.from_{NUMBERS[str(type_)]}", type_, [value])


_CONVERSIONS = {"torch.prim.If": _if, "torch.prim.Loop": _loop}
