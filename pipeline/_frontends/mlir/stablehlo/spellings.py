"""The other ways in which JAX and XLA spell an op: as a composite, as a custom call, or in CHLO."""

import re
from functools import cache

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.common import hiding
from pipeline._frontends.common.functions import module_ops, return_of
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.stablehlo.node import is_complex, name_of
from pipeline._frontends.mlir.stablehlo.scalars import element_function
from pipeline._frontends.mlir.stablehlo.walk import LOWERINGS, defer, has_lowering
from pipeline_ir import build, signature
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.context import run_passes
from pipeline_ir.editing import before, rename, replace_op
from pipeline_ir.traversal import arguments_of, functions_by_name, is_used, nested_ops, producer
from pipeline_ir.values import is_tensor

# On one device, each gives back its operands.
_HINTS = (
    *("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier"),
    *("@Sharding", "@LayoutConstraint", "@annotate_device_placement", "@xla.sdy.FuncResultSharding"),
)
_SHELVED = "pending.shelved."
_BRACKETS = str.maketrans("()", "[]")
register_passes = cache(_stablehlo.register_stablehlo_passes)


def respell(module: ir.Module) -> None:
    """Before calls are inlined, and before unknown ops become opaque."""
    for op in nested_ops(module.operation):
        if not op.name.startswith(("stablehlo.", "sdy.")):
            continue
        name = name_of(op)
        if name == "sdy.mesh":
            op.erase()
        elif name in _HINTS and [operand.type for operand in op.operands] == op.results.types:
            replace_op(op, *op.operands)
        elif name == "composite":
            _as_chlo(op, op.attributes["name"].value, op.attributes.get("composite_attributes"))
        elif name.startswith("@mhlo."):
            _as_chlo(
                op,
                name.replace("@mhlo", "chlo").replace("topk", "top_k"),
                op.attributes.get("mhlo.attributes"),
            )
        elif name in LOWERINGS and len(op.attributes.get("called_computations") or ()) == 1:
            _with_region(op, functions_by_name(module)[op.attributes["called_computations"][0].value])


def _as_chlo(op: ir.Operation, name: str, given: ir.Attribute | None) -> None:
    """Only for real numbers: a composite's own decomposition serves for complex ones."""
    attributes = {entry.name: entry.attr for entry in given or ()}
    is_real = all(is_tensor(x) and not is_complex(x.type.element_type) for x in op.operands)
    is_plain = len(op.operands) == 1 and len(op.results) == 1 + (name == "chlo.top_k")
    is_largest = "largest" not in attributes or attributes.pop("largest").value
    if name.startswith("chlo.") and name in LOWERINGS and is_real and is_plain and is_largest:
        with before(op):
            replace_op(
                op, *ir.Operation.create(name, op.results.types, list(op.operands), attributes).results
            )


def _with_region(op: ir.Operation, callee: ir.Operation) -> None:
    """JAX leaves the function that a custom call applies public, though it is no entry point."""
    callee.attributes["sym_visibility"] = ir.StringAttr.get("private")
    attributes = {
        key: value for key, value in build.attributes_of(op).items() if key != "called_computations"
    }
    with before(op):
        name = f"{pending.DEFERRED}.{op.name}"
        new = ir.Operation.create(name, op.results.types, list(op.operands), attributes, regions=1)
        block = new.regions[0].blocks.append(*(argument.type for argument in arguments_of(callee)))
        with ir.InsertionPoint(block):
            defer(
                ir.Operation.create(
                    "stablehlo.return", [], build.call(callee, list(block.arguments))
                ).operation
            )
    replace_op(op, *new.results)


def expand_chlo(module: ir.Module) -> None:
    """Upstream writes those that have no lowering here, such as `lgamma`, in StableHLO."""
    ops = [inner for op in module_ops(module) for inner in nested_ops(op) if inner.name.startswith("chlo.")]
    own = [
        op
        for op in dict.fromkeys(ops)
        if has_lowering(op) and (element_function(op) or op.name == "chlo.top_k")
    ]
    if len(own) == len(set(ops)):
        return
    for op in own:
        rename(op, _SHELVED + op.name)
    hiding.hide(module, weights=False)
    register_passes()
    run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
    for op in nested_ops(module.operation):
        if op.name.startswith(_SHELVED):
            rename(op, op.name.removeprefix(_SHELVED))


def split_complex_constants(module: ir.Module) -> None:
    """The bindings cannot return such an attribute. Its text is that of a real one, with parentheses."""
    for op in nested_ops(module.operation):
        if op.name != "stablehlo.constant" or not is_complex(element := op.result.type.element_type):
            continue
        if not (
            literal := re.search(r"dense<(.*?)>", op.get_asm(use_local_scope=True, assume_verified=True))
        ):
            pending.refuse(op, "a complex constant must be dense")
            continue
        shape, part = op.result.type.shape, element.element_type
        pairs = build.tensor_type([2] if literal[1].startswith("(") else [*shape, 2], part)
        numbers = read_attribute(ir.Attribute.parse(f"dense<{literal[1].translate(_BRACKETS)}> : {pairs}"))
        with before(op):
            attributes = (make_attribute(np.broadcast_to(numbers[..., n], shape)) for n in (0, 1))
            parts = [build.create(op.name, value.type, [], {"value": value}) for value in attributes]
            replace_op(op, build.create("stablehlo.complex", op.result.type, parts))


def unpack_tuples(function: ir.Operation) -> None:
    """A tuple among the results becomes a result for each of its tensors."""

    def leaves(value: ir.Value) -> list[ir.Value]:
        whole = producer(value, "stablehlo.tuple")
        return [leaf for item in whole.operands for leaf in leaves(item)] if whole else [value]

    for op in [op for op in nested_ops(function) if op.name == "stablehlo.get_tuple_element"]:
        if whole := producer(op.operands[0], "stablehlo.tuple"):
            replace_op(op, whole.operands[op.attributes["index"].value])
    end = return_of(function)
    if (results := [leaf for value in end.operands for leaf in leaves(value)]) != list(end.operands):
        with before(end):
            ir.Operation.create(end.name, [], results)
        end.erase()
        signature.update_type(function)
        signature.set_result_attributes(function, [{} for _ in results])
    for op in reversed([op for op in nested_ops(function) if op.name == "stablehlo.tuple"]):
        if not is_used(op.result):
            op.erase()
