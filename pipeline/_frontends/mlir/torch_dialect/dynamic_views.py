"""Views of tensors with `?`. torch-mlir's own lowering takes `[?, ?, 16]` for `[?, 1, 16]` to merge it."""

from functools import partial, reduce

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.torch_values import (
    builtin_type,
    constant_value,
    from_builtin,
    is_dynamic,
    to_builtin,
    torch_name,
)
from pipeline_ir import build
from pipeline_ir.editing import before, replace_op
from pipeline_ir.traversal import producer


def lower_dynamic_views(module: ir.Module) -> None:
    for op in module_ops(module):
        if torch_name(op) == "aten.view" and any(map(is_dynamic, (op.operands[0], op.result))):
            listed = producer(op.operands[1], "torch.prim.ListConstruct")
            if listed and len(listed.operands) and "[" in str(op.result.type):
                with before(op):
                    x = _reshape(
                        to_builtin(op.operands[0]), list(listed.operands), builtin_type(op.result.type)
                    )
                    replace_op(op, from_builtin(x, op.result.type))


def _reshape(x: ir.Value, sizes: list[ir.Value], type_: ir.Type) -> ir.Value:
    i64, product = build.as_type("i64"), partial(reduce, partial(build.apply, "arith.muli"))
    given = [
        None if constant_value(size) == -1 else build.create("torch_c.to_i64", i64, [size]) for size in sizes
    ]
    dims = [build.create("tensor.dim", ir.IndexType.get(), [x, build.index(n)]) for n in range(x.type.rank)]
    count = build.convert(product(dims, build.index(1)), i64)
    rest = build.apply("arith.divui", count, product(filter(None, given), build.scalar(1, i64)))
    lengths = [size or rest for size in given]
    shape = build.create("tensor.from_elements", build.tensor_type([len(lengths)], i64), lengths)
    return build.create("tensor.reshape", type_, [x, shape])
