"""`--state INPUT=OUTPUT`, on imported IR of any format: the output is the next call's input, on the device.

names     finds the input and the output that a pair names in each entry point
storage   decides the shape of each piece of state, and which of its sizes must be kept too
rewrite   turns one function's input and output into that state
"""

from collections.abc import Collection

from torch_mlir import ir

from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._frontends.pairing.names import StatePairs, find_pairs
from pipeline._frontends.pairing.rewrite import rewrite
from pipeline._frontends.pairing.storage import plan_storage
from pipeline_ir import signature
from pipeline_ir.attributes import SPECIALIZES
from pipeline_ir.context import importing
from pipeline_ir.traversal import symbol_name

__all__ = ["StatePairs", "pair_state"]


def pair_state(module: ir.Module, state: StatePairs, keys: Collection[str] = ()) -> None:
    """In place. `keys` are those of a dict of models."""
    with importing(module.context):
        pairs = find_pairs(module, state, keys)
        storage = plan_storage(module, pairs, keys)
        for function in signature.entry_points(module):
            if own := pairs[SPECIALIZES.get(function) or symbol_name(function)]:
                with ir.Location.name("--state"):
                    rewrite(function, own, storage)
        remove_unused_ops(module)
