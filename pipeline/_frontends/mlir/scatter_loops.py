"""Turns the loops that `expand-scatter` writes back into scatters, so that `--emit linalg` compiles on."""

from torch_mlir import ir

from dialect_passes import expand_scatter
from pipeline._frontends.common.functions import module_ops
from pipeline_ir import build
from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.editing import before, replace_op
from pipeline_ir.equivalence import formula_of
from pipeline_ir.traversal import arguments_of, integers, nested_ops, returned_values


def raise_scatter_loops(module: ir.Module) -> None:
    """It guesses the scatter, and takes it only if that expands to the very same loops."""
    for loop in (op for op in module_ops(module) if op.name == "scf.for" and len(op.results) == 1):
        firsts = {op.name: op for op in reversed(nested_ops(loop))}
        if not firsts.keys() >= {"tensor.extract", "tensor.extract_slice", "tensor.insert_slice"}:
            continue
        updates, indices = (firsts[name].operands[0] for name in ("tensor.extract_slice", "tensor.extract"))
        operands = [updates, loop.operands[3], indices]
        offsets = integers(firsts["tensor.insert_slice"], "static_offsets")
        axes = [axis for axis, start in enumerate(offsets) if start == build.DYNAMIC]
        attributes = {"scatter_dims": ir.DenseI64ArrayAttr.get(axes), "unique": ir.UnitAttr.get()}
        if "linalg.generic" in firsts:
            MAY_SKIP.set(attributes, True)
        if _expands_to(loop, operands, attributes):
            with before(loop):
                replace_op(loop, build.create("tensor.scatter", loop.result.type, operands, attributes))


def _expands_to(loop: ir.Operation, operands: list[ir.Value], attributes: dict[str, ir.Attribute]) -> bool:
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        function = build.define_function(
            "scatter",
            [operand.type for operand in operands],
            lambda *arguments: [build.create("tensor.scatter", loop.result.type, arguments, attributes)],
        )
    try:
        function.verify()
    except ir.MLIRError:
        return False
    expand_scatter(scratch)
    (expanded,) = returned_values(function)
    # A formula leaves out what has only an effect, such as an assertion.
    ours, theirs = ([op.name for op in nested_ops(root.owner.operation)] for root in (expanded, loop.result))
    own, given = (
        {value: n for n, value in enumerate(values)} for values in (arguments_of(function), operands)
    )
    return ours == theirs and formula_of(expanded, own) == formula_of(loop.result, given)
