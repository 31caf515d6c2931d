"""Turns what would crash the process into a status word: failed assertions, bad indices, zero divisors."""

from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline_ir.traversal import body_of, nested_ops

_Compare = arith.CmpIPredicate
# The position of the tensor among the operands. Indices or dynamic offsets follow it.
_INDEXED = {"tensor.extract": 0, "tensor.insert": 1, "tensor.extract_slice": 0, "tensor.insert_slice": 1}
_SIGNED_DIVISIONS = {"arith.divsi", "arith.remsi", "arith.floordivsi", "arith.ceildivsi"}
_UNSIGNED_DIVISIONS = {"arith.divui", "arith.remui", "arith.ceildivui"}


def add_runtime_checks(function: ir.Operation) -> list[str]:
    """Adds the checks to an outlined function. A status of n stands for the returned message n - 1."""
    checks = _Checks(body_of(function).arguments[0])
    for op in nested_ops(function):
        with ir.InsertionPoint(op):
            if op.name in _INDEXED:
                checks.keep_in_range(op, _INDEXED[op.name])
            elif op.name in _SIGNED_DIVISIONS | _UNSIGNED_DIVISIONS:
                checks.keep_divisible(op)
            elif op.name == "cf.assert":
                checks.require(op.operands[0], op.attributes["msg"].value)
                op.erase()
    return checks.messages


class _Checks:
    def __init__(self, status: ir.Value) -> None:
        self.status = status
        self.messages: list[str] = []

    def require(self, condition: ir.Value, message: str) -> None:
        """Records the message unless the condition holds or an earlier one failed."""
        self.messages.append(message)
        word = self.status.type.element_type
        before = ir.Operation.create("memref.load", [word], [self.status]).result
        keep = arith.ori(condition, arith.cmpi(_Compare.ne, before, arith.constant(word, 0)))
        after = arith.select(keep, before, arith.constant(word, len(self.messages)))
        ir.Operation.create("memref.store", [], [after, self.status])

    def keep_in_range(self, op: ir.Operation, tensor: int) -> None:
        shape, index = op.operands[tensor].type.shape, ir.IndexType.get()
        ends = _offset_ends(op, shape) if op.name.endswith("_slice") else list(zip(shape, shape, strict=True))
        for position, (size, end) in enumerate(ends, tensor + 1):
            inside = arith.cmpi(_Compare.ult, op.operands[position], arith.constant(index, max(end, 0)))
            self.require(inside, f"an index is out of range for a dimension of size {size}")
            op.operands[position] = arith.select(inside, op.operands[position], arith.constant(index, 0))

    def keep_divisible(self, op: ir.Operation) -> None:
        dividend, divisor = op.operands
        type = divisor.type
        safe = arith.cmpi(_Compare.ne, divisor, arith.constant(type, 0))
        self.require(safe, "an integer is divided by zero")
        if op.name in _SIGNED_DIVISIONS:
            # The lowest integer over -1 traps. Over 1 it gives what wrapping would.
            bits = type.width if isinstance(type, ir.IntegerType) else 64
            not_lowest = arith.cmpi(_Compare.ne, dividend, arith.constant(type, -(1 << bits - 1)))
            not_negating = arith.cmpi(_Compare.ne, divisor, arith.constant(type, -1))
            safe = arith.andi(safe, arith.ori(not_lowest, not_negating))
        op.operands[1] = arith.select(safe, divisor, arith.constant(type, 1))


def _offset_ends(op: ir.Operation, shape: list[int]) -> list[tuple[int, int]]:
    """For each dynamic offset of a slice: the dimension's size, and the first offset that is too large."""
    offsets, sizes, strides = (op.attributes[f"static_{part}"] for part in ("offsets", "sizes", "strides"))
    return [
        (whole, whole - (size - 1) * stride)
        for whole, offset, size, stride in zip(shape, offsets, sizes, strides, strict=True)
        if ir.ShapedType.is_dynamic_size(offset)
    ]
