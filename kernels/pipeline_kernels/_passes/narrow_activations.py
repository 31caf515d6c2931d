"""Where a kernel rounds its operands to f16 anyway, storing them as f16 halves their traffic."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import JOIN_HALVES, KEPT, SPLIT_HALVES
from pipeline_ir.halves import LARGEST_HALF, Halves
from pipeline_ir.predicates import compare
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import is_used, users
from pipeline_ir.values import is_tensor, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import Gather
from pipeline_kernels._analysis.ops import VIEWS, Generic
from pipeline_kernels._kernels.linear.matrix import prefers_matrices
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.attention import outside_attention
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.costs import cost, is_free
from pipeline_kernels._passes.common.definition import entry_pass


@entry_pass(
    needs="Contractions, and constants folded",
    leaves="Such a tensor is rounded to f16 and widened again, with any overflow kept beside it",
    is_optional=True,
)
def narrow_activations(entry: ir.Operation, options: KernelOptions) -> None:
    """Under `--precision f16`, store as f16 the tensors that are only read as f16."""
    if not options.rounds_to_f16 or not (options.target.matrices or options.target.half_products):
        return
    with unchanging():
        ops, constants = outside_attention(entry), constant_derived(entry)
    # The tensors whose numbers reach nothing but matrices, unchanged, and whether they are known to fit f16.
    rounded: dict[ir.Value, bool] = {}

    def rounds(reader: ir.Operation, value: ir.Value) -> bool:
        if contraction := Contraction.of(reader):
            return value in (contraction.left, contraction.right) and _reads_halves(contraction, options)
        return _only_moves(reader) and reader.result in rounded

    def readers(value: ir.Value) -> list[ir.Operation]:
        """A gather reads its table from inside its body."""
        return [op if op.parent == entry else op.parent for op in users(value)]

    def fits(reader: ir.Operation) -> bool:
        contraction = Contraction.of(reader)
        return contraction.halves == Halves.FIT if contraction else rounded[reader.result]

    for op in reversed(ops):
        for value in (result for result in op.results if is_tensor(result) and type_of(result) == "f32"):
            if (
                is_used(value)
                and value not in constants
                and all(rounds(reader, value) for reader in readers(value))
            ):
                rounded[value] = all(map(fits, readers(value)))
                if Generic.of(op) and not is_free(op) and not KEPT.is_on(op) and not stored_code(op):
                    (_narrow if rounded[value] else _narrow_with_overflow)(op, value)


def _reads_halves(contraction: Contraction, options: KernelOptions) -> bool:
    target = options.target
    is_staged = target.half_products and contraction.sizes.rows > target.vector_rows
    return (is_staged and contraction.may_round) or prefers_matrices(contraction, options)


def _only_moves(op: ir.Operation) -> bool:
    if generic := Generic.of(op):
        return len(op.results) == 1 and (bool(Gather.of(op.result)) or (generic.is_plain and not cost(op)))
    return op.name in (*VIEWS, "tensor.pad")


def _narrow(op: ir.Operation, value: ir.Value) -> None:
    """The rounding joins the dispatch that computes the value, and the widening those that read it."""
    with ir.InsertionPoint.after(op), op.location:
        narrow = build.elementwise([value], "f16", lambda x: build.convert(x, "f16"))
    with ir.InsertionPoint.after(narrow.owner.operation), op.location:
        wide = build.elementwise([narrow], "f32", lambda x: build.convert(x, "f32"))
    value.replace_all_uses_except(wide, narrow.owner.operation)


def _narrow_with_overflow(op: ir.Operation, value: ir.Value) -> None:
    with ir.InsertionPoint.after(op), op.location:
        outputs = [build.empty_like(value, element) for element in ("f16", "f32")]
        parts = build.generic([value], outputs, [range(value.type.rank)] * 3, _split)
        joined = build.elementwise(parts, "f32", _join)
    split = parts[0].owner.operation
    SPLIT_HALVES.set(split, True)
    JOIN_HALVES.set(joined.owner, True)
    value.replace_all_uses_except(joined, split)


def _split(x: ir.Value, *_: ir.Value) -> list[ir.Value]:
    return [build.convert(x, "f16"), build.apply("arith.select", _overflows(x), x, build.scalar(0, "f32"))]


def _join(half: ir.Value, overflow: ir.Value) -> ir.Value:
    wide = build.convert(half, "f32")
    return build.apply("arith.select", _overflows(wide), overflow, wide)


def _overflows(x: ir.Value) -> ir.Value:
    return compare("ogt", build.apply("math.absf", x), build.scalar(LARGEST_HALF, "f32"))
