"""Opaque ops: those of which only the types and attributes are known. A plugin gives them a meaning.

    %y = "npu.shuffle"(%x) {groups = 2} : (tensor<8xf32>) -> tensor<8xf32>

Each is an unregistered op that is named after its source, or else an op of StableHLO or TOSA that has no
lowering. No rewrite moves, copies or merges one.
"""

import difflib
from collections.abc import Collection, Iterable

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import EFFECTS, ELEMENTS, PADDED
from pipeline_ir.locations import describe_problems
from pipeline_ir.quantization import is_quantized
from pipeline_ir.traversal import nested_ops

# The dialects of the `imported` phase, and that of the front ends' own placeholders.
_OWN = frozenset(
    {"affine", "arith", "builtin", "cf", "func", "linalg", "math", "quant", "scf", "tensor", "pending"}
)
_LOWERED_IN_PART = ("chlo", "stablehlo", "tosa")
WITH_RANGES = "cannot take a `?` or a range of sizes, unless a plugin's pattern lowers it"


def is_opaque(op: ir.Operation) -> bool:
    return op.name.partition(".")[0] in _LOWERED_IN_PART or is_unregistered(op)


def is_unregistered(op: ir.Operation) -> bool:
    """The front ends' own placeholders do not count."""
    return op.name.partition(".")[0] not in _OWN and not op.context.is_registered_operation(op.name)


def opaque_name(source_name: str) -> str:
    """No op may join a registered dialect or have none, so `math.foo` becomes `custom.math.foo`."""
    dialect, dot, _ = source_name.partition(".")
    is_free = dot and dialect and dialect not in _OWN and not is_dialect(dialect)
    return source_name if is_free else f"custom.{source_name}"


def is_dialect(name: str) -> bool:
    try:
        ir.Context.current.get_dialect_descriptor(name)  # This also loads it.
    except ValueError:
        return False
    return True


def known_op_like(name: str) -> str | None:
    """`linalg.matmul` for `linlag.matmul`."""
    dialect, _, op = name.partition(".")
    near = difflib.get_close_matches(dialect, sorted({*_OWN, *_LOWERED_IN_PART}), cutoff=0.7)
    names = (f"{other}.{op}" for other in near if is_dialect(other))
    return next(filter(ir.Context.current.is_registered_operation, names), None)


def opaque_ops(root: ir.Operation) -> list[ir.Operation]:
    """In the order of the text. What is in the regions of one is part of it, and is not listed."""
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not is_opaque(op):
            return ir.WalkResult.ADVANCE
        found.append(op)
        return ir.WalkResult.SKIP

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def has_effects(op: ir.Operation) -> bool:
    """Whether it, or an op in its regions, must stay though no result is used."""
    return any(map(EFFECTS.is_on, nested_ops(op) if len(op.regions) else [op]))


def element_types(op: ir.Operation) -> tuple[list[ir.Type], list[ir.Type]]:
    """Those of its operands and of its results as its source gave them, with signs and scales."""
    own = [getattr(value.type, "element_type", value.type) for value in (*op.operands, *op.results)]
    if (recorded := ELEMENTS.get(op)) is not None:
        # A rewrite may since have put codes in the place of floats.
        pairs = zip(own, [*recorded.value.inputs, *recorded.value.results], strict=True)
        own = [old if isinstance(new, ir.IntegerType) and not _is_plain(old) else new for new, old in pairs]
    return own[: len(op.operands)], own[len(op.operands) :]


def record_elements(op: ir.Operation, operands: list[ir.Type], results: list[ir.Type]) -> None:
    """Before unsigned and quant types become signless integers."""
    if not all(map(_is_plain, operands + results)):
        ELEMENTS.set(op, ir.TypeAttr.get(ir.FunctionType.get(operands, results, op.context)))


def _is_plain(element: ir.Type) -> bool:
    return not element.is_unsigned if isinstance(element, ir.IntegerType) else not is_quantized(element)


def refuse_opaque_ops(
    ops: Collection[ir.Operation], others: Collection[str], claimed: Collection[str]
) -> None:
    """Raises one error for all, with the other problems, if there are any. Kernels know `claimed`."""
    if ops or others:
        lines = describe_problems((_problem(op), op.location) for op in ops)
        raise CompileError("\n".join([*others, *lines, *plugin_hint((op.name for op in ops), claimed)]))


def _problem(op: ir.Operation) -> str:
    if PADDED.is_on(op):
        return f"{op.name} {WITH_RANGES}"
    return f"{op.name} is not supported, and no plugin has taken it"


def plugin_hint(names: Iterable[str], claimed: Collection[str] = ()) -> list[str]:
    """The last lines of an error that refuses the opaque ops of these names. Plugins know `claimed`."""
    if not (names := list(dict.fromkeys(names))):
        return []
    listed = ", ".join(f'"{name}"' for name in names)
    return [
        f"A plugin can supply a lowering or a kernel for {listed}: see docs/extending.md",
        *(
            f'A plugin names "{near}". Did it mean "{name}"?'
            for name in names
            for near in difflib.get_close_matches(name, sorted(claimed), n=1, cutoff=0.8)
            if near != name
        ),
    ]
