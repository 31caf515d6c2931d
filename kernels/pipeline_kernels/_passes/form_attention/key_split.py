"""Splits attention's keys into parts, so that a few queries can fill a device.

Each part has a softmax of its own. A second dispatch weighs the parts against each other, in a fixed order.
"""

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.predicates import compare
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.attention import LOWEST, Attention, dealt_key
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, variables
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._passes.common.softmax import exponential
from pipeline_kernels._passes.form_attention.weights import split_weights


def split_keys(attention: Attention, parts: int) -> ir.Value:
    """What stands for the result of `attention.mix`."""
    batches, queries, width, *_ = attention.mix.sizes
    left, tops, totals = split_weights(attention.logits.op.result, parts, rounds=attention.rounds_weights)
    positions = shape_of(left)[3]
    values = tensors.pad_to(attention.mix.right, (batches, width, 1, parts * positions), 0)
    shape = (batches * parts, width, 1, positions)
    b, n, _, position = space = variables("split", shape)
    point = (b // parts, n, ZERO, dealt_key(b % parts, parts, position))
    right = materialize([Term(values, point, True)], space, shape, "f32")
    sums = tensors.reshape(Contraction.create(left, right).result, (batches, parts, queries, width))
    return _combined(tops, totals, sums, guarded=attention.is_guarded)


def _combined(tops: ir.Value, totals: ir.Value, sums: ir.Value, *, guarded: bool) -> ir.Value:
    """Each element of the result finds its row's maximum and total itself, which makes this one dispatch."""
    batches, _, queries, width = shape_of(sums)
    b, m, n, part = range(4)
    row, element, iterators = [b, m, part], [b, m, n], ["parallel"] * 3 + ["reduction"]

    def filled(number: float) -> ir.Value:
        return build.fill((batches, queries, width), build.scalar(number, "f32"))

    def add_part(top: ir.Value, total: ir.Value, part_sum: ir.Value, *rest: ir.Value) -> list[ir.Value]:
        largest, *accumulators = rest
        factor = exponential(top, largest)
        return [
            build.apply("arith.addf", accumulator, build.apply("arith.mulf", addend, factor))
            for addend, accumulator in zip((total, part_sum), accumulators, strict=True)
        ]

    def quotient(total: ir.Value, whole: ir.Value) -> ir.Value:
        if guarded:
            is_empty = compare("oeq", total, build.scalar(0, "f32"))
            total = build.apply("arith.select", is_empty, build.scalar(1, "f32"), total)
        return build.apply("arith.divf", whole, total)

    (largest,) = build.generic(
        [tops], [filled(LOWEST)], [row, element], lambda x, y: build.apply("arith.maximumf", x, y), iterators
    )
    maps = [row, row, [b, part, m, n], element, element, element]
    results = build.generic([tops, totals, sums, largest], [filled(0), filled(0)], maps, add_part, iterators)
    return build.elementwise(results, "f32", quotient)
