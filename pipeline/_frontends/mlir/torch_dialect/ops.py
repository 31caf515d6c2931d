"""Reads an op of the torch dialect as a `Call`, and replaces it by that call's linalg.

- With static shapes, it is lowered at once.
- With `?` that gets a range or is measured, it is deferred: a `pending.call` records it until its sizes
  are formulas.
- With `?` that stays, only a pointwise op or a quantize is lowered here. torch-mlir gets the others.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.aten import TAKING_POSITIONS, selection
from pipeline._frontends.aten.call import Call, Weight
from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.dialects.broadcasts import assert_equal_sizes
from pipeline._frontends.mlir.torch_dialect.composites import FAMILIES, lower_call
from pipeline._frontends.mlir.torch_dialect.shapes import POINTWISE_FAMILIES, SHAPE_RULES
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    RUN_TIME,
    builtin_type,
    constant_op,
    constant_value,
    element_name,
    from_builtin,
    has_known_type,
    is_dynamic,
    is_vtensor,
    literal,
    shape_and_dtype,
    to_builtin,
    torch_name,
)
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build
from pipeline_ir.dtypes import DType, dtype_of
from pipeline_ir.editing import before, replace_op
from pipeline_ir.tensors import cast
from pipeline_ir.traversal import is_used, producer, users

# The shape, with -1 for a `?`, and the type of a result.
DeclaredType = tuple[Shape, DType]
# Gives a vtensor for each result that is used.
_Lowering = Callable[[ir.Operation], Sequence[ir.Value | None]]

NUMBERS = {"!torch.int": "i64", "!torch.float": "f64", "!torch.bool": "i1"}
# The operands that give the elements of a result, and so are not measured.
_ELEMENTS = ("a", "fill_value", "s", "value")


def call_name(name: str) -> str:
    """`sum` for `aten.sum.dim_IntList`. An op from outside PyTorch's core keeps its namespace."""
    namespace, op, *_ = name.split(".")
    return op if namespace in ("aten", "prim", "prims") else f"{namespace}.{op}"


def family_of(name: str) -> str:
    return FAMILIES.get(call_name(name), call_name(name))


def results_of(op: ir.Operation) -> list[ir.Value]:
    """Where an op gives a list of tensors, they are the results of the op that unpacks it."""
    if len(op.results) == 1 and [user.name for user in users(op.result)] == ["torch.prim.ListUnpack"]:
        return list(users(op.result)[0].results)
    return list(op.results)


def operands_of(op: ir.Operation) -> list[ir.Value]:
    """With the items of a list in its place."""
    lists = ((operand, producer(operand, "torch.prim.ListConstruct")) for operand in op.operands)
    return [item for operand, listed in lists for item in (listed.operands if listed else [operand])]


def is_static(op: ir.Operation) -> bool:
    """Whether all its sizes and options are known."""
    return not any(map(is_dynamic, results_of(op))) and not any(
        is_dynamic(operand) if is_vtensor(operand.type) else constant_value(operand) is RUN_TIME
        for operand in operands_of(op)
    )


def own_lowering(op: ir.Operation, *, stays_dynamic: bool) -> _Lowering | None:
    """None for an op that is left to torch-mlir."""
    name = torch_name(op)
    if name not in OPERAND_NAMES or len(op.operands) < len(OPERAND_NAMES[name]):
        return None
    if not all(map(has_known_type, results_of(op))):
        return None
    others = (operand for operand in operands_of(op) if not has_known_type(operand))
    numbers = [operand for operand in others if constant_value(operand) is RUN_TIME]
    if not numbers and (is_static(op) or _is_cast_of_any_size(op)) and not _measures(op):
        return _lower
    are_integers = all(str(number.type) == "!torch.int" for number in numbers)
    is_shaped = family_of(name) not in POINTWISE_FAMILIES or all(map(is_size, numbers))
    if are_integers and is_shaped and not stays_dynamic and family_of(name) in SHAPE_RULES:
        return _defer
    are_numbers = all(str(number.type) in NUMBERS for number in numbers)
    is_pointwise = are_numbers and family_of(name) in POINTWISE_FAMILIES
    return _lower_pointwise if is_pointwise and 0 not in shape_and_dtype(op.result)[0] else None


def _measures(op: ir.Operation) -> bool:
    """Whether it counts a mask's elements, even if its type says what it must find."""
    family = family_of(torch_name(op))
    indices = operands_of(op)[1:] if family in ("index", "index_put") else []
    tensors = [index for index in indices if has_known_type(index)][: -1 if family == "index_put" else None]
    has_mask = any(element_name(index) in ("i1", "ui8") for index in tensors)
    is_one_write = family == "masked_scatter" or (family == "index_put" and len(tensors) == 1)
    return (has_mask or family in selection.LOWERINGS) and not is_one_write


def hide_measuring_ops(module: ir.Module) -> None:
    """As ops that torch-mlir does not know. It would infer the shape of `x[mask]` as for integer indices."""
    for op in [op for op in module_ops(module) if op.name.startswith("torch.aten.") and _measures(op)]:
        with before(op):
            name = {"name": ir.StringAttr.get(op.name)}
            replace_op(
                op, *ir.Operation.create("torch.operator", op.results.types, list(op.operands), name).results
            )


def _is_cast_of_any_size(op: ir.Operation) -> bool:
    """Whether it quantizes or dequantizes per tensor, or per channel of a static axis."""
    name = call_name(torch_name(op))
    if not name.startswith("quantized_decomposed.") or any(map(is_dynamic, op.operands[1:])):
        return False
    shape = shape_and_dtype(op.result)[0]
    if not has_known_type(op.operands[0]) or shape_and_dtype(op.operands[0])[0] != shape:
        return False
    return shape[constant_value(op.operands[3])] >= 0 if name.endswith("_channel") else "_per_tensor" in name


def is_size(number: ir.Value) -> bool:
    """Whether it follows from sizes alone, and not from a tensor's elements."""
    op = producer(number)
    return op is not None and (op.name == "torch.aten.size.int" or all(map(is_size, op.operands)))


def lower_aten_ops(module: ir.Module, *, stays_dynamic: bool) -> None:
    named = [op for op in module_ops(module) if torch_name(op) in OPERAND_NAMES]
    # Constants overflow as they would at run time, without a warning.
    with np.errstate(all="ignore"):
        for op in named:
            if lowering := own_lowering(op, stays_dynamic=stays_dynamic):
                try:
                    with before(op):
                        results = lowering(op)
                except (CompileError, ModelError) as error:
                    pending.refuse(op, f"{torch_name(op)}: {error}")
                else:
                    replace_call(op, results)


def replace_call(op: ir.Operation, results: Sequence[ir.Value | None]) -> None:
    for old, new in zip(results_of(op), results, strict=True):
        if new is not None:
            old.replace_all_uses_with(new)
    for unpack in [user for result in op.results for user in users(result)]:
        unpack.erase()
    op.erase()


def read_operands(operands: Sequence[ir.Value], computed: Callable[[ir.Value], Any]) -> list[Any]:
    """Options as Python values. `computed` gives what stands for a tensor or a size."""

    def read(operand: ir.Value) -> Any:
        if listed := producer(operand, "torch.prim.ListConstruct"):
            return list(map(read, listed.operands))
        is_computed = is_vtensor(operand.type) or constant_value(operand) is RUN_TIME
        return computed(operand) if is_computed else constant_value(operand)

    return list(map(read, operands))


def tensor_of(vtensor: ir.Value) -> Tensor:
    (shape, dtype), is_constant = shape_and_dtype(vtensor), constant_op(vtensor)
    if is_constant and set(shape) <= {1}:
        return constant(constant_value(vtensor))
    crossing = producer(vtensor, "torch_c.from_builtin_tensor")
    value = crossing.operands[0] if crossing else to_builtin(vtensor)
    return Weight(value, dtype, partial(constant_value, vtensor)) if is_constant else Tensor(value, dtype)


def _lower(op: ir.Operation) -> list[ir.Value | None]:
    olds = results_of(op)
    operands = read_operands(list(op.operands), tensor_of)
    tensors = _results(torch_name(op), operands, list(map(shape_and_dtype, olds)))

    def vtensor(old: ir.Value, new: Tensor | CompileError) -> ir.Value:
        if isinstance(new, CompileError):
            raise new
        if new.array is not None and new.size <= 1:
            return literal(new.array)
        # A weight that is passed through stays a constant to the casts that read it.
        crossing = producer(new.value, "torch_c.to_builtin_tensor")
        is_passed = crossing is not None and crossing.operands[0].type == old.type
        return crossing.operands[0] if crossing and is_passed else from_builtin(new.value, old.type)

    return [vtensor(old, new) if is_used(old) else None for old, new in zip(olds, tensors, strict=True)]


def _lower_pointwise(op: ir.Operation) -> list[ir.Value | None]:
    """Its tensors may have `?`, and its numbers may be computed at run time."""
    name = torch_name(op)
    operands = read_operands(list(op.operands)[: len(OPERAND_NAMES[name])], tensor_or_number)
    assert_equal_sizes([operand.value for operand in operands if isinstance(operand, Tensor)])
    result = lower_call(_call(name, operands, shape_and_dtype(op.result)))
    return [from_builtin(cast(result.value, builtin_type(op.result.type).shape), op.result.type)]


def _call(name: str, operands: Sequence[Any], declared: DeclaredType, size_name: str = "") -> Call:
    arguments = dict(zip(OPERAND_NAMES[name], operands, strict=False))
    return Call(call_name(name), arguments, *declared, size_name).from_the_front()


def tensor_or_number(operand: ir.Value) -> Tensor:
    """A number that is computed at run time becomes a tensor of rank zero."""
    if is_vtensor(operand.type):
        return tensor_of(operand)
    number = builtin_number(operand)
    return Tensor(build.generate([], number.type, lambda _: number), dtype_of(number.type))


def builtin_number(number: ir.Value) -> ir.Value:
    element = NUMBERS[str(number.type)]
    return build.create(f"torch_c.to_{element}", build.as_type(element), [number])


def _results(
    name: str, operands: Sequence[Any], declared: Sequence[DeclaredType], size_name: str = ""
) -> list[Any]:
    """A result that is refused only once it is asked for is that error."""
    if all(0 in sizes and -1 not in sizes for sizes, _ in declared):
        return [full(sizes, 0, element) for sizes, element in declared]
    call = _call(name, operands, declared[0], size_name)
    rule = SHAPE_RULES[family_of(name)] if -1 in call.shape else None
    if rule:
        call = replace(call, shape=rule(call))
    results = lower_call(call)
    found = [results] if isinstance(results, Tensor) else results
    return [
        result
        if isinstance(result, CompileError)
        else _as_declared(reshape(result, call.shape) if rule else result, *own)
        for result, own in zip(found, declared, strict=False)
    ]


def _as_declared(result: Tensor, shape: Shape, dtype: DType) -> Tensor:
    result = arithmetic.cast(result, dtype)
    if -1 not in shape:
        return reshape(result, shape)
    if len(shape) != result.rank:
        raise ModelError(f"its result has the rank {result.rank}, not {len(shape)}")
    pairs = zip(result.shape, shape, strict=True)
    return reshape(result, [size if given == -1 else agree(size, given) for size, given in pairs])


def _defer(op: ir.Operation) -> list[ir.Value | None]:
    """One op on builtin types that records the call, to be lowered once its sizes are formulas."""
    operands: list[ir.Value] = []

    named = dict(zip(OPERAND_NAMES[torch_name(op)], op.operands, strict=False))
    takes_any = family_of(torch_name(op)) in TAKING_POSITIONS
    on_device = [x for key, x in named.items() if takes_any or key in _ELEMENTS]

    def passed(operand: ir.Value) -> dict[str, Any]:
        if is_vtensor(operand.type):
            operands.append(to_builtin(operand))
            return {"operand": len(operands) - 1, "type": element_name(operand)}
        if operand in on_device and not is_size(operand):
            operands.append(tensor_or_number(operand).value)
            return {"operand": len(operands) - 1, "type": "si64"}
        operands.append(build.create("torch_c.to_i64", build.as_type("i64"), [operand]))
        return {"operand": len(operands) - 1}

    olds = results_of(op)
    declared = [(shape_and_dtype(old)[0], element_name(old)) for old in olds]
    record = json.dumps([torch_name(op), read_operands(list(op.operands), passed), declared])
    types = [builtin_type(old.type) for old in olds]
    deferred = ir.Operation.create(pending.DEFERRED, types, operands, {"call": ir.StringAttr.get(record)})
    return [from_builtin(new, old.type) for old, new in zip(olds, deferred.results, strict=True)]


def lower_deferred(op: ir.Operation, operands: Sequence[Any], size_name: str) -> list[Tensor]:
    """`operands` has a signless tensor, or a size, for each of the op's."""

    def restored(record: dict[str, Any]) -> Any:
        given = operands[record["operand"]]
        if "type" not in record:
            return given
        dtype = dtype_of(record["type"])
        return given if given.dtype == dtype else given.alike(given.padded, dtype)

    name, arguments, declared = json.loads(op.attributes["call"].value, object_hook=restored)
    types = [(tuple(shape), dtype_of(element)) for shape, element in declared]
    try:
        with np.errstate(all="ignore"):
            results = _results(name, arguments, types, size_name)
        for old, new in zip(op.results, results, strict=True):
            if isinstance(new, CompileError) and is_used(old):
                raise new
    except (CompileError, ModelError) as error:
        raise type(error)(f"{name}: {error}") from None
    return results
