"""Splits a contraction whose epilogue slices its result, into one contraction for each set of columns."""

from functools import partial

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.editing import replacing
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.columns import Columns
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.epilogue import Epilogue
from pipeline_kernels._analysis.index import ZERO, substitute, variables
from pipeline_kernels._analysis.terms import Term, materialize


def cut_columns(function: ir.Operation) -> None:
    """Each set gets a contraction of its own, which reads its columns of the same weights."""
    contractions = Contraction.all_in(function)
    sets = Epilogue.of(function, [contraction.result for contraction in contractions]).columns
    for contraction in contractions:
        mine = [columns for columns in sets if columns.result == contraction.result]
        if len(mine) > 1:
            with replacing(contraction.op) as replace:
                replace(_joined(contraction, Columns(contraction.result), mine))


def _joined(contraction: Contraction, columns: Columns, sets: list[Columns]) -> ir.Value:
    """These columns of the result, put together from the sets among them."""
    if columns in sets:
        return contraction.rebuilt(lambda inputs: inputs, partial(_columns_of, columns=columns)).result
    depth, rows = len(columns.runs), contraction.sizes[:2]
    cut, _ = next(candidate.runs[depth] for candidate in sets if candidate.runs[:depth] == columns.runs)
    parts = [
        tensors.reshape(_joined(contraction, part, sets), (*rows, cut.repeats, size))
        for part, size in zip(columns.parts(cut), cut.sizes, strict=True)
    ]
    return tensors.reshape(tensors.concat(parts, 3), (*rows, columns.count))


def _columns_of(operand: ir.Value, columns: Columns) -> ir.Value:
    batches, _, *depth = shape_of(operand)
    shape = (batches, columns.count, *depth)
    batch, place, *steps = space = variables("cut", shape)
    (column,) = substitute(columns.point[2:], dict(zip(columns.tile, (ZERO, ZERO, place), strict=True)))
    term = Term(operand, (batch, column, *steps), is_pinned=True)
    return materialize([term], space, shape, type_of(operand))
