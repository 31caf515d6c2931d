"""What is known at compile time."""

from torch_mlir import ir

from pipeline_ir.attributes import ROLE
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.dtypes import Array, bit_width, dtype_of
from pipeline_ir.evaluator import Evaluator, without_broadcast
from pipeline_ir.structured import is_linalg, read_values
from pipeline_ir.traversal import body_of, is_used, top_level_ops
from pipeline_ir.values import is_tensor, size_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._analysis.ops import VIEWS, Generic

# A result may be this much larger than what it is computed from. Tables of positions and masks fit.
SMALL_BYTES = 1 << 20


class Constants(Evaluator):
    """Leaves to the device what would grow if it were computed here."""

    def compute(self, op: ir.Operation, reads: list[ir.Value]) -> list[Array]:
        if ROLE.is_on(op) or stored_code(op):
            return []
        limit = _size_limit(op, {value: without_broadcast(self.known[value]).nbytes for value in reads})
        generic = Generic.of(op)
        is_view = op.name in (*VIEWS, "arith.constant", "tensor.empty") or (generic and not generic.body_ops)
        if not is_view and sum(size_of(x) * dtype_of(type_of(x)).itemsize for x in op.results) > limit:
            return []
        results = super().compute(op, reads)
        return (
            results
            if not reads or sum(without_broadcast(result).nbytes for result in results) <= limit
            else []
        )


def _size_limit(op: ir.Operation, sizes: dict[ir.Value, int]) -> int:
    widest = max((bit_width(type_of(result)) for result in op.results), default=0)
    codes = [
        size for value, size in sizes.items() if size > 2 and 1 < bit_width(type_of(value)) < min(widest, 32)
    ]
    return max(codes) if codes else max(sum(sizes.values()), SMALL_BYTES)


def constant_derived(function: ir.Operation) -> set[ir.Value]:
    """The values that depend on no argument, whether or not they fold."""
    derived: set[ir.Value] = set()
    for op in top_level_ops(function):
        # The first operand settles it for most ops, and finding all that one reads is slow.
        if len(op.operands) and op.operands[0] not in derived and _reads_first_operand(op):
            continue
        if op.name not in CONTROL_OPS and not is_custom(op) and derived.issuperset(read_values(op)):
            derived.update(op.results)
    return derived


def _reads_first_operand(op: ir.Operation) -> bool:
    return not is_linalg(op) or is_used(body_of(op).arguments[0])


def is_stored_constant(op: ir.Operation | None) -> bool:
    """Whether this is a constant that needs memory. A kernel holds the others in its code."""
    if op is None or op.name != "arith.constant" or not is_tensor(op.result) or not size_of(op.result):
        return False
    value = op.attributes["value"]
    return not (isinstance(value, ir.DenseElementsAttr) and value.is_splat)
