"""For reports: the tensors of an entry point other than its weights, and the steps that they live for."""

from torch_mlir import ir

from pipeline_ir.attributes.records import Placement
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.bindings import placements_of
from pipeline_kernels._analysis.control import controls_among
from pipeline_kernels._analysis.ops import outermost_concats
from pipeline_kernels._passes.common.calls import Callees
from pipeline_kernels._passes.common.memory import final_owners, region_aliases
from pipeline_kernels._program import Lifetime, Region


class Lifetimes:
    def __init__(self, ops: list[ir.Operation], callee_of: Callees) -> None:
        self._numbers: dict[ir.Value, int] = {}
        self._values: list[Lifetime] = []
        # A concat and its parts are one tensor, and so is what lies on both sides of a region's edge.
        aliases = (pair for control in controls_among(ops) for pair in region_aliases(control, callee_of))
        self._whole = final_owners([*outermost_concats(ops).items(), *aliases])

    def touched(self, call: ir.Operation, step: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The numbers of the tensors that a call reads, and of those that it writes."""
        pairs = zip((*call.operands, *call.results), placements_of(call), strict=False)
        numbers = [self._touch(value, place, step) for value, place in pairs if place.kind != "weights"]
        return tuple(numbers[: -len(call.results)]), tuple(numbers[-len(call.results) :])

    def _touch(self, value: ir.Value, placement: Placement, step: int) -> int:
        value, region = self._whole.get(value, value), Region.of(placement)
        number = self._numbers.setdefault(value, len(self._values))
        if number == len(self._values):
            self._values.append(Lifetime(shape_of(value), dtype_of(type_of(value)).name, region, step, step))
        known = self._values[number]
        self._values[number] = known._replace(
            region=max(known.region, region, key=lambda span: span.size), last=step
        )
        return number

    def extend(self, values: list[ir.Value], *steps: int) -> None:
        wholes = (self._whole.get(value, value) for value in values)
        for number in (self._numbers[value] for value in wholes if value in self._numbers):
            known = self._values[number]
            self._values[number] = known._replace(
                first=min(known.first, *steps), last=max(known.last, *steps)
            )

    def all(self) -> tuple[Lifetime, ...]:
        return tuple(self._values)
