"""What is left in floats after `integer-ops`, found without the pass's own matchers."""

import re

from pipeline_ir.dtypes import is_float
from pipeline_ir.scalar_ops import storage_of
from pipeline_ir.traversal import arguments_of, dependencies, nested_ops, top_level_ops

_NAMED = re.compile(r"matmul|matvec|vecmat|mmt4d|conv|contract|dot")


def float_products(module):
    """The named products on floats, and the generics that reduce and multiply floats."""
    owners = dict.fromkeys(op.parent for op in nested_ops(module.operation) if op.name == "arith.mulf")
    return [op for op in owners if op.name.startswith("linalg.") and _reduces(op)]


def _reduces(op):
    is_generic = op.name == "linalg.generic"
    return "reduction" in str(op.attributes["iterator_types"]) if is_generic else _NAMED.search(op.name)


def float_ops(module):
    """The names of the ops that give floats, in a body too, but for those that depend on no argument."""
    (function,) = (op.operation for op in module.body.operations)
    varying, ops = set(arguments_of(function)), []
    for op in top_level_ops(function):
        if not varying.isdisjoint(dependencies(op)):
            varying.update(op.results)
            ops += nested_ops(op)
    return [op.name for op in ops if any(is_float(storage_of(result)) for result in op.results)]
