"""transpose(transpose(x))  →  x or one transpose. A change of memory format and back is such a pair."""

from torch_mlir import ir

from dialect_passes._moves.views import read_rearrangement
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.structured import Structured
from pipeline_ir.tensors import cast, transpose
from pipeline_ir.traversal import has_one_user, producer

Match = tuple[ir.Value, list[int]]


def _match(op: ir.Operation) -> Match | Declined | None:
    outer = _permutation(op)
    inner_op = producer(op.operands[0]) if outer is not None else None
    inner = _permutation(inner_op)
    if outer is None or inner_op is None or inner is None:
        return None
    merged = [inner[dim] for dim in outer]
    if merged != sorted(merged) and not has_one_user(inner_op.result):
        return Declined("the transposes do not cancel, and the first has other users")
    return inner_op.operands[0], merged


def _permutation(op: ir.Operation | None) -> list[int] | None:
    """For each dimension of the result, the dimension of the source."""
    structured = Structured.of(op)
    if structured is None or read_rearrangement(structured) is None or not structured.maps[0].is_permutation:
        return None
    read, written = (list(indexing.results) for indexing in structured.maps)
    return [read.index(loop) for loop in written]


def _rewrite(op: ir.Operation, match: Match) -> Replacement:
    source, permutation = match
    merged = source if permutation == sorted(permutation) else transpose(source, permutation)
    return [cast(merged, op.result.type.shape)]


MERGE_TRANSPOSES = Pattern(
    "merge-transposes", ("linalg.transpose", "linalg.generic"), _match, _rewrite, "two transposes were merged"
)
