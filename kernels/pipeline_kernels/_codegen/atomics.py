"""Changing some bits of a word in a buffer while other invocations change the rest."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.editing import replacing
from pipeline_ir.traversal import producer
from pipeline_kernels._codegen.registers import Reg

_ADD, _AND, _OR = 1, 2, 14
_SWAP = "compare_and_swap"


def replace_bits(buffer: ir.Value, at: Reg, keep: Reg, bits: Reg) -> None:
    """For bits that no other invocation writes."""
    _update(_AND, buffer, at, keep)
    _update(_OR, buffer, at, bits)


def replace_bits_at_once(buffer: ir.Value, at: Reg, keep: Reg, bits: Reg) -> None:
    """In one step, so that two writers' bits never mix."""
    b = at.builder

    def attempt(expected: Reg) -> tuple[Reg, Reg]:
        # No op on a memref lowers to a compare-and-swap, so adding a marked difference stands in for one.
        change = b.emit("spirv.ISub", "i32", expected & keep | bits, expected, **{_SWAP: ir.UnitAttr.get()})
        found = _update(_ADD, buffer, at, change)
        return found.compare("ne", expected), found

    b.retry(b.constant(0), attempt)


def finish_atomic(op: ir.Operation, scope: str) -> None:
    """Relaxes a lowered atomic, since none orders other memory, and puts a swap in its stand-in's place."""
    relaxed = ir.Attribute.parse("#spirv.memory_semantics<None>")
    op.attributes["semantics"] = relaxed
    op.attributes["memory_scope"] = within = ir.Attribute.parse(f"#spirv.scope<{scope}>")
    pointer, change = op.operands[0], producer(op.operands[1])
    if change is not None and _SWAP in change.attributes:
        order = {"memory_scope": within, "equal_semantics": relaxed, "unequal_semantics": relaxed}
        with replacing(op) as replace:
            operands = [pointer, *change.operands]
            replace(build.create("spirv.AtomicCompareExchange", op.result.type, operands, order))
        change.erase()


def _update(kind: int, buffer: ir.Value, at: Reg, operand: Reg) -> Reg:
    b = at.builder
    op = b.effect("memref.atomic_rmw", operand, buffer, at, results=["i32"], kind=b.integer_attribute(kind))
    return b.results(op)[0]
