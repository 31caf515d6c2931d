"""Infinities and NaN on a device that does not promise to preserve them."""

import math

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.editing import replacing
from pipeline_ir.predicates import compare, comparison, predicate_name
from pipeline_ir.traversal import body_of
from pipeline_ir.values import type_of
from pipeline_kernels._codegen.registers import OpsByName

_SELF_TESTS = {"une": "uno", "oeq": "ord"}


def hide_infinities(function: ir.Operation, made: OpsByName) -> None:
    """A driver that does not preserve infinities and NaN may fold away code that names one.

    So each is made at run time, where the driver cannot see it. The hardware then computes with it as usual.
    """
    for op in (op for op in made["arith.cmpf"] if op.operands[0] == op.operands[1]):
        predicate = predicate_name(op)
        op.attributes["predicate"] = comparison(_SELF_TESTS.get(predicate, predicate), "f32")[1]
    constants = (op for op in made["arith.constant"] if type_of(op.result) == "f32")
    if specials := [op for op in constants if not math.isfinite(op.attributes["value"].value)]:
        with ir.InsertionPoint.at_block_begin(body_of(function)):
            axis = {"dimension": ir.Attribute.parse("#gpu<dim x>")}
            workgroups = build.create("gpu.grid_dim", ir.IndexType.get(), attributes=axis)
            never = compare("eq", workgroups, build.index(0))
        for op in specials:
            with replacing(op) as replace:
                bits = int(np.float32(op.attributes["value"].value).view(np.int32))
                hidden = build.apply("arith.select", never, build.scalar(0, "i32"), build.scalar(bits, "i32"))
                replace(build.create("arith.bitcast", op.result.type, [hidden]))


def find_nan_by_bits(op: ir.Operation) -> None:
    """Replaces a `spirv.IsNan`, which such a driver may take to be false."""
    word = build.as_type("i32")

    def constant(value: int) -> ir.Value:
        return build.create("spirv.Constant", word, attributes={"value": ir.IntegerAttr.get(word, value)})

    with replacing(op) as replace:
        bits = build.create("spirv.Bitcast", word, [op.operands[0]])
        size = build.apply("spirv.BitwiseAnd", bits, constant(0x7FFFFFFF))
        replace(build.create("spirv.SGreaterThan", op.result.type, [size, constant(0x7F800000)]))
