"""Weights whose format a front end has declared. The back end uses their constants without reading them."""

from __future__ import annotations

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import ROLE, STORED
from pipeline_ir.attributes.records import Role
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import producer
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.index import ZERO, Index, Point
from pipeline_kernels._analysis.ops import Generic, reduction_of
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._passes.form_contractions.weights import longest_run


@dataclass(frozen=True)
class DeclaredWeights:
    """The term of one weight, and the type of its code."""

    term: Term
    code: str

    @staticmethod
    def of(term: Term) -> DeclaredWeights | None:
        return DeclaredWeights(term, code) if (code := _code_behind(term)) else None

    def run(self, step: Index) -> int:
        """How many consecutive weights share a scale, if a weight is computed as `code * scale`."""
        factors = self.term.match("arith.mulf")
        return longest_run(factors[1], step) if factors else 1

    def operands(
        self, step: Index, space: Point, shape: tuple[int, ...], *, is_grouped: bool
    ) -> list[ir.Value]:
        """A contraction's right operand over `(b, n, g, j)`, followed by its scales if it is grouped."""
        weight = self.term.substitute({step: space[2] * shape[3] + space[3]})
        if not is_grouped:
            self._mark(weight.element)
            return [materialize([weight], space, shape, "f32")]
        code, scale = weight.match("arith.mulf")
        codes = materialize([code], space, shape, "f32")
        self._mark(Term(codes))
        return [codes, materialize([scale.substitute({space[3]: ZERO})], space[:3], shape[:3], "f32")]

    def _mark(self, decoded: Term | None) -> None:
        """Marks the op that decodes the weights as an operand, so that fusion never stores its result."""
        if decoded and (generic := Generic.producing(decoded.value)):
            STORED.set(generic.op, self.code)
            ROLE.set(generic.op, Role.OPERAND)


def _code_behind(term: Term) -> str:
    """The declared code type of the constant that a weight comes from, directly or through a decoder."""
    if term.element is None or (op := producer(term.element.value)) is None:
        return ""
    sources = [] if reduction_of(op) else map(producer, read_values(op))
    return next(filter(None, map(stored_code, (op, *sources))), "")
