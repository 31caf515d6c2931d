"""Which ops belong to an attention, once `form-attention` has marked its logits."""

from collections.abc import Iterable

from torch_mlir import ir

from pipeline_ir.structured import read_values
from pipeline_ir.traversal import top_level_ops, users
from pipeline_kernels._analysis.attention import is_logits
from pipeline_kernels._analysis.contraction import Contraction


def attention_ops(scores: ir.Operation, later: Iterable[ir.Operation]) -> list[ir.Operation]:
    """From a contraction to the one that mixes the values, among the ops after it. Empty for a linear."""
    if not any(map(is_logits, users(scores.result))):
        return []
    members, known = [scores], {scores.result}
    for op in later:
        if known.intersection(read_values(op)):
            members.append(op)
            known.update(op.results)
            if Contraction.of(op):
                break
    return members


def outside_attention(entry: ir.Operation) -> list[ir.Operation]:
    """The ops that a pass may still change. The attention kernel relies on the form of the others."""
    ops, inside = top_level_ops(entry), set[ir.Operation]()
    for position, op in enumerate(ops):
        if Contraction.of(op):
            inside.update(attention_ops(op, ops[position + 1 :]))
    return [op for op in ops if op not in inside]
