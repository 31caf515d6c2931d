"""What a kernel needs to know of an op. It runs one body many times, and MLIR's bindings are slow to ask."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from torch_mlir import ir

from pipeline_ir.values import type_of
from pipeline_kernels._analysis.index import Index, Point
from pipeline_kernels._analysis.ops import Generic, index_function


class ScalarOp:
    """One scalar op. A gather's tensor is not among its `inputs`."""

    def __init__(self, op: ir.Operation) -> None:
        self.op, self.name = op, str(op.name)
        self.inputs: list[ir.Value] = list(op.operands)[self.name == "tensor.extract" :]
        self.results: list[ir.Value] = list(op.results)
        self.input_types, self.types = list(map(type_of, self.inputs)), list(map(type_of, self.results))

    @cached_property
    def formula(self) -> Callable[[Point], Index]:
        """Of an `affine.apply`."""
        mapping = self.op.attributes["map"].value
        return index_function(mapping.results[0], mapping.n_dims)


class CachedGeneric(Generic):
    """A generic that is run at many points."""

    @cached_property
    def is_map(self) -> bool:
        """Whether its one result follows from its inputs in one step."""
        is_single = self.reduced_size == 1 and len(self.op.results) == 1
        return is_single and self.first_output not in self.read_operands

    @cached_property
    def _places(self) -> list[list[Callable[[Point], Index]]]:
        return [list(map(index_function, exprs)) for exprs in self.indices]

    def point_of(self, operand: int, loops: Point) -> Point:
        return tuple([place(loops) for place in self._places[operand]])
