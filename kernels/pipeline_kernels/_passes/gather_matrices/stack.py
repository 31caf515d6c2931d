"""Turns a formula of all the matrices' weights into one of each pair's, by gathering what it reads."""

from torch_mlir import ir

from pipeline_ir.attributes import STORED
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.gathers import gather
from pipeline_kernels._analysis.index import ZERO, Point, unflatten, variable, variables
from pipeline_kernels._analysis.terms import Term, as_tensor, longest_run, replacing_elements


class Stack:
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
        right = as_tensor(weight, (pair, column, g, j), self._is_decoded, replacing_elements(gathered))
        if code := next(filter(None, (stored_code(producer(field.value)) for field in gathered)), ""):
            STORED.set(right.owner.operation, code)
        return right

    def _gathered(self, field: Term, index: ir.Value, at: Point) -> Term:
        """The field is first brought to `[matrix, column, step // run]`, which costs a constant nothing."""
        (matrix, _, g, j), (pair, column), depth = self.space, at, shape_of(self.weights)[2:]
        k, column = variable("k", depth[0] * depth[1]), column if field.depends_on(column) else ZERO
        field = field.substitute(dict(zip((g, j), unflatten(k, depth), strict=True)))
        run = longest_run(field, k)
        space = (matrix, column, variable("run", (k.high + 1) // run))
        field = field.substitute({k: space[2] * run})
        is_so = field.point == space and shape_of(field.value) == tuple(x.high + 1 for x in space)
        table = field.value if is_so else as_tensor(field, space)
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
