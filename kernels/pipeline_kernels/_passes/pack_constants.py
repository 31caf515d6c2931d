"""Constants that take device memory: in as few bits as they need, and in parts that a binding can cover."""

from collections import defaultdict
from functools import partial
from hashlib import sha256

import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import build, tensors
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.constants import make_constant, read_attribute, read_constant
from pipeline_ir.control import graphs
from pipeline_ir.dtypes import bit_width
from pipeline_ir.editing import replacing
from pipeline_ir.traversal import top_level_ops, users
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.constants import is_stored_constant
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.editing import generalize, share_equal_ops

_WORTH_PACKING = 1024


@module_pass(
    needs="Constants folded",
    leaves="Normal form. Each constant is stored once, in its final type, and fits a binding",
)
def pack_constants(module: ir.Module, options: KernelOptions) -> None:
    """Store small codes in fewer bits, share tied tables, and split constants that no binding can cover."""
    # This folds, and so would undo the sharing of tables if it came after.
    generalize(module)
    for entry in graphs(module):
        _pack_small_codes(entry)
    _share_tied_tables(module)
    for entry in graphs(module):
        _split_large_constants(entry, options.target.max_buffer_bytes)
    share_equal_ops(module)


def _tables(function: ir.Operation) -> list[ir.Operation]:
    """The constants whose format is ours to choose."""
    constants = (op for op in top_level_ops(function) if is_stored_constant(op) and not stored_code(op))
    return [op for op in constants if not any(map(is_custom, users(op.result)))]


def _pack_small_codes(function: ir.Operation) -> None:
    """Tables of bytes that need only two or four bits, such as a 4-bit embedding's, are stored so."""
    for op in _tables(function):
        codes = read_constant(op.result) if type_of(op.result) == "i8" else None
        if codes is None or codes.size < _WORTH_PACKING:
            continue
        signed = bool(codes.min() < 0)
        bits = max(int(codes.max()), ~int(codes.min()), 0).bit_length() + signed
        if bits <= 4:
            with replacing(op) as replace:
                packed = make_constant(codes.astype(ml_dtypes.int4 if bits > 2 else ml_dtypes.int2))
                replace(
                    build.elementwise([packed], "i8", partial(build.convert, element="i8", signed=signed))
                )


def _share_tied_tables(module: ir.Module) -> None:
    """A table that equals a linear's weights, as a tied embedding does, becomes a reshape of those."""
    tables: dict[tuple[str, int], list[ir.Operation]] = defaultdict(list)
    for op in (op for function in graphs(module) for op in _tables(function)):
        tables[type_of(op.result), size_of(op.result)].append(op)
    for alike in tables.values():
        weights = [op for op in alike if any(ROLE.get(user) == Role.OPERAND for user in users(op.result))]
        others = [op for op in alike if op not in weights and size_of(op.result) >= _WORTH_PACKING]
        by_content = {_digest(op): op.attributes["value"] for op in weights} if others else {}
        for op in others if weights else ():
            if (value := by_content.get(_digest(op))) is not None:
                with replacing(op) as replace:
                    shared = build.create("arith.constant", value.type, attributes={"value": value})
                    replace(tensors.reshape(shared, shape_of(op.result)))


def _digest(constant: ir.Operation) -> bytes:
    return sha256(read_attribute(constant.attributes["value"]).tobytes()).digest()


def _split_large_constants(function: ir.Operation, limit: int) -> None:
    """A table that no one binding can cover becomes a concat of several, which its readers index through."""
    for op in filter(is_stored_constant, top_level_ops(function)):
        total = size_of(op.result) * bit_width(type_of(op.result)) // 8
        array = read_constant(op.result) if total > limit else None
        if array is None:
            continue
        axis = next((n for n, size in enumerate(array.shape) if total // size < limit // 2), None)
        if axis is None:
            raise CompileError(
                f"a constant of shape {list(array.shape)} cannot be split into parts of {limit} bytes"
            )
        parts = np.array_split(array, -(-array.shape[axis] // (limit * array.shape[axis] // total - 1)), axis)
        with replacing(op) as replace:
            replace(tensors.concat([make_constant(part) for part in parts], axis))
