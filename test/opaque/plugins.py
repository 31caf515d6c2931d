"""Lowerings of opaque ops for the tests."""

import numpy as np
from torch_mlir import ir

from dialect_passes import DEFAULT_PASSES, Pattern, PatternPass
from pipeline_ir.editing import clone_ops
from pipeline_ir.traversal import arguments_of, returned_values, top_level_ops

# It moves elements between the rows of a matrix, so padding that reached it would show.
_FLIP = """
func.func @flip(%x: TYPE) -> TYPE {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rows = tensor.dim %x, %zero : TYPE
  %last = arith.subi %rows, %one : index
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      outs(%x : TYPE) {
  ^bb0(%old: ELEMENT):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %from = arith.subi %last, %i : index
    %element = tensor.extract %x[%from, %j] : TYPE
    linalg.yield %element : ELEMENT
  } -> TYPE
  return %y : TYPE
}"""


def flip(x):
    """The rows of a matrix in reverse."""
    module = ir.Module.parse(_FLIP.replace("TYPE", str(x.type)).replace("ELEMENT", str(x.type.element_type)))
    function = module.body.operations[0].operation
    values = {arguments_of(function)[0]: x}
    clone_ops(top_level_ops(function), values)
    return values[returned_values(function)[0]]


def apply(name, *operands):
    return ir.Operation.create(name, [operands[0].type], list(operands)).result


def lowering(*roots, rewrite=lambda op: [flip(op.operands[0])], match=lambda op: True):
    """The default passes, and one that lowers these ops: by default to `flip`."""
    return [*DEFAULT_PASSES, PatternPass("mine", [Pattern("lower", roots, match, lambda op, _: rewrite(op))])]


def matrix(rows, columns=4):
    return np.random.default_rng(rows).standard_normal((rows, columns), np.float32)
