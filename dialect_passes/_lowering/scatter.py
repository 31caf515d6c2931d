"""`tensor.scatter` to loops. Upstream defines the op, but cannot bufferize it."""

from torch_mlir import ir

from pipeline_ir.build import apply, convert, create, extract, for_loop, i64_attribute, scalar
from pipeline_ir.editing import before, replace_op
from pipeline_ir.tensors import extract_slice, insert_slice
from pipeline_ir.traversal import nested_ops


def expand_scatter(module: ir.Module | ir.Operation, *, checked: bool = False) -> None:
    """Turns each scatter into `scf.for` loops that insert one slice at a time.

    An index out of range is clamped, and with `checked` it also fails a `cf.assert`.
    """
    with module.context:
        for op in [op for op in nested_ops(module.operation) if op.name == "tensor.scatter"]:
            with before(op):
                replace_op(op, _loops(op, op.operands[1], [], checked))


def _loops(op: ir.Operation, destination: ir.Value, at: list[ir.Value], checked: bool) -> ir.Value:
    source, _, indices = op.operands
    batch = indices.type.shape[:-1]
    if len(at) < len(batch):
        bounds = scalar(0, "index"), scalar(batch[len(at)], "index")
        return for_loop(*bounds, [destination], lambda i, x: [_loops(op, x, [*at, i], checked)])[0]

    sizes = destination.type.shape
    offsets: list[int | ir.Value] = [0] * len(sizes)
    for position, dim in enumerate(op.attributes["scatter_dims"]):
        index = convert(extract(indices, [*at, scalar(position, "index")]), "index")
        offsets[dim], sizes[dim] = _clamp(index, sizes[dim], checked), 1
    shape = source.type.shape[len(batch) :]
    piece = extract_slice(source, [*at, *[0] * len(shape)], [1] * len(at) + shape, shape=shape)
    return insert_slice(piece, destination, offsets, sizes)


def _clamp(index: ir.Value, size: int, checked: bool) -> ir.Value:
    clamped = apply("arith.minui", index, scalar(size - 1, "index"))
    if checked:
        equal = {"predicate": i64_attribute(0)}
        in_range = create("arith.cmpi", ir.IntegerType.get_signless(1), [index, clamped], equal)
        message = ir.StringAttr.get("a scatter's index is out of range")
        ir.Operation.create("cf.assert", [], [in_range], {"msg": message})
    return clamped
