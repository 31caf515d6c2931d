"""Gives one form to the products whose matrix is picked from a stack at run time, as an expert's is.

    result[p, 0, n] = sum over k of left[p, 0, k] * decode(codes[index[p], n, k], scales[index[p], n, k / 32])

`p` counts the *pairs* of an input row and a matrix. Only the stored fields are gathered. The decoding is
plain arithmetic on those, so later passes read it like that of any other weights.
"""

from collections.abc import Hashable

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import KEPT
from pipeline_ir.editing import replacing
from pipeline_ir.remembering import unchanging
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import as_operand
from pipeline_kernels._analysis.index import ZERO
from pipeline_kernels._analysis.masks import masked_by
from pipeline_kernels._analysis.terms import as_tensor
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.attention import outside_attention
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.gather_matrices.choices import Choice
from pipeline_kernels._passes.gather_matrices.stack import Stack


@entry_pass(
    needs="Contractions",
    leaves="Such a contraction has a batch for each index, and decodes fields that are gathered whole",
    is_optional=True,
)
def gather_matrices(entry: ir.Operation, options: KernelOptions) -> None:
    """Give one form to each product of a row with a matrix that a run-time index picks from a stack."""
    indices: dict[Hashable, ir.Value] = {}
    with unchanging():
        linears = filter(None, map(Contraction.of, outside_attention(entry)))
        thin = [x for x in linears if 1 in (x.sizes.rows, x.sizes.columns) and not KEPT.is_on(x.op)]
        constants = constant_derived(entry) if thin else set()
        for choice in filter(None, (Choice.match(contraction, constants) for contraction in thin)):
            with replacing(choice.contraction.op) as replace:
                if choice.identity not in indices:
                    indices[choice.identity] = _index(choice)
                stack = Stack(choice.build_stack(constants), constants)
                replace(_product(choice, stack, indices[choice.identity], options.target.max_buffer_bytes))
    if indices:
        erase_dead_ops(entry)


def _index(choice: Choice) -> ir.Value:
    numbers = as_operand(as_tensor(choice.number, choice.space[:1]))
    return as_operand(masked_by(numbers, choice.limits, 0))


def _product(choice: Choice, stack: Stack, index: ir.Value, max_bytes: int) -> ir.Value:
    """Constants that would nearly fill a binding are split by columns."""
    (pair, column, g, j), limit = choice.space, max_bytes - max_bytes // 8
    left, width = as_tensor(choice.row, (pair, ZERO, g, j)), column.high + 1
    if (largest := stack.largest_constant()) > limit:
        width = max(1, width * limit // largest // 64 * 64)
    parts = (range(column.high + 1)[start : start + width] for start in range(0, column.high + 1, width))
    halves = choice.contraction.halves
    results = [Contraction.create(left, stack.picked(index, part), halves=halves).result for part in parts]
    whole = tensors.concat(results, 2) if len(results) > 1 else results[0]
    return tensors.reshape(whole, shape_of(choice.contraction.result))
