"""The arguments of a dispatch that an element is computed from."""

from __future__ import annotations

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_kernels._analysis.gathers import Gather
from pipeline_kernels._analysis.index import Point
from pipeline_kernels._analysis.ops import pad_source
from pipeline_kernels._analysis.terms import Term


def read_arguments(term: Term) -> Iterator[tuple[ir.Value, Point]]:
    """Each with the point that is read. This looks through pads and gathers."""
    for inner in term.walk(into=lambda _: True):
        if (element := inner.element) is None:
            continue
        if inner.op is None:
            yield element.value, element.point
        elif inner.name == "tensor.pad":
            yield from read_arguments(Term(inner.op.operands[0], pad_source(inner.op, element.point)[1]))
        elif found := Gather.of(element.value):
            yield from read_arguments(found.source(element.point))
