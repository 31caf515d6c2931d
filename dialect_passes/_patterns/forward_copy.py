"""copy(x)  →  x, for every op whose result is one of its operands unchanged.

Tensors are values, so this cannot make results alias: the memory plan still keeps them apart.
"""

from torch_mlir import ir

from dialect_passes._moves.slices import covers_all, slice_spans
from dialect_passes._moves.views import RESHAPES
from dialect_passes._rewriting.pattern import Declined, Pattern
from pipeline_ir.sizes.dynamic import DYNAMIC, sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_plain_tensor, type_of

_LINALG = ("linalg.generic", "linalg.copy", "linalg.transpose", "linalg.broadcast", "linalg.map")
_CASTS = ("tensor.cast", "tensor.bitcast", "arith.bitcast", "quant.scast")
_OTHERS = (
    "tensor.pad",
    "tensor.concat",
    "bufferization.alloc_tensor",
    "bufferization.materialize_in_destination",
)
_SLICES = ("tensor.extract_slice", "tensor.insert_slice")


def _match(op: ir.Operation) -> ir.Value | Declined | None:
    if len(op.results) != 1 or not len(op.operands):
        return None
    if op.name in _LINALG:
        return _match_linalg(op)
    if op.name in _CASTS:
        inner = producer(op.operands[0], op.name)
        undone = [] if inner is None else [inner.operands[0]]
        return next((value for value in [op.operands[0], *undone] if value.type == op.result.type), None)
    if not is_plain_tensor(op.result):
        return None
    candidates = list(op.operands) if op.name == "tensor.concat" else [op.operands[0]]
    return next(
        (value for value in candidates if value.type == op.result.type and _is_whole(op, value)), None
    )


def _is_whole(op: ir.Operation, source: ir.Value) -> bool:
    """Equal types say nothing of the sizes that are `?`."""
    if op.name in _SLICES:
        return covers_all(slice_spans(op), source if op.name == "tensor.extract_slice" else op.result)
    if op.name == "tensor.pad" and ("nofold" in op.attributes or any(op.attributes["static_low"])):
        return False
    if op.name.startswith("bufferization.") or (op.name in RESHAPES and source.type.shape.count(DYNAMIC) < 2):
        return True
    return sizes_of(source) == sizes_of(op.result)


def _match_linalg(op: ir.Operation) -> ir.Value | Declined | None:
    structured = Structured.of(op)
    if structured is None:
        return None
    operand = structured.input_of(structured.yielded)
    if operand is None:
        types = f"{type_of(op.operands[0])} to {type_of(op.result)}"
        return Declined(f"the copy converts {types}") if op.name == "linalg.copy" else None
    is_copy = structured.is_parallel and structured.is_aligned(operand) and structured.is_pure
    return op.operands[operand] if is_copy and op.operands[operand].type == op.result.type else None


FORWARD_COPY = Pattern(
    "forward-copy",
    (*_LINALG, *_CASTS, *_OTHERS, *_SLICES, *RESHAPES),
    _match,
    lambda _, source: [source],
    "a copy was removed",
)
