"""Weights whose format a front end has declared. The back end uses their constants without reading them."""

from __future__ import annotations

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import ROLE, STORED
from pipeline_ir.attributes.records import Role
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import producer
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.index import Index, Point
from pipeline_kernels._analysis.ops import Generic, reduction_of
from pipeline_kernels._analysis.terms import Term, materialize


@dataclass(frozen=True)
class DeclaredWeights:
    """The term of one weight, and the type of its code."""

    term: Term
    code: str

    @staticmethod
    def of(term: Term) -> DeclaredWeights | None:
        return DeclaredWeights(term, code) if (code := _code_behind(term)) else None

    def operand(self, step: Index, space: Point, shape: tuple[int, ...]) -> ir.Value:
        """A contraction's right operand, over `(b, n, g, j)`."""
        weight = self.term.substitute({step: space[2] * shape[3] + space[3]})
        # As an operand, the op that decodes the weights is never stored.
        if weight.element and (decoder := Generic.producing(weight.element.value)):
            STORED.set(decoder.op, self.code)
            ROLE.set(decoder.op, Role.OPERAND)
        return materialize([weight], space, shape, "f32")


def _code_behind(term: Term) -> str:
    """The declared code type of the constant that a weight comes from, directly or through a decoder."""
    if term.element is None or (op := producer(term.element.value)) is None:
        return ""
    sources = [] if reduction_of(op) else map(producer, read_values(op))
    return next(filter(None, map(stored_code, (op, *sources))), "")
