"""Lowers `npu.prefetch` to its operand."""

from dialect_passes import Pattern, PatternPass

NPU = PatternPass("npu", [Pattern("drop", ("npu.prefetch",), lambda op: True, lambda op, _: op.operands)])
