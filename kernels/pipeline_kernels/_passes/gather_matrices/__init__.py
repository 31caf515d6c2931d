"""Gives one form to the products whose matrix is picked from a stack at run time, as an expert's is.

    result[p, 0, n] = sum over k of left[p, 0, k] * decode(codes[index[p], n, k], scales[index[p], n, k / 32])

`p` counts the *pairs* of an input row and a matrix. Only the stored fields are gathered. The decoding is
plain arithmetic on those, so later passes read it like that of any other weights.
"""

from collections.abc import Hashable

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import KEPT, STORED
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.editing import replacing
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import as_operand, gather
from pipeline_kernels._analysis.index import ZERO, Index, Point, unflatten, variable, variables
from pipeline_kernels._analysis.masks import masked_by
from pipeline_kernels._analysis.terms import Term, materialize, run_length
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.constants import constant_derived
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.gather_matrices.choices import Choice


@entry_pass(
    needs="Contractions",
    leaves="Such a contraction has a batch for each index, and decodes fields that are gathered whole",
    is_optional=True,
)
def gather_matrices(entry: ir.Operation, options: KernelOptions) -> None:
    """Give one form to each product of a row with a matrix that a run-time index picks from a stack."""
    thin = [x for x in Contraction.all_in(entry) if 1 in x.sizes[1:3] and not KEPT.is_on(x.op)]
    indices: dict[Hashable, ir.Value] = {}
    with unchanging():
        constants = constant_derived(entry) if thin else set()
        for choice in filter(None, (Choice.match(contraction, constants) for contraction in thin)):
            with replacing(choice.contraction.op) as replace:
                if choice.identity not in indices:
                    indices[choice.identity] = _index(choice)
                stack = _Stack(choice.build_stack(constants), constants)
                replace(_product(choice, stack, indices[choice.identity], options.target.max_buffer_bytes))
    if indices:
        erase_dead_ops(entry)


def _index(choice: Choice) -> ir.Value:
    numbers = as_operand(_tensor(choice.number, choice.space[:1]))
    return as_operand(masked_by(numbers, choice.limits, 0))


def _product(choice: Choice, stack: "_Stack", index: ir.Value, max_bytes: int) -> ir.Value:
    """Constants that would nearly fill a binding are split by columns."""
    (pair, column, g, j), limit = choice.space, max_bytes - max_bytes // 8
    left, width = _tensor(choice.row, (pair, ZERO, g, j)), column.high + 1
    if (largest := stack.largest_constant()) > limit:
        width = max(1, width * limit // largest // 64 * 64)
    parts = (range(column.high + 1)[start : start + width] for start in range(0, column.high + 1, width))
    halves = choice.contraction.halves
    results = [Contraction.create(left, stack.picked(index, part), halves=halves).result for part in parts]
    whole = tensors.concat(results, 2) if len(results) > 1 else results[0]
    return tensors.reshape(whole, shape_of(choice.contraction.result))


class _Stack:
    """Weights as `[matrix, column, group, step]`. Its *fields* are the tensors that they are decoded from."""

    def __init__(self, weights: ir.Value, constants: set[ir.Value]) -> None:
        self.weights, self.constants = weights, constants
        self.space = variables("stack", shape_of(weights))

    def largest_constant(self) -> int:
        """In bytes."""
        fields = (x.value for x in self._fields(Term(self.weights, self.space)) if x.value in self.constants)
        return max((size_of(x) * bit_width(type_of(x)) // 8 for x in fields), default=0)

    def picked(self, index: ir.Value, columns: range) -> ir.Value:
        """A contraction's right operand, of some of the columns."""
        (matrix, _, g, j), (pair,) = self.space, variables("pair", shape_of(index))
        column = variable("column", len(columns))
        weight = Term(self.weights, (matrix, column + columns.start, g, j))
        gathered = {field: self._gathered(field, index, (pair, column)) for field in self._fields(weight)}
        space = (pair, column, g, j)
        right = materialize(
            [weight],
            space,
            tuple(x.high + 1 for x in space),
            weight.type,
            into=self._is_decoded,
            instead=lambda term: gathered.get(term.element or term, term),
        )
        if code := next(filter(None, (stored_code(producer(field.value)) for field in gathered)), ""):
            STORED.set(right.owner.operation, code)
        return right

    def _gathered(self, field: Term, index: ir.Value, at: Point) -> Term:
        """The field is first brought to `[matrix, column, step // run]`, which costs a constant nothing."""
        (matrix, _, g, j), (pair, column), depth = self.space, at, shape_of(self.weights)[2:]
        k, column = variable("k", depth[0] * depth[1]), column if field.depends_on(column) else ZERO
        field = field.substitute(dict(zip((g, j), unflatten(k, depth), strict=True)))
        run = run_length(field, k)
        space = (matrix, column, variable("run", (k.high + 1) // run))
        field = field.substitute({k: space[2] * run})
        is_so = field.point == space and shape_of(field.value) == tuple(x.high + 1 for x in space)
        table = field.value if is_so else _tensor(field, space)
        return Term(gather(table, index), (pair, column, (g * depth[1] + j) // run))

    def _fields(self, weight: Term) -> list[Term]:
        ends = (x.element for x in weight.walk(self._is_decoded) if x.is_leaf or not self._is_decoded(x))
        return list(
            dict.fromkeys(x for x in ends if x and x.constant is None and x.depends_on(self.space[0]))
        )

    def _is_decoded(self, term: Term) -> bool:
        """Whether a term is computed from fields. Integers count as given, however the IR unpacks them."""
        if term.element is None or term.element.value == self.weights:
            return True
        is_constant_float = term.element.value in self.constants and is_float(term.type)
        return is_constant_float and not term.uses_position(self.space[0])


def _tensor(term: Term, space: tuple[Index, ...]) -> ir.Value:
    return materialize([term], space, tuple(index.high + 1 for index in space), term.type)
