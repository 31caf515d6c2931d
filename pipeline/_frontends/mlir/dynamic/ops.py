"""Rebuilds each op of a function with `?` from the tensor ops, which know ranges."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dynamic import integers
from pipeline._frontends.mlir.dynamic.values import Known, Values, known_from, with_element
from pipeline._frontends.mlir.pending import size_name
from pipeline._frontends.mlir.stablehlo.walk import lower_waiting
from pipeline._frontends.mlir.torch_dialect.ops import lower_deferred
from pipeline._tensor_ops import movement, norms
from pipeline._tensor_ops.arithmetic import compare, where
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import elements_of, sizes_from
from pipeline._tensor_ops.computed_slices import as_offset, every, written_at
from pipeline._tensor_ops.conditions import agree, require_at_most
from pipeline._tensor_ops.loops import Access, as_read, extents_of_loops
from pipeline._tensor_ops.masks import mask_body
from pipeline._tensor_ops.relayout import with_extents
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir import build
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before, clone_ops, replace_op
from pipeline_ir.opaque import WITH_RANGES, is_opaque
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import Dim, RangeError, is_ranged, most, padded_shape
from pipeline_ir.sizes.dynamic import reassociation
from pipeline_ir.structured import Structured, is_linalg
from pipeline_ir.traversal import (
    arguments_of,
    captured_values,
    dependencies,
    is_used,
    nested_ops,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import is_tensor, type_of

_REFUSAL = "it cannot take a range of sizes"


def rebuild(op: ir.Operation, values: Values) -> Sequence[Known]:
    """The op's new results: a size where that is all it computes, and a plain copy where it has no range."""
    if op.name == pending.DEFERRED:
        operands = [values.tensor(x) if is_tensor(x) else values.size(x) for x in op.operands]
        return [signless(result) for result in lower_deferred(op, operands, size_name(op))]
    if pending.is_deferred(op):
        return [signless(x) if isinstance(x, Tensor) else x for x in lower_waiting(op, values.get)]
    if op.name == "cf.assert" and values.is_size(op.operands[0]):
        integers.require(op, values)
        return []
    if len(op.results) == 1 and (size := integers.as_size(op, values)) is not None:
        return [size]
    if op.name in _ON_SIZES and (known := _ON_SIZES[op.name](op, values)) is not None:
        return [known]
    tensors = [value for value in (*dependencies(op), *op.results) if is_tensor(value)]
    if all(value.type.has_static_shape for value in tensors) and not any(
        values.tensor(x).is_ranged for x in tensors if x in values
    ):
        (copy,) = clone_ops([op], {value: values.value(value) for value in dependencies(op)})
        return list(map(known_from, copy.results))
    if op.name in _ON_TENSORS:
        return [_ON_TENSORS[op.name](op, values)]
    if is_linalg(op):
        return _loops(Structured(op), values)
    if op.name.startswith(("arith.", "math.", "quant.")) or op.name == "tensor.bitcast":
        return [_elementwise(op, values)]
    if is_opaque(op):
        raise RangeError(f"it {WITH_RANGES}")
    raise RangeError(_REFUSAL)


def signless(x: Tensor) -> Tensor:
    """The old function's integer types have no sign, so its ops expect none."""
    return x.viewed(x.dtype.name[1:]) if isinstance(x, Tensor) and x.dtype.kind == "u" else x


def _from_elements(op: ir.Operation, values: Values) -> Known | None:
    if not all(map(values.is_size, op.operands)):
        return None
    sizes = np.array(list(map(values.size, op.operands)), object).reshape(op.result.type.shape)
    return constant(sizes, dtype_of(op.result.type.element_type))


def _known_element(op: ir.Operation, values: Values) -> Known | None:
    x, at = values.tensor(op.operands[0]), [values[index] for index in list(op.operands)[1:]]
    if x.known is None or x.dtype != np.int64 or x.is_ranged:
        return None
    is_inside = all(isinstance(i, int) and 0 <= i < n for i, n in zip(at, x.shape, strict=True))
    return x.known.item(*map(values.size, list(op.operands)[1:])) if is_inside else None


def _small_integers(op: ir.Operation, _: Values) -> Known | None:
    """A short constant of i64 may be a shape, so its numbers stay known."""
    is_small = is_tensor(op.result) and op.result.type.rank <= 1 and type_of(op.result) in ("i64", "index")
    return constant(read_constant(op.result), np.int64) if is_small else None


def _result_shape(op: ir.Operation, values: Values) -> list[int]:
    operands = iter(list(op.operands)[op.name == "tensor.splat" :])
    return [values.size(next(operands)) if size == build.DYNAMIC else size for size in op.result.type.shape]


def _filled(shape: Sequence[int], filler: ir.Value, values: Values) -> Tensor:
    dtype, number = dtype_of(filler.type), read_constant(filler)
    if number is not None:
        return full(shape, number, dtype)
    return Tensor(build.fill(padded_shape(shape), values.value(filler)), dtype, shape)


def _fill(op: ir.Operation, values: Values) -> Known:
    if op.operands[0].type != op.result.type.element_type:
        return _loops(Structured(op), values)[0]
    return _filled(values.tensor(op.operands[1]).shape, op.operands[0], values)


def _reshape(op: ir.Operation, values: Values) -> Tensor:
    x = values.tensor(op.operands[0])
    if op.name == "tensor.collapse_shape":
        shape = [math.prod(x.shape[axis] for axis in group) for group in reassociation(op)]
    elif op.name == "tensor.expand_shape":
        shape = values.mixed_list(op, "static_output_shape", 1)
    elif op.name == "tensor.cast":
        axes = zip(x.shape, op.result.type.shape, strict=True)
        shape = [own if given == build.DYNAMIC else agree(own, given) for own, given in axes]
    else:
        shape = sizes_from(elements_of(values.tensor(op.operands[1])), size_name(op), most=most(x.size))
    return movement.reshape(x, shape)


def _slice_lists(
    op: ir.Operation, whole: Tensor, values: Values, first_segment: int
) -> tuple[list[Dim | Tensor], list[Dim], list[Dim]]:
    lengths = values.mixed_list(op, "static_sizes", first_segment + 1, whole.shape)
    return (
        values.offsets(op, first_segment),
        lengths,
        values.mixed_list(op, "static_strides", first_segment + 2),
    )


def _extract_slice(op: ir.Operation, values: Values) -> Tensor:
    x = values.tensor(op.operands[0])
    for axis, (start, length, step) in enumerate(zip(*_slice_lists(op, x, values, 1), strict=True)):
        if isinstance(start, Tensor):
            x = every(x, axis, start, constant(step), length)
            continue
        require_at_most(start + (length - 1) * step, x.shape[axis] - 1, "a slice ends past its tensor")
        x = movement.strided(x, {axis: movement.Stride(start, length, int(step))})
    kept = iter(
        size for size, given in zip(x.shape, op.attributes["static_sizes"], strict=True) if given != 1
    )
    return movement.reshape(x, [1 if size == 1 else next(kept) for size in op.result.type.shape])


def _insert_slice(op: ir.Operation, values: Values) -> Tensor:
    source, whole = values.tensor(op.operands[0]), values.tensor(op.operands[1])
    starts, lengths, steps = _slice_lists(op, whole, values, 2)
    if set(steps) - {1}:
        raise RangeError(f"with strides, {_REFUSAL}")
    source, axes = movement.reshape(source, lengths), list(zip(starts, lengths, whole.shape, strict=True))
    is_box = all(not is_ranged([length]) or (start, length) == (0, size) for start, length, size in axes)
    if is_box and any(isinstance(start, Tensor) for start in starts):
        offsets = [as_offset(start) for start in starts]
        for offset, length, size in zip(offsets, lengths, whole.shape, strict=True):
            if is_ranged([size]) and size != length:
                require(compare("le", offset, size - length), "a slice ends past its tensor")
        return written_at(source, whole, offsets)
    ahead = values.mixed_list(op, "static_offsets", 2, whole.shape)
    rest = [size - start - length for size, start, length in zip(whole.shape, ahead, lengths, strict=True)]
    inside = movement.pad(full(lengths, True, np.bool_), ahead, rest)
    return where(inside, movement.pad(source, ahead, rest), whole)


def _pad(op: ir.Operation, values: Values) -> Tensor:
    if (filler := read_constant(returned_values(op)[0])) is None:
        raise RangeError(f"with a filler that is not constant, {_REFUSAL}")
    low, high = values.mixed_list(op, "static_low", 1), values.mixed_list(op, "static_high", 2)
    return movement.pad(values.tensor(op.operands[0]), low, high, filler.item())


def _elementwise(op: ir.Operation, values: Values) -> Known:
    tensors = [values.tensor(operand) for operand in op.operands if is_tensor(operand)]
    shape = [
        functools.reduce(agree, sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)
    ]
    extents = extents_of_loops(shape, [(tensor, range(tensor.rank)) for tensor in tensors])
    operands = [
        with_element(with_extents(values.tensor(x), extents).padded, x.type.element_type)
        if is_tensor(x)
        else values.value(x)
        for x in op.operands
    ]
    type_ = build.tensor_type(padded_shape(extents), op.result.type.element_type)
    return known_from(build.create(op.name, type_, operands, build.attributes_of(op)), extents)


def _loops(op: Structured, values: Values) -> list[Known]:
    """Any linalg op, as a generic with the same body that loops over the padded shapes."""
    accesses: list[Access] = [
        (values.tensor(x), at) for x, at in zip(op.operands, op.indices, strict=True) if is_tensor(x)
    ]
    sizes: dict[int, int] = {}
    for tensor, indices in accesses:
        for index, size in zip(indices, tensor.shape, strict=True):
            if isinstance(index, ir.AffineDimExpr):
                sizes[index.position] = agree(sizes.get(index.position, size), size)
    loops = extents_of_loops([sizes[loop] for loop in range(len(sizes))], accesses)
    read = iter([as_read(*access, loops) for access in accesses])
    tensors = [next(read) if is_tensor(operand) else None for operand in op.operands]

    def operand(n: int) -> ir.Value:
        old, tensor = op.operands[n], tensors[n]
        if tensor is None:
            return values.value(old)
        if n >= op.first_output and not is_used(op.body.arguments[min(n, len(op.body.arguments) - 1)]):
            return build.empty(tensor.padded_shape, old.type.element_type)
        return with_element(tensor.padded, old.type.element_type)

    operands, kept = list(map(operand, range(len(tensors)))), op.loop_numbers[op.first_output]
    results = build.generic(
        operands[: op.first_output],
        operands[op.first_output :],
        op.maps,
        lambda *arguments: _copy_body(op.op, arguments, values),
        ["parallel" if loop in kept else "reduction" for loop in range(len(loops))],
    )
    mask_body(results[0].owner.operation, loops)
    outputs = zip(results, tensors[op.first_output :], strict=True)
    return [known_from(result, like.extents) for result, like in outputs if like]


def _generate(op: ir.Operation, values: Values) -> Known:
    shape, element = _result_shape(op, values), op.result.type.element_type
    result = build.generate(padded_shape(shape), element, lambda at: _copy_body(op, at, values)[0])
    mask_body(result.owner.operation, shape)
    return known_from(result, shape)


def _copy_body(op: ir.Operation, arguments: Sequence[ir.Value], values: Values) -> list[ir.Value]:
    """Clones an op's body at the insertion point, where it reads the new tensors. Returns what it yields."""
    mapping = dict(zip(arguments_of(op), arguments, strict=False))
    mapping |= {value: values.value(value) for value in captured_values(op) if not is_tensor(value)}
    for copy in (x for clone in clone_ops(top_level_ops(op), mapping) for x in nested_ops(clone)):
        if any(is_tensor(operand) for operand in copy.operands):
            with before(copy):
                new = _read_in_body(copy, values.tensor(copy.operands[0]))
            mapping = {old: new if value == copy.result else value for old, value in mapping.items()}
            replace_op(copy, new)
    return [mapping[value] for value in returned_values(op)]


def _read_in_body(op: ir.Operation, x: Tensor) -> ir.Value:
    if op.name == "tensor.extract":
        return build.convert(x.at(*map(Scalar, list(op.operands)[1:])).value, op.result.type)
    if op.name != "tensor.dim" or (axis := read_constant(op.operands[1])) is None:
        raise RangeError(f"with {op.name} in its body, {_REFUSAL}")
    return size_value(x.shape[int(axis)])


def _extract(op: ir.Operation, values: Values) -> ir.Value:
    """In a generic of rank 0, since the check of its index has to run in a kernel."""
    x, at = values.tensor(op.operands[0]), list(map(values.value, list(op.operands)[1:]))
    element = build.generate([], x.padded.type.element_type, lambda _: x.at(*map(Scalar, at)).value)
    return build.extract(element, [])


def _empty(op: ir.Operation, values: Values) -> Known | None:
    element = op.result.type.element_type
    storage = getattr(element, "storage_type", element)
    return full(_result_shape(op, values), 0, dtype_of(storage)) if len(op.operands) else None


_Rule = Callable[[ir.Operation, Values], Known | None]
# These are tried first, whatever their operands' shapes.
_ON_SIZES: dict[str, _Rule] = {
    "arith.constant": _small_integers,
    "tensor.dim": lambda op, values: values.tensor(op.operands[0]).shape[values.size(op.operands[1])],
    "tensor.empty": _empty,
    "tensor.extract": _known_element,
    "tensor.from_elements": _from_elements,
}
_ON_TENSORS: dict[str, Callable[[ir.Operation, Values], Known]] = {
    **{f"tensor.{name}": _reshape for name in ("cast", "collapse_shape", "expand_shape", "reshape")},
    "linalg.fill": _fill,
    "linalg.softmax": lambda op, values: norms.softmax(
        values.tensor(op.operands[0]), op.attributes["dimension"].value
    ),
    "linalg.transpose": lambda op, values: movement.transpose(
        values.tensor(op.operands[0]), list(op.attributes["permutation"])
    ),
    "tensor.concat": lambda op, values: movement.concat(
        list(map(values.tensor, op.operands)), op.attributes["dim"].value
    ),
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.generate": _generate,
    "tensor.insert_slice": _insert_slice,
    "tensor.pad": _pad,
    "tensor.splat": lambda op, values: _filled(_result_shape(op, values), op.operands[0], values),
}
