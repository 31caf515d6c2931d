"""copy(x)  →  x, for every op whose result is one of its operands unchanged.

Tensors are values, so this cannot make results alias: whoever gives them memory keeps them apart.
"""

from torch_mlir import ir

from dialect_passes._moves.views import RESHAPES, slice_positions
from dialect_passes._rewriting.pattern import Declined, Pattern
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_static, type_of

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
        return next((each for each in [op.operands[0], *undone] if each.type == op.result.type), None)
    if not is_static(op.result):
        return None
    candidates = list(op.operands) if op.name == "tensor.concat" else [op.operands[0]]
    source = next((each for each in candidates if each.type == op.result.type), None)
    if op.name in _SLICES and slice_positions(op) != [range(size) for size in op.result.type.shape]:
        return None
    if op.name == "tensor.pad" and ("nofold" in op.attributes or any(op.attributes["static_low"])):
        return None
    return source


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
