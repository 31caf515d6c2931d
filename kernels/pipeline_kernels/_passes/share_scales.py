"""Dispatches that differ only in scales and zero points read those from memory, and so share a kernel."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.constants import make_constant
from pipeline_ir.control import graphs
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before, move_to_front, replace_op
from pipeline_ir.traversal import body_of, functions_by_name, nested_ops, producer, top_level_ops, users
from pipeline_ir.values import is_tensor, type_of
from pipeline_kernels._codegen.wide import WORD_RANGE
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import add_operands, callee_name, calls_in
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import identity

_READERS = {"f32": ("arith.mulf", "arith.divf", "arith.addf", "arith.subf"), "i32": ("arith.muli",)}
# Around a fixed-point multiply, these also read shifts, zero points and the ends of a range of codes.
_FIXED_POINT_READERS = tuple(f"arith.{name}" for name in ("addi", "subi", "shli", "shrsi", "maxsi", "minsi"))
# The type of the table that holds each type of scale.
_TABLES = {"f32": "f32", "i32": "i32", "i64": "i32"}
# The bindings that a dispatch needs besides its tensors': one for each table, and one for its checks.
_MORE_BINDINGS = len(_READERS) + 1


@module_pass(
    needs="Dispatches",
    leaves="Dispatches that differed only in such numbers are identical, and take them as a tensor",
    is_optional=True,
)
def share_scales(module: ir.Module, options: KernelOptions) -> None:
    """Move scales and zero points out of the code and into tables, where layers can then share a shader."""
    functions, by_type = functions_by_name(module), defaultdict(list)
    for call in (call for entry in graphs(module) for call in calls_in(entry)):
        # Tensors that share a binding have their offsets in the code, so no two such layers are identical.
        if len(call.operands) + len(call.results) + _MORE_BINDINGS <= options.target.max_bindings:
            function = functions[callee_name(call)]
            by_type[function.attributes["function_type"]].append((call, function))
    for calls in by_type.values():
        # Comparing is slow, and most models have nothing to share.
        if len({frozenset(map(_value, _scalars(function))) for _, function in calls}) == 1:
            continue
        alike = defaultdict(list)
        for call, function in calls:
            scales = _scales_of(function)
            alike[_identity_without(function, scales)].append((call, function, scales))
        for group in alike.values():
            columns = list(zip(*(map(_value, scales) for *_, scales in group), strict=True))
            varying = [len(set(column)) > 1 for column in columns]
            # Only a device that cannot divide exactly gains from knowing a zero point's range.
            states_ranges = "exact_division" not in options.target.features
            signs = [_byte_signedness(column) if states_ranges else None for column in columns]
            for call, function, scales in group if any(varying) else ():
                _read_from_tables(call, function, dict(compress(zip(scales, signs, strict=True), varying)))


def _byte_signedness(column: Sequence[ir.Attribute]) -> bool | None:
    """Whether some floats are all signed bytes, or all unsigned ones, as zero points are. None if neither."""
    numbers = [number.value for number in column]
    if not all(isinstance(x, float) and x.is_integer() and repr(x) != "-0.0" for x in numbers):
        return None
    if -128 <= min(numbers) <= max(numbers) < 128:
        return True
    return False if 0 <= min(numbers) <= max(numbers) < 256 else None


def _value(constant: ir.Operation) -> ir.Attribute:
    return constant.attributes["value"]


def _scalars(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in top_level_ops(function) if op.name == "arith.constant" and not is_tensor(op.result)]


def _sort_scalars(function: ir.Operation) -> list[ir.Operation]:
    """Puts them first, in the order of their use. Theirs was that of the whole model."""
    scalars = {op.result: op for op in _scalars(function)}
    used = dict.fromkeys(x for op in nested_ops(function) for x in op.operands if x in scalars)
    move_to_front(ordered := [scalars[value] for value in used])
    return ordered


def _scales_of(function: ir.Operation) -> list[ir.Operation]:
    if not any(map(_is_wide_product, nested_ops(function))):
        return [op for op in _sort_scalars(function) if _is_scale(op)]
    _unshare_words(function)
    return [op for op in _sort_scalars(function) if _is_multiplier(op) or _is_scale(op, _FIXED_POINT_READERS)]


def _is_wide_product(op: ir.Operation) -> bool:
    """The heart of a fixed-point multiply."""
    is_product = op.name == "arith.muli" and type_of(op.result) == "i64"
    return is_product and producer(op.operands[0], "arith.extsi", "arith.extui") is not None


def _is_multiplier(op: ir.Operation) -> bool:
    is_word = type_of(op.result) == "i64" and _value(op).value in WORD_RANGE
    return is_word and all(map(_is_wide_product, users(op.result)))


def _unshare_words(function: ir.Operation) -> None:
    """Gives each use a constant of its own, since small integers are often equal in one layer by chance."""
    for op in _scalars(function):
        for use in list(op.result.uses)[1:] if type_of(op.result) == "i32" else ():
            use.owner.operands[use.operand_number] = op.clone(ir.InsertionPoint(op)).result


def _is_scale(op: ir.Operation, more_readers: Sequence[str] = ()) -> bool:
    """Kernels rely on the constants in a contraction, and multiply where a divisor is a power of two."""
    if type_of(op.result) not in _READERS:
        return False
    readers, value = users(op.result), op.attributes["value"].value
    is_divisor = any(reader.name == "arith.divf" for reader in readers)
    return not (is_divisor and abs(math.frexp(value)[0]) in (0, 0.5)) and all(
        reader.name in (*_READERS[type_of(op.result)], *more_readers) and not ROLE.is_on(reader.parent)
        for reader in readers
    )


def _identity_without(function: ir.Operation, scales: list[ir.Operation]) -> object:
    values = list(map(_value, scales))
    for scale in scales:
        scale.attributes["value"] = ir.Attribute.parse(
            f"1{'.0' if type_of(scale.result) == 'f32' else ''} : {scale.result.type}"
        )
    masked = identity(function)
    for scale, value in zip(scales, values, strict=True):
        scale.attributes["value"] = value
    return masked


def _read_from_tables(
    call: ir.Operation, function: ir.Operation, scales: Mapping[ir.Operation, bool | None]
) -> None:
    """A float with a signedness passes through a byte, so that the IR still shows its range."""
    body, operands = body_of(function), list(call.operands)
    tables = {
        element: [op for op in scales if _TABLES[type_of(op.result)] == element] for element in _READERS
    }
    for element, alike in tables.items():
        if not alike:
            continue
        # A constant with one value would go back into the code, so each table ends with two that differ.
        numbers = [*(scale.attributes["value"].value for scale in alike), 0, 1]
        with before(call):
            operands.append(make_constant(np.array(numbers, dtype_of(element))))
        table = body.add_argument(operands[-1].type, function.location)
        for place, scale in enumerate(alike):
            with before(scale):
                value = build.extract(table, [build.index(place)])
                if (signed := scales[scale]) is not None:
                    value = build.convert(build.convert(value, "i8", signed=signed), element, signed=signed)
                replace_op(scale, build.convert(value, scale.result.type))
    types = [operand.type for operand in operands], [result.type for result in call.results]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    add_operands(call, operands[len(call.operands) :])
