"""`tensor.scatter` to loops. Upstream defines the op, but cannot bufferize it."""

from functools import partial, reduce

from torch_mlir import ir

from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.build import apply, convert, create, elementwise, extract, for_loop, i64_attribute, scalar
from pipeline_ir.editing import before, replace_op
from pipeline_ir.foreign import own_operation
from pipeline_ir.predicates import compare
from pipeline_ir.ranges import SKIPPED
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import build_size, sizes_of, type_shape
from pipeline_ir.tensors import extract_slice, insert_slice
from pipeline_ir.traversal import nested_ops


def expand_scatter(module: ir.Module | ir.Operation, *, checked: bool = False) -> None:
    """Turns each scatter into `scf.for` loops that insert one slice at a time.

    An index out of range is clamped, and with `checked` it also fails a `cf.assert`.
    """
    with own_operation(module).context:
        for op in [op for op in nested_ops(module.operation) if op.name == "tensor.scatter"]:
            with before(op):
                replace_op(op, _loops(op, op.operands[1], [], checked))


def _loops(op: ir.Operation, destination: ir.Value, at: list[ir.Value], checked: bool) -> ir.Value:
    source, _, indices = op.operands
    batch = sizes_of(indices)[:-1]
    if len(at) < len(batch):
        bounds = scalar(0, "index"), build_size(batch[len(at)])
        return for_loop(*bounds, [destination], lambda i, x: [_loops(op, x, [*at, i], checked)])[0]

    sizes = sizes_of(op.operands[1])
    offsets: list[int | ir.Value] = [0] * len(sizes)
    dims = list(op.attributes["scatter_dims"])
    given = [extract(indices, [*at, scalar(position, "index")]) for position in range(len(dims))]
    if MAY_SKIP.is_on(op):
        skips = reduce(
            partial(apply, "arith.ori"),
            (compare("eq", index, scalar(SKIPPED, index.type)) for index in given),
        )
        given = [apply("arith.select", skips, scalar(0, index.type), index) for index in given]
    for dim, index in zip(dims, given, strict=True):
        offsets[dim], sizes[dim] = _clamp(convert(index, "index"), sizes[dim], checked), 1
    shape = sizes_of(source)[len(batch) :]
    piece = extract_slice(source, [*at, *[0] * len(shape)], [*[1] * len(at), *shape], shape=type_shape(shape))
    if MAY_SKIP.is_on(op):
        old = extract_slice(destination, offsets, sizes, shape=type_shape(shape))
        piece = elementwise([old, piece], piece.type.element_type, partial(apply, "arith.select", skips))
    return insert_slice(piece, destination, offsets, sizes)


def _clamp(index: ir.Value, size: Dim, checked: bool) -> ir.Value:
    clamped = apply("arith.minui", index, build_size(size - 1))
    if checked:
        equal = {"predicate": i64_attribute(0)}
        in_range = create("arith.cmpi", ir.IntegerType.get_signless(1), [index, clamped], equal)
        message = ir.StringAttr.get("a scatter's index is out of range")
        ir.Operation.create("cf.assert", [], [in_range], {"msg": message})
    return clamped
