"""Reduces a function to the few ops that the rest of the back end knows, or says which cannot compile."""

import math
from collections.abc import Callable

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from pipeline_errors import CompileError
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import clone_ops, relocate, replacing
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import remembered
from pipeline_ir.signature import KEPT, entry_points
from pipeline_ir.traversal import (
    arguments_of,
    functions_by_name,
    integers,
    is_used,
    nested_ops,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import element_name, is_tensor, shape_of, type_of
from pipeline_kernels._analysis.ops import UPDATES, VIEWS, Generic
from pipeline_kernels._analysis.records import set_text, text
from pipeline_kernels._codegen.elements import BODY_OPS
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.common.softmax import softmax
from pipeline_kernels._passes.insert_checks import hold_assertions

_TENSOR_OPS = (*VIEWS, *UPDATES, "linalg.generic", "tensor.concat", "tensor.empty", "tensor.pad")


def normalize(module: ir.Module) -> None:
    functions = functions_by_name(module)
    for function in functions.values():
        for op in top_level_ops(function) if len(function.regions[0].blocks) else ():
            if (expand := _expansion(op)) is not None:
                with replacing(op) as replace:
                    replace(*expand(op))
    generalize(module)
    entries = entry_points(module)
    for function in entries:
        _inline_calls(function, functions)
        erase_dead_ops(function)
    for function in functions.values():
        if function not in entries:
            function.erase()
    if problems := list(dict.fromkeys(problem for function in entries for problem in _problems(function))):
        raise CompileError("\n".join(problems))


def generalize(module: ir.Module) -> None:
    PassManager.parse("builtin.module(func.func(linalg-generalize-named-ops))").run(module.operation)


def _expansion(op: ir.Operation) -> Callable[[ir.Operation], list[ir.Value]] | None:
    if op.name.startswith(("arith.", "math.")) and len(op.operands) and is_tensor(op.results[0]):
        expand: Callable[[ir.Operation], list[ir.Value]] = _elementwise
    elif op.name in _EXPANSIONS and not (op.name == "tensor.extract_slice" and len(op.operands) == 1):
        expand = _EXPANSIONS[op.name]
    else:
        return None
    is_static = all(x.type.has_static_shape for x in (*op.operands, *op.results) if is_tensor(x))
    return expand if is_static else None


def _generate(result: ir.Value, element: Callable[[list[ir.Value]], ir.Value]) -> list[ir.Value]:
    return [build.generate(shape_of(result), type_of(result), element)]


def _elementwise(op: ir.Operation) -> list[ir.Value]:
    name = "arith.bitcast" if op.name == "tensor.bitcast" else op.name
    attributes = build.attributes_of(op)
    element, loops = op.result.type.element_type, range(len(shape_of(op.result)))
    maps = [loops if is_tensor(value) else [] for value in (*op.operands, op.result)]
    output = build.empty(shape_of(op.result), element)
    return build.generic(
        list(op.operands), [output], maps, lambda *x: build.create(name, element, x[:-1], attributes)
    )


def _softmax(op: ir.Operation) -> list[ir.Value]:
    return [softmax(op.operands[0], op.attributes["dimension"].value)]


def _from_elements(op: ir.Operation) -> list[ir.Value]:
    parts = [build.fill([1], value) for value in op.operands]
    return [tensors.reshape(tensors.concat(parts, 0), shape_of(op.result))]


def _from_region(op: ir.Operation) -> list[ir.Value]:
    def element(indices: list[ir.Value]) -> ir.Value:
        values = dict(zip(arguments_of(op), indices, strict=True))
        clone_ops(top_level_ops(op), values)
        return values.get(returned_values(op)[0], returned_values(op)[0])

    return _generate(op.result, element)


def _insert(op: ir.Operation) -> list[ir.Value]:
    value, destination, *indices = op.operands
    ones = [1] * len(indices)
    return [tensors.insert_slice(build.fill(ones, value), destination, indices, ones)]


def _dynamic_slice(op: ir.Operation) -> list[ir.Value]:
    """A gather, so that its offsets are checked like any other index."""
    source, *dynamic = op.operands
    sizes = integers(op, "static_sizes")
    offsets = [
        dynamic.pop(0) if x == build.DYNAMIC else build.scalar(x, "index")
        for x in integers(op, "static_offsets")
    ]
    strides = [
        dynamic.pop(0) if x == build.DYNAMIC else build.scalar(x, "index")
        for x in integers(op, "static_strides")
    ]

    def element(indices: list[ir.Value]) -> ir.Value:
        steps = (build.apply("arith.muli", *pair) for pair in zip(indices, strides, strict=True))
        return build.extract(
            source, [build.apply("arith.addi", *x) for x in zip(offsets, steps, strict=True)]
        )

    (full,) = _generate(build.empty(sizes, type_of(source)), element)
    return [tensors.reshape(full, shape_of(op.result))]


def _gather(op: ir.Operation) -> list[ir.Value]:
    source, coordinates = op.operands
    axes, batch = integers(op, "gather_dims"), shape_of(coordinates)[:-1]
    shape = [*batch, *(1 if axis in axes else size for axis, size in enumerate(shape_of(source)))]

    def element(indices: list[ir.Value]) -> ir.Value:
        point = indices[len(batch) :]
        for n, axis in enumerate(axes):
            coordinate = build.extract(coordinates, [*indices[: len(batch)], build.scalar(n, "index")])
            point[axis] = build.convert(coordinate, "index")
        return build.extract(source, point)

    (full,) = _generate(build.empty(shape, type_of(source)), element)
    return [tensors.reshape(full, shape_of(op.result))]


def _tiling(op: ir.Operation, packed: ir.Value) -> tuple[list[int], list[int]]:
    """For a pack or an unpack: the packed axes in plain order, and the plain shape with its padding."""
    tiled, shape = integers(op, "inner_dims_pos"), shape_of(packed)
    rank = len(shape) - len(tiled)
    outer = ("outer_dims_perm" in op.attributes and integers(op, "outer_dims_perm")) or list(range(rank))
    groups = [
        [outer.index(axis)] + ([rank + tiled.index(axis)] if axis in tiled else []) for axis in range(rank)
    ]
    return [axis for group in groups for axis in group], [
        math.prod(shape[axis] for axis in x) for x in groups
    ]


def _pack(op: ir.Operation) -> list[ir.Value]:
    (order, padded), source = _tiling(op, op.result), op.operands[0]
    if any(extra := [full - size for full, size in zip(padded, shape_of(source), strict=True)]):
        source = tensors.pad(source, [0] * len(extra), extra, op.operands[2])
    split = tensors.reshape(source, [shape_of(op.result)[axis] for axis in order])
    return [tensors.transpose(split, [order.index(axis) for axis in range(len(order))])]


def _unpack(op: ir.Operation) -> list[ir.Value]:
    order, padded = _tiling(op, op.operands[0])
    plain = tensors.reshape(tensors.transpose(op.operands[0], order), padded)
    return [tensors.extract_slice(plain, [0] * len(padded), shape_of(op.result))]


def _assert(op: ir.Operation) -> list[ir.Value]:
    hold_assertions([op])
    return []


def _reshape(op: ir.Operation) -> list[ir.Value]:
    return [tensors.reshape(op.operands[0], shape_of(op.result))]


_EXPANSIONS: dict[str, Callable[[ir.Operation], list[ir.Value]]] = {
    "cf.assert": _assert,
    "linalg.pack": _pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": _unpack,
    "tensor.bitcast": _elementwise,
    "tensor.cast": _reshape,
    "tensor.extract_slice": _dynamic_slice,
    "tensor.from_elements": _from_elements,
    "tensor.gather": _gather,
    "tensor.generate": _from_region,
    "tensor.insert": _insert,
    "tensor.reshape": _reshape,
    "tensor.splat": lambda op: [build.fill(shape_of(op.result), op.operands[0])],
}


def _inline_calls(function: ir.Operation, functions: dict[str, ir.Operation]) -> None:
    """The ops of each kept call are marked as one group, which nothing else may join."""
    calls = (op for op in top_level_ops(function) if op.name == "func.call")
    for number, call in enumerate(calls):
        callee = functions[call.attributes["callee"].value]
        if not callee.regions[0].blocks:
            continue
        with replacing(call) as replace:
            values = dict(zip(arguments_of(callee), call.operands, strict=True))
            for op in clone_ops(top_level_ops(callee), values):
                # Calls at many places may share a callee.
                relocate(op, call.location)
                if KEPT in callee.attributes and op.name == "linalg.generic":
                    set_text(op, KEPT, f"{text(callee, KEPT)}#{number}")
            replace(*(values[value] for value in returned_values(callee)))


def _problems(function: ir.Operation) -> list[str]:
    signature = [*arguments_of(function), *returned_values(function)]
    reasons = (
        [] if all(map(is_tensor, signature)) else [(function, "an argument or a result is not a tensor")]
    )
    reasons += [(function, reason) for value in signature if (reason := _type_problem(value.type))]
    for top in top_level_ops(function):
        for op in nested_ops(top):
            if op.name == "affine.apply" and not _is_linear(op.attributes["map"].value.results[0]):
                reasons.append((op, "affine.apply multiplies or divides by a symbol"))
            allowed = op.name in BODY_OPS and (op != top or not len(op.regions))
            if not (allowed or (op == top and op.name in _TENSOR_OPS)):
                place = " outside a linalg op" if op.name in BODY_OPS else ""
                reasons.append((op, f"{op.name} cannot be compiled{place}"))
            reasons += [
                (op, reason)
                for value in op.results
                if (reason := _type_problem(value.type)) and is_used(value)
            ]
        if (generic := Generic.of(top)) and (reason := _output_problem(generic)):
            reasons.append((top, reason))
        if top.name == "tensor.insert_slice" and build.DYNAMIC in integers(top, "static_strides"):
            reasons.append((top, "tensor.insert_slice has strides that are not constant"))
        if top.name == "tensor.pad" and len(top.operands) > 1:
            reasons.append((top, "tensor.pad has amounts that are not constant"))
    return [f"{describe_location(op.location)}: {reason}" for op, reason in reasons]


def _is_linear(expr: ir.AffineExpr) -> bool:
    if not isinstance(expr, ir.AffineBinaryExpr):
        return True
    is_scaling = isinstance(expr, ir.AffineAddExpr) or isinstance(expr.rhs, ir.AffineConstantExpr)
    return is_scaling and _is_linear(expr.lhs) and _is_linear(expr.rhs)


@remembered
def _type_problem(type_: ir.Type) -> str | None:
    if isinstance(type_, ir.RankedTensorType) and not type_.has_static_shape:
        return f"{type_} has a dynamic shape"
    try:
        dtype_of(element_name(type_))
    except CompileError as error:
        return str(error)
    return None


def _output_problem(generic: Generic) -> str | None:
    """Each output element is computed by one invocation, so no two points of the loops may be one element."""
    outputs = generic.loop_numbers[generic.first_output :]
    for loops, result in zip(outputs, generic.op.results, strict=True):
        moving = [loop for loop, size in zip(loops, shape_of(result), strict=True) if size != 1]
        kept = {loop for loop in outputs[0] if loop is not None and generic.extents[loop] != 1}
        if len(set(moving)) != len(moving) or set(moving) != kept:
            return "linalg.generic has an output map that is not a permutation of its parallel loops"
    return None
