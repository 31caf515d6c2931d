"""Which float ops a driver may merge with their neighbours.

The builder marks every one `NoContraction`. Metal pays a call for each mark, so this takes it off where
exactness does not need it: within a sum, which may be reordered anyway, and from an op with no neighbour.
"""

from torch_mlir import ir

from pipeline_ir.traversal import producer, users
from pipeline_kernels._codegen.registers import OpsByName

_MARK = "no_contraction"
_ADD, _SUBTRACT, _MULTIPLY = "spirv.FAdd", "spirv.FSub", "spirv.FMul"
_COMPUTING = (_ADD, _SUBTRACT, _MULTIPLY, "spirv.FDiv", "math.fma", "scf.for", "scf.if")
# A driver sees through these.
_CARRIERS = ("arith.select", "arith.bitcast", "arith.negf", "vector.from_elements")
_CONVERSIONS = ("arith.sitofp", "arith.uitofp")


def allow_merging(made: OpsByName) -> None:
    for op in (*made[_ADD], *made[_SUBTRACT], *made[_MULTIPLY]):
        if _is_sum(op) or _is_term(op) or _stands_alone(op):
            del op.attributes[_MARK]


def _is_sum(op: ir.Operation) -> bool:
    is_sum = op.name == _ADD and any(map(_is_partial_sum, op.operands))
    return is_sum and all(reader.name != _SUBTRACT for reader in users(op.result))


def _is_partial_sum(value: ir.Value) -> bool:
    """Whether an addend is what a loop carries, or comes from another invocation."""
    if (source := producer(value)) is None:
        return True
    if source.name == "arith.bitcast":
        source = producer(source.operands[0]) or source
    if source.name == "memref.load":
        return _is_shared(source.operands[0])
    return source.name == "spirv.GroupNonUniformShuffleXor"


def _is_term(op: ir.Operation) -> bool:
    """Whether this scales a factor of a sum of products, or takes the zero point off its code.

    Any other subtraction may cancel most of its bits, as the one that turns a bit field into a float does.
    """
    is_scaling = op.name == _MULTIPLY or (op.name == _SUBTRACT and producer(op.operands[0], *_CONVERSIONS))
    return bool(is_scaling) and all(
        reader.name == "math.fma"
        or (reader.name == "memref.store" and _is_shared(reader.operands[1]))
        or (op.name == _SUBTRACT and reader.name == _MULTIPLY and _is_term(reader))
        for reader in _readers(op)
    )


def _stands_alone(op: ir.Operation) -> bool:
    """The mark also keeps `x * 0`, `x + 0` and `x - x` from being folded, which is wrong for some x."""
    return (
        all(reader.name == "memref.store" for reader in _readers(op))
        and op.operands[0] != op.operands[1]
        and all(
            source is not None
            and source.name not in _COMPUTING
            and (source.name != "arith.constant" or source.attributes["value"].value != 0)
            for source in _sources(op)
        )
    )


def _readers(op: ir.Operation) -> set[ir.Operation]:
    found, pending = set(), users(op.result)
    while pending:
        if (reader := pending.pop()) not in found:
            found.add(reader)
            pending += users(reader.result) if reader.name in _CARRIERS else []
    return {reader for reader in found if reader.name not in _CARRIERS}


def _sources(op: ir.Operation) -> set[ir.Operation | None]:
    found, pending = set(), list(op.operands)
    while pending:
        if (source := producer(pending.pop())) not in found:
            found.add(source)
            pending += source.operands if source and source.name in _CARRIERS else []
    return {source for source in found if source is None or source.name not in _CARRIERS}


def _is_shared(memory: ir.Value) -> bool:
    return producer(memory, "memref.alloc") is not None
