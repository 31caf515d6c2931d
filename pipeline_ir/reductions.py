"""Builders for reductions along one axis."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.structured import neutral_number
from pipeline_ir.values import shape_of, type_of


def reduce_axis(values: ir.Value, axis: int, combiner: str, start: float | None = None) -> ir.Value:
    """`combiner` is an op such as `arith.addf`."""
    return reduce_each([values], axis, [combiner], start)[0]


def reduce_each(
    inputs: Sequence[ir.Value], axis: int, combiners: Sequence[str], start: float | None = None
) -> list[ir.Value]:
    """One op that reduces an axis of each input. Without `start`, each begins at its neutral number."""
    shape = shape_of(inputs[0])
    loops = range(len(shape))
    kept = [loop for loop in loops if loop != axis]

    def output(combiner: str, element: str) -> ir.Value:
        first = neutral_number(combiner, element) if start is None else start
        return build.fill([shape[loop] for loop in kept], build.scalar(first, element))

    def body(*values: ir.Value) -> list[ir.Value]:
        return [build.apply(name, values[len(inputs) + n], values[n]) for n, name in enumerate(combiners)]

    outputs = [output(name, type_of(values)) for name, values in zip(combiners, inputs, strict=True)]
    maps = [loops] * len(inputs) + [kept] * len(inputs)
    iterators = ["reduction" if loop == axis else "parallel" for loop in loops]
    return build.generic(inputs, outputs, maps, body, iterators)
