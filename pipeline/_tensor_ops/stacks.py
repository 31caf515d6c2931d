"""What a loop's steps emit, each into its own row of a stack."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import compare
from pipeline._tensor_ops.carried import Carried
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.relayout import compact, resized
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import build, tensors
from pipeline_ir.sizes import Axis, Dim, most, padded_shape


class Stacks:
    """A size that the body measures is stacked too, and must turn out the same in every step."""

    def __init__(self, emitted: Sequence[Tensor], rows: int, carried: Carried) -> None:
        self._name, self._rows = carried.name, max(rows, 1)
        self._inner_sizes = list(
            {size: None for x in emitted for size in x.shape if not carried.is_outer(size)}
        )
        self._emitted = [
            *(
                compact(x, [axis for axis, size in enumerate(x.shape) if size in self._inner_sizes])
                for x in emitted
            ),
            *(constant(size, np.int32) for size in self._inner_sizes),
        ]

    def empty(self) -> list[ir.Value]:
        return [build.empty([self._rows, *x.padded_shape], x.dtype) for x in self._emitted]

    def written(self, body: ir.Block, position: ir.Value) -> list[ir.Value]:
        """Gives the body an argument for each stack, and writes this step's rows into those."""
        stacks = []
        for x in self._emitted:
            type_ = build.tensor_type([self._rows, *x.padded_shape], x.dtype)
            stack = body.add_argument(type_, ir.Location.current)
            if x.size != 0:
                row = tensors.reshape(x.padded, [1, *x.padded_shape])
                stack = tensors.insert_slice(row, stack, [position, *[0] * x.rank], row.type.shape)
            stacks.append(stack)
        return stacks

    def filled(self, results: Sequence[ir.Value], count: Dim) -> list[Tensor]:
        def stack(value: ir.Value, x: Tensor, rest: Sequence[Axis]) -> Tensor:
            axes = [count, *rest]
            if 0 in (shape := padded_shape(axes)):
                return Tensor(np.empty(shape, x.dtype), x.dtype, axes)
            return Tensor(resized(value, shape), x.dtype, axes)

        pairs = list(zip(results, self._emitted, strict=True))
        own = len(pairs) - len(self._inner_sizes)
        outer = {
            size: self._common_size(stack(*pair, []), most(size))
            for size, pair in zip(self._inner_sizes, pairs[own:], strict=True)
        }
        return [
            stack(value, x, [outer.get(extent.valid, extent) for extent in x.extents])
            for value, x in pairs[:own]
        ]

    def _common_size(self, each_step: Tensor, bound: int) -> Dim:
        largest = reduce(each_step, [0], "max", 0)
        require(
            reduce(compare("eq", each_step, largest), [0], "and", 1),
            f"the steps of {self._name} give tensors of different shapes, so they do not stack",
        )
        return measure(largest, f"{self._name}.size", 0, bound)
