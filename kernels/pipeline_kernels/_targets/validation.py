"""What the kernels count on in a target. Every `Target` is checked as it is made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from pipeline_ir.spelling import no_such

if TYPE_CHECKING:
    from pipeline_kernels._targets.target import Target

FEATURES = frozenset({
    "int8", "int16", "int64", "float16", "float64", "storage8", "storage16", "int8_dot", "subgroup_shuffle",
    "subgroup_arithmetic", "preserve_infinity", "round_float16", "exact_float16", "exact_division",
    "long_loops", "vulkan_memory_model", "cooperative_matrix", "matrix_attention",
})  # fmt: skip
# The longest side of a linear's tile, and its most elements.
MAX_SIDE, MAX_TILE = 64, 512

_PREREQUISITES = {
    "round_float16": "float16",
    "exact_float16": "round_float16",
    "cooperative_matrix": "vulkan_memory_model",
    "matrix_attention": "cooperative_matrix",
}
_UNPACKINGS = ("shifts", "bytes", "halves", "mantissa")
_KINDS = {bool: "true or false", int: "a whole number", str: "a string"}
_MOST = (1 << 32) - 1
_RANGES = {
    "subgroup": (1, 128),
    "max_workgroup_size": (32, _MOST),
    "max_subgroups": (1, _MOST),
    "max_shared_memory": (1024, _MOST),
    "max_bindings": (4, _MOST),
    # Kernels index a binding in 32 bits.
    "max_buffer_bytes": (16, 1 << 30),
    "max_loop_steps": (1024, 1 << 30),
    "workgroup": (1, _MOST),
    "registers": (16, _MOST),
    "max_registers": (16, _MOST),
    "parallelism": (1, _MOST),
    "vector_rows": (0, MAX_SIDE),
    "simd_lanes": (0, 128),
}
# Each may be no more than the other.
_AT_MOST = {
    "subgroup": "max_workgroup_size",
    "workgroup": "max_workgroup_size",
    "simd_lanes": "max_workgroup_size",
    "registers": "max_registers",
}


def converted(value: Any, hint: Any, name: str) -> Any:
    """With lists and dicts, as from JSON, in the types of the annotation. Raises a `ValueError`."""
    container, items = get_origin(hint), get_args(hint)
    if container in (tuple, frozenset):
        length = len(items) if container is tuple and items[-1] is not ... else None
        kinds = (list, tuple, Set) if container is frozenset else (list, tuple)
        if not isinstance(value, kinds) or length not in (None, len(value)):
            raise ValueError(f"{name} must be a list{f' of {length}' if length else ''}, not {value!r}")
        return container(converted(item, items[0], f"each of {name}") for item in value)
    if hint in _KINDS:
        if type(value) is not hint:
            raise ValueError(f"{name} must be {_KINDS[hint]}, not {value!r}")
        return value
    hints, fields = get_type_hints(hint), vars(value) if isinstance(value, hint) else value
    if not isinstance(fields, Mapping) or fields.keys() != hints.keys():
        raise ValueError(f"{name} must have the fields {', '.join(hints)}, and not be {value!r}")
    return hint(**{field: converted(fields[field], hints[field], f"a matrix's {field}") for field in hints})


def problems(target: Target) -> Iterator[str]:
    """Each relies on the absence of those before it."""
    if not target.name or not target.name.isprintable():
        yield "its name must be one line of text"
    yield from (no_such("feature", name, sorted(FEATURES)) for name in sorted(target.features - FEATURES))
    if target.unpacking not in _UNPACKINGS:
        yield no_such("unpacking", target.unpacking, _UNPACKINGS)
    yield from _number_problems(target)
    yield from _feature_problems(target)


def _number_problems(target: Target) -> Iterator[str]:
    fields, (rows, columns) = vars(target), target.tile
    for name, (least, most) in _RANGES.items():
        if not least <= fields[name] <= most:
            bound = f"at least {least:,}" if fields[name] < least else f"at most {most:,}"
            yield f"{name} must be {bound}, not {fields[name]:,}"
    if not all(0 < count <= _MOST for count in target.max_workgroup_count):
        yield f"each of max_workgroup_count must be from 1 to {_MOST:,}"
    for name in ("subgroup", "workgroup", "simd_lanes"):
        if fields[name].bit_count() > 1:
            yield f"{name} must be a power of two, not {fields[name]}"
    for name, limit in _AT_MOST.items():
        if fields[name] > fields[limit]:
            yield f"{name} is {fields[name]:,}, which is more than {limit}, {fields[limit]:,}"
    if not all(0 < side <= MAX_SIDE for side in target.tile) or rows * columns > MAX_TILE:
        yield f"a tile has sides of 1 to {MAX_SIDE}, and up to {MAX_TILE} elements, not {rows}×{columns}"
    if rows * columns > target.max_registers:
        yield f"the sums of a tile of {rows}×{columns} do not fit in max_registers, {target.max_registers}"
    for matrix in target.matrices:
        if matrix.operand not in ("i8", "f16"):
            yield f'the operand of a matrix is "i8" or "f16", not {matrix.operand!r}'
        if not all(0 < side <= 256 for side in (matrix.rows, matrix.columns, matrix.depth)):
            yield f"a matrix has sides of 1 to 256, not {matrix.rows}×{matrix.columns}×{matrix.depth}"


def _feature_problems(target: Target) -> Iterator[str]:
    needs = [(name, needed) for name, needed in _PREREQUISITES.items() if name in target.features]
    needs += [(f"a subgroup of {target.subgroup}", "subgroup_shuffle")] * (target.subgroup > 1)
    needs += [("half_products", "float16")] * target.half_products
    for matrix in target.matrices:
        needs += [
            ("a matrix", "cooperative_matrix"),
            (f"a matrix of {matrix.operand}", matrix.operand_feature),
        ]
    yield from (f"{what} needs the feature {name}" for what, name in needs if name not in target.features)
    if target.matrices and target.subgroup == 1:
        yield "a matrix needs a subgroup of more than 1"
